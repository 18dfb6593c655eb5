"""`open_run` and the `Run` handle that every task takes."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect.futures import PrefectFuture

from t2tflow._diagnostics.redaction import redact_errors
from t2tflow._prefect.cancelling import cancel_flow_run_on_stop, watch_for_cancellation
from t2tflow._prefect.flow import check_paths_persist, prepared_plan
from t2tflow._prefect.reporting import PrefectReporter, publish_summary
from t2tflow._prefect.server import prefect_api
from t2tflow._run.groups import RunGroup
from t2tflow._run.lifecycle import open_plan
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.planning.plan import STAGES, Plan
from t2tflow._run.run import OpenRun
from t2tflow._run.tensorboard import serve_tensorboard
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params
from t2tflow.results import RunResult

AnyPlan = TypeVar("AnyPlan")


# A plain class, because Prefect traverses dataclasses and models, and might give each task a copy.
class Run:
    """A handle to an open run, which `open_run` yields and every task takes as its first argument.

    It cannot be pickled, so its tasks need Prefect's default task runner.
    """

    def __init__(self, _opened: OpenRun, _name: str) -> None:
        self._opened = _opened
        self._name = _name
        self._futures: list[tuple[str, PrefectFuture[Any]]] = []
        """The stage name and the future of each task that was submitted to this run."""

    @property
    def params(self) -> Params:
        """The validated parameters that the run was opened with."""
        return self._opened.params

    @property
    def result(self) -> RunResult:
        """The run's progress and results so far. They are final once the run is closed."""
        return self._opened.result


@contextmanager
def open_run(params: Params, *, stages: Collection[str] = STAGES) -> Iterator[Run]:
    """Validate `params`, and lock their output directory for the duration of the block.

    At its end, the block waits for the tasks that were submitted to the run. It then writes the
    status, the lineage and the report.

    Args:
        params: The parameters of one run.
        stages: The stages that the flow will use. Their requirements are checked at once, so name
            fewer if the flow does not need them all.

    Yields:
        The run to pass to the tasks.

    Raises:
        InputError: The parameters cannot be used, or another run has locked the directory.
        RunFailedError: A submitted task failed or could not run.
        RunCancelledError: The run was stopped.

    Example:
        params = Params(train_data="reviews.csv", data_dir="data", output_dir="out")
        with open_run(params) as run:
            train(run, datagen(run))
        print(run.result.global_step)
    """
    require_params_class(params, Params, "open_run")
    with (
        planned(params, Plan, lambda: plan_run(params, stages)) as plan,
        open_planned_run(plan) as run,
    ):
        yield run


@contextmanager
def planned(params: Params, kind: type[AnyPlan], make: Callable[[], AnyPlan]) -> Iterator[AnyPlan]:
    """Yield the plan for `params`, with Prefect's API running.

    One of t2tflow's flows has made its plan already. For any other flow, `make` is called, and a
    stop inside the block cancels the flow run.
    """
    plan = prepared_plan(params)
    if isinstance(plan, kind):
        yield plan
        return
    check_paths_persist(params)
    with redact_errors(share_examples=params.share_examples):
        new_plan = make()
    with prefect_api(), cancel_flow_run_on_stop():
        yield new_plan


@contextmanager
def open_planned_run(plan: Plan, group: RunGroup | None = None) -> Iterator[Run]:
    """Open the run of `plan`, which may belong to a `group`, and yield its handle."""
    member = plan.trial or plan.helper
    reporter = PrefectReporter(
        member.name if member else None, share_examples=plan.params.share_examples
    )
    named_directory = group.directory if group and not plan.owns_directory else plan.directory
    with serve_tensorboard(plan.params, reporter.log):
        with open_plan(plan, reporter, group) as run, watch_for_cancellation(run.stop_controller):
            handle = Run(run, named_directory.path.name)
            yield handle
            _wait_for_submitted_tasks(handle)
        if named_directory == plan.directory and run.result.stages:
            publish_summary(run.result, reporter)


def _wait_for_submitted_tasks(run: Run) -> None:
    """Wait for every task that was submitted to the run, and fail the run unless all succeeded."""
    for stage, future in run._futures:
        was_unfinished = not future.state.is_final()
        future.wait()
        if was_unfinished and stage in run._opened.failures:
            # The flow's own code has had no chance to see this error.
            raise run._opened.failures[stage]
        if not future.state.is_completed() and stage not in run.result.stages:
            cause = RunFailedError(f"{stage} did not run. {future.state.message}")
            run._opened.failures.setdefault(stage, cause)


def require_params_class(params: object, expected: type[Params], function: str) -> None:
    """Raise InputError unless `params` is an `expected`, without the options of another flow."""
    other_flows = tuple(set(PARAMS_CLASS_BY_FLOW.values()) - {Params, expected})
    if not isinstance(params, expected) or isinstance(params, other_flows):
        name = expected.__name__
        raise InputError(
            f"{function} takes the `{name}` of one run, and not a {type(params).__name__}.",
            f"Write {function}({name}(output_dir=..., ...)).",
        )
