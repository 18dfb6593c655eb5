"""`open_run` and the `Run` handle that every task takes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from prefect.futures import PrefectFuture

from t2tflow._diagnostics.redaction import redact_errors
from t2tflow._prefect.cancelling import cancel_flow_run_on_stop, watch_for_cancellation
from t2tflow._prefect.flow import check_paths_persist
from t2tflow._prefect.reporting import PrefectReporter, publish_summary
from t2tflow._prefect.server import prefect_api
from t2tflow._run.groups import RunGroup
from t2tflow._run.lifecycle import open_plan
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.planning.plan import STAGES, Plan
from t2tflow._run.run import OpenRun
from t2tflow._run.tensorboard import serve_tensorboard
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params, RetrainParams, SweepParams
from t2tflow.results import RunResult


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
def open_run(
    params: Params | Plan, *, stages: Collection[str] = STAGES, _group: RunGroup | None = None
) -> Iterator[Run]:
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
    if isinstance(params, Plan):
        plan = params
    else:
        _require_single_run_params(params)
        check_paths_persist(params)
        with redact_errors(share_examples=params.share_examples):
            plan = plan_run(params, stages)

    reporter = PrefectReporter(
        plan.trial.name if plan.trial else None, share_examples=plan.params.share_examples
    )
    named_directory = _group.directory if _group and not plan.owns_directory else plan.directory
    with prefect_api(), serve_tensorboard(plan.params, reporter.log):
        with (
            nullcontext() if plan is params else cancel_flow_run_on_stop(),
            open_plan(plan, reporter, _group.stop_controller if _group else None) as run,
            watch_for_cancellation(run.stop_controller),
        ):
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


def _require_single_run_params(params: object) -> None:
    """Raise InputError unless `params` describes one run, and not a sweep or a retraining."""
    if not isinstance(params, Params) or isinstance(params, RetrainParams | SweepParams):
        raise InputError(
            f"open_run takes the `Params` of one run, and not a {type(params).__name__}.",
            "Write open_run(Params(output_dir=..., ...)).",
        )
