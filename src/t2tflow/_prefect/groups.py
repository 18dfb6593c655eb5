"""Holds the directory of a group of runs for a flow, as `open_run` holds a single run's."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from prefect.context import FlowRunContext

from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._prefect.cancelling import wait_for_server, watch_for_cancellation
from t2tflow._prefect.reporting import PrefectReporter
from t2tflow._records.lock import LockHeldError
from t2tflow._records.run_dir import RunDir
from t2tflow._reports.tracking.following import sync_to_mlflow
from t2tflow._run.groups import RunGroup, lock_group
from t2tflow._run.planning.groups import GroupPlan
from t2tflow._run.retention import prune_runs
from t2tflow._run.tensorboard import serve_tensorboard
from t2tflow.errors import InputError, RunCancelledError
from t2tflow.params import Params


@contextmanager
def hold_directory(params: Params, directory: RunDir) -> Iterator[RunGroup]:
    """Lock a group's directory for the block, and stop its runs if the flow is cancelled."""
    reporter = PrefectReporter(share_examples=params.share_examples)
    with ExitStack() as stack:
        stack.callback(wait_for_server, reporter)
        stack.enter_context(serve_tensorboard(params, reporter.log))
        with _skip_if_already_running():
            group = stack.enter_context(lock_group(directory, params.timeout))
        stack.enter_context(watch_for_cancellation(group.stop_controller))
        yield group


@contextmanager
def hold_group(plan: GroupPlan[Any]) -> Iterator[RunGroup]:
    """Hold the directory of a sweep or a retraining history, and log its runs to MLflow.

    If the block succeeds, old runs beyond `keep_runs` are pruned.
    """
    params = plan.params
    reporter = PrefectReporter(share_examples=params.share_examples)
    with hold_directory(params, plan.directory) as group:
        with sync_to_mlflow(params, plan.directory, reporter.log, group.closing_warnings):
            yield group
        if params.keep_runs:
            with translate_os_errors():
                prune_runs(
                    plan.directory,
                    plan.shared_data.data,
                    params.keep_runs,
                    params.keep_versions,
                    reporter,
                )


@contextmanager
def _skip_if_already_running() -> Iterator[None]:
    """Cancel a deployed run as skipped, instead of failing it, if the directory is locked.

    A run that falls due during another is not a failure, since the other run does its work.
    """
    try:
        yield
    except InputError as error:
        context = FlowRunContext.get()
        is_deployed = context and context.flow_run and context.flow_run.deployment_id
        if is_deployed and isinstance(error.__context__, LockHeldError):
            raise RunCancelledError(f"Skipped. {error.cause}") from None
        raise
