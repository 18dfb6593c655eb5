"""Keeps cancellation in step between Prefect and a run, and waits out Prefect server outages.

A cancel in Prefect stops the run, and a run that was stopped cancels its flow run.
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

from t2tflow._prefect.internals import end_flow_run_as_cancelled, ignore_lost_concurrency_lease
from t2tflow._run.reporter import Reporter
from t2tflow._run.stopping import CTRL_C, RESUME_HINT, SIGTERM, StopController
from t2tflow.errors import RunCancelledError, _CancelCommandError

_POLL_SECONDS = 2.0
_SERVER_WAIT_MINUTES = 15
_SERVER_RETRY_SECONDS = 1


def _is_cancelled_in_prefect() -> bool:
    """Return True if this flow run, or one that it is a subflow of, has been cancelled.

    It returns False if the server is unreachable, since an outage must not end a run.
    """
    with suppress(Exception), get_client(sync_client=True) as client:
        run_id = UUID(flow_run.id)
        while True:
            current = client.read_flow_run(run_id)
            if current.state and (current.state.is_cancelling() or current.state.is_cancelled()):
                return True
            parent = current.parent_task_run_id and client.read_task_run(current.parent_task_run_id)
            if not parent or not parent.flow_run_id:
                break
            run_id = parent.flow_run_id
    return False


def _signal_in_main_thread() -> str | None:
    """Return the name of the stop signal that the main thread is handling, or None.

    Only the main thread receives signals. It unwinds, and then waits for tasks in other threads,
    which have to notice the signal this way.
    """
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    # Python 3.11 returns a tuple like that of `sys.exc_info`, and not the exception.
    error = handled[1] if isinstance(handled, tuple) else handled
    return {KeyboardInterrupt: CTRL_C, TerminationSignal: SIGTERM}.get(type(error))


@contextmanager
def watch_for_cancellation(stopping: StopController) -> Iterator[None]:
    """Request a stop if the flow run is cancelled, or gets a stop signal, during the block.

    A thread polls the flow run's state, because Prefect itself cancels only runs that a worker
    started.
    """
    if deployment.id:
        # A lost lease is no reason to stop, since the directory's lock keeps runs apart.
        ignore_lost_concurrency_lease()
    ended = threading.Event()
    in_task = threading.current_thread() is not threading.main_thread()

    def watch() -> None:
        """Poll for a cancel or a signal until the block ends, and request a stop on either."""
        while not ended.wait(_POLL_SECONDS):
            signal_name = _signal_in_main_thread() if in_task else None
            if signal_name or (flow_run.id and _is_cancelled_in_prefect()):
                stopping.request_stop(signal_name or "a cancel in Prefect")
                return

    watcher = threading.Thread(target=contextvars.copy_context().run, args=(watch,), daemon=True)
    watcher.start()
    try:
        yield
    except TerminationSignal:
        stopping.request_stop(SIGTERM)
        raise RunCancelledError(f"The run was stopped by {SIGTERM}.", RESUME_HINT) from None
    finally:
        ended.set()
        # A request that is still in flight when Python exits can crash it.
        watcher.join(_POLL_SECONDS)


@contextmanager
def cancel_flow_run_on_stop() -> Iterator[None]:
    """Mark the enclosing flow run as cancelled if the block raises RunCancelledError.

    This is for a user's flow, which would otherwise count as failed and be retried. t2tflow's own
    flows return the cancelled state instead. `t2tflow cancel` is meant for one run, so it leaves
    the flow run alone, and the flow may catch the error and continue.
    """
    try:
        yield
    except RunCancelledError as error:
        is_for_one_run = isinstance(error, _CancelCommandError)
        if flow_run.id and (not is_for_one_run or _is_cancelled_in_prefect()):
            with suppress(Exception):
                end_flow_run_as_cancelled(error.cause)
        raise


def wait_for_server(reporter: Reporter) -> None:
    """In a deployed run, wait a limited time for an unreachable Prefect server to come back.

    This lets the run's final state be recorded. Prefect's client gives up after a minute, and the
    run would then stay Running or count as crashed.
    """
    if not deployment.id or _server_is_up():
        return
    reporter.log(
        f"The Prefect server does not answer. The run waits for it, for {_SERVER_WAIT_MINUTES} "
        "minutes at most.",
        warning=True,
    )
    deadline = time.monotonic() + 60 * _SERVER_WAIT_MINUTES
    while time.monotonic() < deadline and not _server_is_up():
        time.sleep(_SERVER_RETRY_SECONDS)


def _server_is_up() -> bool:
    """Return True if the Prefect server passes its health check."""
    with get_client(sync_client=True) as client:
        return client.api_healthcheck() is None
