"""Opens a sweep or a series, as `open_run` opens a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from prefect.context import FlowRunContext

from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._prefect.cancelling import await_server, obeying_prefect
from t2tflow._prefect.reporting import PrefectReporter
from t2tflow._records.lock import LockHeldError
from t2tflow._reports.tracking.following import following
from t2tflow._run.groups import RunGroup, holding
from t2tflow._run.planning.groups import GroupPlan
from t2tflow._run.retention import prune
from t2tflow._run.tensorboard import tensorboard_beside
from t2tflow.errors import InputError, RunCancelledError


@contextmanager
def open_group(plan: GroupPlan[Any]) -> Iterator[RunGroup]:
    """At its end, it prunes the runs that `keep_runs` has no room for."""
    params, reporter = plan.params, PrefectReporter(share_examples=plan.params.share_examples)
    with ExitStack() as stack:
        stack.callback(await_server, reporter)
        stack.enter_context(tensorboard_beside(params, reporter.line))
        with _giving_way():
            group = stack.enter_context(holding(plan.directory, params.timeout))
        stack.enter_context(obeying_prefect(group.stopping))
        with following(params, plan.directory, reporter.line, group.last_warnings):
            yield group
        if params.keep_runs:
            with explaining_os_errors():
                prune(
                    plan.directory,
                    plan.shared_data.data,
                    params.keep_runs,
                    params.keep_versions,
                    reporter,
                )


@contextmanager
def _giving_way() -> Iterator[None]:
    """A deployment's run that falls due during another is no failure: that one does its work."""
    try:
        yield
    except InputError as error:
        context = FlowRunContext.get()
        is_deployed = context and context.flow_run and context.flow_run.deployment_id
        if is_deployed and isinstance(error.__context__, LockHeldError):
            raise RunCancelledError(f"Skipped. {error.cause}") from None
        raise
