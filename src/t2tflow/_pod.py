"""The entry point of every pod, which runs one replica and does the flow's duties beside it.

It copies the replica's events to the pod's log, keeps the replica's log in the output directory,
renews the job's lease, and obeys a request to stop and the timeout. None of that needs a live flow.
"""

import math
import os
import re
import signal
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO

from t2tflow._backends.kubernetes.pod_protocol import (
    EVENT_PREFIX,
    FINAL_STATUS,
    STORED_EVENT_PREFIX,
    PodRequest,
    build_id,
)
from t2tflow._backends.kubernetes.pods import GRACE_SECONDS
from t2tflow._backends.local.process import EventFile, GuardedProcess
from t2tflow._config.cores import thread_environment
from t2tflow._config.job import Done, Event, Failure, Heartbeat, Job, Notice, Replica
from t2tflow._config.params.kubernetes import FENCING_TOKEN_VARIABLE
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import explain_os_error
from t2tflow._diagnostics.redaction import redact_examples
from t2tflow._records import lease
from t2tflow._records.fencing import MEMBERSHIP_VARIABLE, check_fencing_token, install_write_guard
from t2tflow._records.run_dir import MembershipRecord, RunDir, TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._run.jobs import cluster_replica
from t2tflow._storage.files import write_atomically
from t2tflow._storage.mirror import mirrored_directory
from t2tflow._storage.scratch import cache_directory
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError
from t2tflow.role import find_role

_HEARTBEAT_SECONDS = 1.0
# How often the leader, and every other replica, checks for a reason to stop.
_LEADER_WATCH_SECONDS = 2.0
_WATCH_SECONDS = 5.0
# A live flow should enforce the timeout first, even if the clocks differ a little.
_DEADLINE_SLACK_SECONDS = 5.0
# When all pods get SIGTERM, the leader needs the parameter servers for its last checkpoint.
_SERVER_LINGER_SECONDS = 10.0
# The operator deletes the other pods when the leader's ends, so they get time to finish.
_LEADER_LINGER_SECONDS = 3.0
# The exit status after SIGTERM: 128 + 15.
_STOPPED_STATUS = 143
_EVENT_PREFIXES = re.compile(f"{EVENT_PREFIX}|{STORED_EVENT_PREFIX}")
_RESUME_HINT = "The same command goes on from the last checkpoint."


def _emit_event(event: Event) -> None:
    """Write an event to the pod's log for the flow, with user data removed from a warning."""
    if isinstance(event, Notice) and event.warning:
        event = Notice(text=redact_examples(event.text), warning=True)
    sys.stdout.write(f"{EVENT_PREFIX}{event.model_dump_json()}\n")
    sys.stdout.flush()


def _missing_records_error(directory: RunDir) -> InputError:
    """Return the error for a pod that does not find its job's records in the output directory."""
    return InputError(
        f"This pod does not find its job's records in {directory.path}.",
        "Either another run has taken the directory over, or the pod does not see the --volume or "
        "the bucket that the flow's machine has at that address.",
    )


class _Agent:
    """Runs this pod's replica as a child process, and connects it to the flow and the lease."""

    def __init__(self, pod_request: PodRequest) -> None:
        self._pod_request = pod_request
        self._directory = RunDir(pod_request.directory)
        self._request = pod_request.request
        self._role = find_role(environ={"TF_CONFIG": os.environ.get("TF_CONFIG", "")})
        self._outcome: Done | Failure | None = None
        self._heartbeat = Heartbeat()
        self._last_heartbeat = math.inf
        """Infinity while no replica runs, so that the agent keeps sending heartbeats itself."""
        self._stop_signal: int | None = None
        self._is_past_deadline = False

    def run(self) -> Done | Failure | int:
        """Run the replica, and return its outcome, or an exit status if it ended without one.

        After an exit status other than `FINAL_STATUS`, another attempt may finish the work.
        """
        signal.signal(signal.SIGTERM, self._handle_sigterm)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        pod_request = self._pod_request
        directory = self._directory

        with ExitStack() as stack:
            lease_lost = threading.Event()
            self._enable_write_guard()
            self._check_for_stop()
            if self._stop_signal:
                return self._finish(_STOPPED_STATUS)
            if pod_request.token:
                if pod_request.stage == "train" and self._has_training_ended():
                    return Done(result=None)
                self._check_lease()
                renewal = lease.renewing(
                    directory.job_lease, pod_request.token, as_deputy=not self._role.leads
                )
                lease_lost = stack.enter_context(renewal)

            threading.Thread(target=self._watch_for_stop, daemon=True).start()
            status = self._run_replica(lease_lost)
            if isinstance(self._outcome, Done) and self._role.leads:
                self._wait_for_other_replicas()
        return self._finish(status)

    def _finish(self, status: int) -> Done | Failure | int:
        """Release the lease if the job is over, and return the outcome or the pod's exit status."""
        is_final_stop = self._stop_signal == signal.SIGINT
        # A job that is over frees the directory at once, even if no flow is there to do it.
        if self._outcome or is_final_stop:
            self._release_lease()
        if self._is_past_deadline and not self._outcome:
            return Failure(cause="The run passed its --timeout.", remedy=_RESUME_HINT)
        if self._outcome:
            return self._outcome
        return FINAL_STATUS if is_final_stop else status

    def _handle_sigterm(self, number: int, _frame: object) -> None:
        """Request the replica's stop. A parameter server delays that, so the leader can save."""

        def stop() -> None:
            self._stop_signal = self._stop_signal or number

        if self._role.name == "ps":
            threading.Timer(_SERVER_LINGER_SECONDS, stop).start()
        else:
            stop()

    def _enable_write_guard(self) -> None:
        """Allow this pod to write only while the membership record lists its fencing token.

        Raises InputError if the output directory has no membership record.
        """
        if self._directory.read(MembershipRecord) is None:
            raise _missing_records_error(self._directory)
        os.environ[MEMBERSHIP_VARIABLE] = (
            f"{self._pod_request.role}-{self._role.index} {self._directory.path}"
        )
        install_write_guard()

    def _send_heartbeats(self) -> None:
        """Repeat the replica's latest heartbeat to the pod's log, as long as it is recent."""
        while True:
            # A frozen replica must fall silent.
            if time.monotonic() - self._last_heartbeat < 2 * _HEARTBEAT_SECONDS:
                _emit_event(self._heartbeat)
            time.sleep(_HEARTBEAT_SECONDS)

    def _has_training_ended(self) -> bool:
        """Return True if training is complete and the job's lease has been released.

        A replica that is restarted after that has nothing to do.
        """
        is_free = lease.read(self._directory.job_lease) is None
        return is_free and self._directory.read(TrainDone) is not None

    def _check_lease(self) -> None:
        """Raise InputError unless this job still holds the lease on the output directory."""
        current = lease.read(self._directory.job_lease)
        if current is None or current.holder.token != self._pod_request.token:
            raise _missing_records_error(self._directory)

    def _release_lease(self) -> None:
        """Release the job's lease, if this replica is the leader."""
        if self._role.leads and self._pod_request.token:
            lease.release(self._directory.job_lease, self._pod_request.token)

    def _watch_for_stop(self) -> None:
        """Check for a timeout or a cancel request at intervals, ignoring storage errors."""
        while True:
            time.sleep(_LEADER_WATCH_SECONDS if self._role.leads else _WATCH_SECONDS)
            with suppress(T2TFlowError, OSError):
                self._check_for_stop(is_running=True)

    def _check_for_stop(self, *, is_running: bool = False) -> None:
        """Request a final stop if the job has passed its deadline or has been cancelled.

        A running replica other than the leader ignores a cancel and gets extra time, because the
        leader ends it after saving.
        """
        deadline = check_fencing_token().deadline
        waits_for_leader = is_running and not self._role.leads
        slack = _DEADLINE_SLACK_SECONDS
        if waits_for_leader:
            slack += GRACE_SECONDS
        self._is_past_deadline = deadline is not None and time.time() > deadline + slack
        may_be_cancelled = self._pod_request.token and not waits_for_leader
        if self._is_past_deadline or (
            may_be_cancelled and self._directory.cancel_request.is_file()
        ):
            self._stop_signal = signal.SIGINT

    def _build_replica(self) -> Replica:
        """Return the replica that this pod runs, with its cluster's variables and thread counts."""
        pod_request = self._pod_request
        cores = thread_environment(math.ceil(pod_request.cores)) if pod_request.cores else {}
        replica = cluster_replica(self._role, self._request, cores, pod_request.speed)
        # The pod sees just the GPUs that it was given.
        variables = {
            name: value
            for name, value in replica.environment.items()
            if name != "CUDA_VISIBLE_DEVICES"
        }
        return replace(replica, role=pod_request.role, environment=variables)

    def _run_replica(self, lease_lost: threading.Event) -> int:
        """Start the replica after its staggered delay, and return its exit status when it ends."""
        replica = self._build_replica()
        name = Job(self._pod_request.stage, (replica,)).log_name(replica)
        start_at = time.monotonic() + self._pod_request.stagger * (self._role.trainer_index or 0)
        while time.monotonic() < start_at and not self._stop_signal:
            self._heartbeat = Heartbeat(activity="waiting for its turn")
            time.sleep(0.1)

        with (
            mirrored_directory(self._directory.logs, [name]) as logs,
            (logs / name).open("ab") as log,
            (logs / name).open("rb") as tail,
            tempfile.TemporaryFile("a+b") as events,
        ):
            tail.seek(0, os.SEEK_END)
            process = GuardedProcess(
                replica.command, replica.environment, stdout=events, stderr=log
            )
            try:
                return self._relay(process, EventFile(events), tail, lease_lost)
            finally:
                process.kill()

    def _relay(
        self,
        process: GuardedProcess,
        events: EventFile,
        tail: IO[bytes],
        lease_lost: threading.Event,
    ) -> int:
        """Forward the replica's log, events and stop signals until it ends, and return its status.

        The log lines that `tail` reads are redacted before they go to the pod's log.
        """
        forwarded_signal = None
        while True:
            status = process.poll()
            while (line := tail.readline()).endswith(b"\n"):
                sys.stdout.write(
                    redact_examples(_EVENT_PREFIXES.sub("", line.decode(errors="replace")))
                )
            tail.seek(-len(line), os.SEEK_CUR)
            self._handle_events(events.read_new())
            if status is not None:
                self._last_heartbeat = math.inf
                _emit_event(self._heartbeat)
                return 128 - status if status < 0 else status

            if lease_lost.is_set() and self._role.leads:
                self._check_lease()
            elif lease_lost.is_set():
                # The leader's outcome is the job's, so this pod ends without one of its own.
                return _STOPPED_STATUS
            if self._stop_signal != forwarded_signal and self._stop_signal:
                forwarded_signal = self._stop_signal
                process.send_signal(forwarded_signal)
            time.sleep(0.1)

    def _handle_events(self, events: list[Event]) -> None:
        """Keep the replica's latest heartbeat and its outcome, and forward its other events."""
        for event in events:
            if isinstance(event, Heartbeat):
                self._heartbeat = event
                self._last_heartbeat = time.monotonic()
            elif isinstance(event, Done | Failure):
                self._outcome = event
            else:
                _emit_event(event)

    def _wait_for_other_replicas(self) -> None:
        """After training, keep the leader's pod alive until the other replicas have finished.

        That includes waiting a limited time for the evaluator to score the last checkpoint.
        """
        request = self._request
        if not isinstance(request, Train):
            return
        self._heartbeat = self._heartbeat.model_copy(update={"activity": "waiting for the others"})
        deadline = time.monotonic() + request.membership.patience
        done = self._directory.read(TrainDone)
        while done and request.scored_as and time.monotonic() < deadline:
            scores = CheckpointScores.current(self._directory, request.scored_as)
            if request.recipe.best_metric_name in scores.by_step.get(done.step, ()):
                break
            if self._stop_signal:
                # The evaluator has yet to finish, so the job has to start again.
                self._outcome = None
                return
            time.sleep(1)
        if self._role.address or request.scored_as:
            time.sleep(_LEADER_LINGER_SECONDS)


def _run_agent(flow_build_id: str, pod_request: str) -> Done | Failure | int:
    """Run the JSON `pod_request`. Return its outcome, or an exit status if it ended without one.

    Expected errors, and an image whose build differs from the flow's, are returned as a Failure.
    """
    if flow_build_id != build_id():
        return Failure(
            cause=f"The image has t2tflow {build_id()}, and the flow has {flow_build_id}.",
            remedy="Build the image again with `t2tflow image`, under a new tag.",
            bad_input=True,
        )
    try:
        return _Agent(PodRequest.model_validate_json(pod_request)).run()
    except _ContactLostError as error:
        print(error, flush=True)
        return 1
    except T2TFlowError as error:
        is_input = isinstance(error, InputError)
        return Failure(cause=f"In the pod: {error.cause}", remedy=error.remedy, bad_input=is_input)
    except OSError as error:
        explained = explain_os_error(error)
        if isinstance(error, PermissionError):
            explained.remedy = "On a shared volume, give --run-as-user the id of its owner."
        return Failure(cause=f"In the pod: {explained.cause}", remedy=explained.remedy)


def _report_outcome(outcome: Done | Failure, pod_request: str) -> None:
    """Send the outcome to the flow, through the output directory if it may contain user data."""
    if isinstance(outcome, Failure):
        cause = redact_examples(outcome.cause)
        redacted = outcome.model_copy(update={"cause": cause})
        may_quote_data = cause != outcome.cause
    else:
        redacted = Failure(cause="The pod could not store its result.", remedy=_RESUME_HINT)
        may_quote_data = any(
            f'"{key}":' in outcome.model_dump_json() for key in ("samples", "warnings")
        )

    if not may_quote_data:
        _emit_event(outcome)
        return
    try:
        name = f"outcome-{uuid.uuid4().hex}.json"
        logs = RunDir(PodRequest.model_validate_json(pod_request).directory).logs
        write_atomically(logs / name, outcome.model_dump_json())
    except (T2TFlowError, OSError, ValueError):
        _emit_event(redacted)
    else:
        sys.stdout.write(f"{STORED_EVENT_PREFIX}{name}\n")


def main() -> int:
    """Run the request in the command line's arguments, and return the pod's exit status."""
    # The pod's disk outlasts its container, so a restarted container reports a stored failure
    # instead of repeating the work that led to it.
    failure_file = cache_directory() / f"failure-{os.environ.get(FENCING_TOKEN_VARIABLE)}.json"
    if failure_file.is_file():
        outcome: Done | Failure | int = Failure.model_validate_json(failure_file.read_bytes())
    else:
        outcome = _run_agent(*sys.argv[1:3])

    if isinstance(outcome, int):
        return outcome or 1
    if isinstance(outcome, Failure):
        failure_file.parent.mkdir(parents=True, exist_ok=True)
        failure_file.write_text(outcome.model_dump_json())
    _report_outcome(outcome, sys.argv[2])
    return FINAL_STATUS if isinstance(outcome, Failure) else 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # Skip Python's shutdown, which would fail if the heartbeat thread is in the middle of a write.
    os._exit(status)
