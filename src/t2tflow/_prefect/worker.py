"""The entry point of a Prefect worker's pod: `prefect worker start`, with runs that outlive it.

Prefect's worker passes SIGTERM on to its flow runs, which would stop their healthy jobs. This
wrapper schedules the runs again instead, so that the next worker attaches to the jobs. Manifests
refer to this module by name.
"""

import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from uuid import UUID

import psutil
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.states import AwaitingRetry, Cancelled

from t2tflow._prefect.internals import flow_run_id_from_environment

# The wait for a run to stop, and the extra time for calls to the server. Together they fit into the
# pod's grace period.
_STOP_SECONDS = 130
_SERVER_SECONDS = 30
_POLL_SECONDS = 0.5

ProcessesByRun = dict[UUID, list[psutil.Process]]


def main(options: list[str]) -> int:
    """Run a Prefect worker until it ends or gets a stop signal, and return the exit status."""
    stop_requested = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda _number, _frame: stop_requested.set())
    command = [sys.executable, "-P", "-m", "prefect", "--no-prompt", "worker", "start", *options]
    worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)

    while worker.poll() is None:
        if stop_requested.is_set():
            # A suspended worker starts no more runs, and does not mark killed ones as crashed.
            worker.send_signal(signal.SIGSTOP)
            try:
                return _reschedule_all(_find_flow_runs(worker.pid))
            finally:
                worker.kill()
                worker.wait()
        time.sleep(_POLL_SECONDS)
    return worker.returncode


def _find_flow_runs(worker_pid: int) -> ProcessesByRun:
    """Return the worker's child processes, grouped by the flow run that they execute."""
    runs: ProcessesByRun = {}
    for process in psutil.Process(worker_pid).children():
        with suppress(psutil.Error):
            if run_id := flow_run_id_from_environment(process.environ()):
                runs.setdefault(run_id, []).append(process)
    return runs


def _reschedule_all(runs: ProcessesByRun) -> int:
    """Kill and reschedule all flow runs in parallel, and return the exit status.

    The status is 1 if any run's state in Prefect could not be updated in time.
    """
    failures: list[UUID] = []

    def reschedule(run_id: UUID) -> None:
        """Reschedule one flow run, and print the outcome or record the failure."""
        try:
            print(f"The flow run {run_id} {_reschedule_run(run_id, runs[run_id])}.", flush=True)
        except Exception as error:
            _kill_all(runs[run_id])
            failures.append(run_id)
            print(f"The flow run {run_id} was not scheduled again: {error!r}", flush=True)

    threads = [threading.Thread(target=reschedule, args=(run_id,), daemon=True) for run_id in runs]
    deadline = time.monotonic() + _STOP_SECONDS + _SERVER_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return 1 if failures or any(thread.is_alive() for thread in threads) else 0


def _reschedule_run(run_id: UUID, processes: list[psutil.Process]) -> str:
    """Kill a flow run's processes, and schedule it for the next worker unless it has ended.

    A run that is being cancelled is marked as cancelled instead. Returns a phrase for the log that
    says which happened.
    """
    with get_client(sync_client=True) as client:
        deadline = time.monotonic() + _STOP_SECONDS
        while time.monotonic() < deadline and _should_keep_waiting(client, run_id, processes):
            time.sleep(_POLL_SECONDS)
        # SIGKILL, because SIGTERM would make the flow stop its healthy job.
        _kill_all(processes)
        state_type = _read_state_type(client, run_id)
        if state_type == "CANCELLING":
            client.set_flow_run_state(
                run_id, Cancelled(message="Its worker has ended."), force=True
            )
        if state_type not in ("PENDING", "RUNNING"):
            return "has ended"
        message = "Its worker has ended. The next one goes on with it."
        client.set_flow_run_state(run_id, AwaitingRetry(message=message), force=True)
    return "is left to the next worker"


def _should_keep_waiting(
    client: SyncPrefectClient, run_id: UUID, processes: list[psutil.Process]
) -> bool:
    """Return True while the server is unreachable, or the run is busy with being cancelled.

    The node drain that ends this pod may also be moving the server. A run that is being cancelled
    needs time to stop its own job.
    """
    if client.api_healthcheck():
        return True
    return _read_state_type(client, run_id) == "CANCELLING" and any(map(_is_alive, processes))


def _read_state_type(client: SyncPrefectClient, run_id: UUID) -> str | None:
    """Return the type of the flow run's state, such as "RUNNING", or None if it has none."""
    state_type = client.read_flow_run(run_id).state_type
    return state_type.value if state_type else None


def _is_alive(process: psutil.Process) -> bool:
    """Return True if the process exists and is not a zombie."""
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _kill_all(processes: list[psutil.Process]) -> None:
    """Send SIGKILL to each process, ignoring any that cannot be signalled."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
