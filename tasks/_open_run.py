"""Opens a run for the tasks."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from prefect.futures import PrefectFuture

from t2tflow._diagnostics.redaction import redacting_errors
from t2tflow._prefect.cancelling import ending_flow_run_on_cancel, obeying_prefect
from t2tflow._prefect.flow import check_places_last
from t2tflow._prefect.reporting import PrefectReporter, leave_summary
from t2tflow._prefect.server import prefect_api
from t2tflow._run.groups import RunGroup
from t2tflow._run.lifecycle import opened
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.planning.plan import STAGES, Plan
from t2tflow._run.run import OpenRun
from t2tflow._run.tensorboard import tensorboard_beside
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params, RetrainParams, SweepParams
from t2tflow.results import RunResult


# Not a dataclass or a model: Prefect would walk through one, and might hand each task a copy.
class Run:
    """What `open_run` gives."""

    def __init__(self, _opened: OpenRun, _name: str) -> None:
        self._opened, self._name = _opened, _name
        self._futures: list[tuple[str, PrefectFuture[Any]]] = []

    @property
    def params(self) -> Params:
        return self._opened.params

    @property
    def result(self) -> RunResult:
        """How far the run has come. It is final once the run is closed."""
        return self._opened.result


@contextmanager
def open_run(
    params: Params | Plan, *, stages: Collection[str] = STAGES, _group: RunGroup | None = None
) -> Iterator[Run]:
    """Check `params`, and hold the lock on their output directory for the block.

    At its end, the status, the lineage and the report are written. What the `stages` need is
    checked at once, so name fewer where the flow has no use for the rest.
    """
    if isinstance(params, Plan):
        plan = params
    else:
        _check_kind(params)
        check_places_last(params)
        with redacting_errors(share_examples=params.share_examples):
            plan = plan_run(params, stages)
    reporter = PrefectReporter(
        plan.trial.name if plan.trial else None, share_examples=plan.params.share_examples
    )
    home = _group.directory if _group and not plan.owns_directory else plan.directory
    with prefect_api(), tensorboard_beside(plan.params, reporter.line):
        with (
            nullcontext() if plan is params else ending_flow_run_on_cancel(),
            opened(plan, reporter, _group.stopping if _group else None) as run,
            obeying_prefect(run.stopping),
        ):
            yield (handle := Run(run, home.path.name))
            _await_futures(handle)
        if home == plan.directory and run.result.stages:
            leave_summary(run.result, reporter)


def _await_futures(run: Run) -> None:
    """A run has not succeeded while a task that was submitted to it has not."""
    for stage, future in run._futures:
        was_unfinished = not future.state.is_final()
        future.wait()
        if was_unfinished and stage in run._opened.failures:
            # The flow has had no chance to see this.
            raise run._opened.failures[stage]
        if not future.state.is_completed() and stage not in run.result.stages:
            cause = RunFailedError(f"{stage} did not run. {future.state.message}")
            run._opened.failures.setdefault(stage, cause)


def _check_kind(params: object) -> None:
    if not isinstance(params, Params) or isinstance(params, RetrainParams | SweepParams):
        raise InputError(
            f"open_run takes the `Params` of one run, and not a {type(params).__name__}.",
            "Write open_run(Params(output_dir=..., ...)).",
        )
