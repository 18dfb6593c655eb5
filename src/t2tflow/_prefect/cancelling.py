"""A cancel in Prefect stops a run, and a run that was stopped cancels its flow run.

A deployed run that ends while the server is away waits, so that its end goes on record.

Prefect's client gives up after a minute. The run would then stay Running, or count as crashed.
"""

import contextvars
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.exceptions import TerminationSignal
from prefect.runtime import deployment, flow_run

from t2tflow._prefect.internals import end_flow_run_as_cancelled, outlive_concurrency_leases
from t2tflow._run.reporter import Reporter
from t2tflow._run.stopping import CTRL_C, GO_ON, SIGTERM, Stopping
from t2tflow.errors import RunCancelledError, _CancelledFromAfarError

_POLL_SECONDS = 2.0


def _is_cancelled_in_prefect() -> bool:
    """This flow run, or one that it is a subflow of. A server that is away ends no run."""
    with suppress(Exception), get_client(sync_client=True) as client:
        run_id = UUID(flow_run.id)
        while True:
            found = client.read_flow_run(run_id)
            if found.state and (found.state.is_cancelling() or found.state.is_cancelled()):
                return True
            parent = found.parent_task_run_id and client.read_task_run(found.parent_task_run_id)
            if not parent or not parent.flow_run_id:
                break
            run_id = parent.flow_run_id
    return False


def _signal_in_main_thread() -> str | None:
    """Only that thread gets signals. It unwinds, and then waits for the tasks in the others."""
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    # Python 3.11 gives what `sys.exc_info` does.
    error = handled[1] if isinstance(handled, tuple) else handled
    return {KeyboardInterrupt: CTRL_C, TerminationSignal: SIGTERM}.get(type(error))


@contextmanager
def obeying_prefect(stopping: Stopping) -> Iterator[None]:
    """Watch the flow run's state: Prefect itself cancels only runs that a worker started."""
    if deployment.id:
        # A lost lease is no reason to stop, since the directory's lock keeps runs apart.
        outlive_concurrency_leases()
    ended, in_task = threading.Event(), threading.current_thread() is not threading.main_thread()

    def watch() -> None:
        while not ended.wait(_POLL_SECONDS):
            by = _signal_in_main_thread() if in_task else None
            if by or (flow_run.id and _is_cancelled_in_prefect()):
                stopping.request(by or "a cancel in Prefect")
                return

    watcher = threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True)
    watcher.start()
    try:
        yield
    except TerminationSignal:
        stopping.request(SIGTERM)
        raise RunCancelledError(f"The run was stopped by {SIGTERM}.", GO_ON) from None
    finally:
        ended.set()
        # A request that is still in flight when Python exits can crash it.
        watcher.join(_POLL_SECONDS)


@contextmanager
def ending_flow_run_on_cancel() -> Iterator[None]:
    """For a user's flow, which would count as failed, and be retried. Ours return that state.

    `t2tflow cancel` is meant for one run, so the flow may catch that and go on.
    """
    try:
        yield
    except RunCancelledError as error:
        is_for_one_run = isinstance(error, _CancelledFromAfarError)
        if flow_run.id and (not is_for_one_run or _is_cancelled_in_prefect()):
            with suppress(Exception):
                end_flow_run_as_cancelled(error.cause)
        raise


_PATIENCE_MINUTES = 15
_PAUSE_SECONDS = 1


def await_server(reporter: Reporter) -> None:
    if not deployment.id or _answers():
        return
    reporter.line(
        f"The Prefect server does not answer. The run waits for it, for {_PATIENCE_MINUTES} "
        "minutes at most.",
        warning=True,
    )
    deadline = time.monotonic() + 60 * _PATIENCE_MINUTES
    while time.monotonic() < deadline and not _answers():
        time.sleep(_PAUSE_SECONDS)


def _answers() -> bool:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
