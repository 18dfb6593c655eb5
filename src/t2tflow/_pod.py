"""The first process of every pod. It runs one replica, and stands in for the flow beside it.

It passes the replica's events to the pod's log, keeps its log in the output directory, holds
the job's lease, and obeys a request to stop and the timeout. None of that needs a live flow.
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
    EVENT_MARK,
    FINAL_STATUS,
    STORED_EVENT_MARK,
    PodRequest,
    build_id,
)
from t2tflow._backends.kubernetes.pods import GRACE_SECONDS
from t2tflow._backends.local.process import EventFile, GuardedProcess
from t2tflow._config.cores import threads
from t2tflow._config.job import Done, Event, Failure, Heartbeat, Job, Notice, Replica
from t2tflow._config.params.kubernetes import TICKET_VARIABLE
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import explain_os_error
from t2tflow._diagnostics.redaction import without_examples
from t2tflow._records import lease
from t2tflow._records.fencing import SEAT_VARIABLE, confirm_seat, fence_this_process
from t2tflow._records.run_dir import Roster, RunDir, TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._run.jobs import member
from t2tflow._storage.files import write_atomically
from t2tflow._storage.mirror import mirrored
from t2tflow._storage.scratch import cache_directory
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError
from t2tflow.role import find_role

_HEARTBEAT_SECONDS = 1.0
_LEADER_WATCH_SECONDS, _WATCH_SECONDS = 2.0, 5.0
# A live flow is to be the one that ends the run, even if the clocks differ a little.
_DEADLINE_SLACK_SECONDS = 5.0
# When all pods are told to go, the leader needs the parameter servers for its last checkpoint.
_SERVER_LINGER_SECONDS = 10.0
# The operator deletes the other pods when the leader's ends, so they get time to sign off.
_FAREWELL_SECONDS = 3.0
_STOPPED_STATUS = 143
_MARKS = re.compile(f"{EVENT_MARK}|{STORED_EVENT_MARK}")
_GO_ON = "The same command goes on from the last checkpoint."


def _say(event: Event) -> None:
    if isinstance(event, Notice) and event.warning:
        event = Notice(text=without_examples(event.text), warning=True)
    sys.stdout.write(f"{EVENT_MARK}{event.model_dump_json()}\n")
    sys.stdout.flush()


def _not_in(directory: RunDir) -> InputError:
    return InputError(
        f"This pod does not find its job's records in {directory.path}.",
        "Either another run has taken the directory over, or the pod does not see the --volume or "
        "the bucket that the flow's machine has at that address.",
    )


class _Agent:
    def __init__(self, pod_request: PodRequest) -> None:
        self._pod_request, self._directory = pod_request, RunDir(pod_request.directory)
        self._request = pod_request.request
        self._role = find_role(environ={"TF_CONFIG": os.environ.get("TF_CONFIG", "")})
        self._outcome: Done | Failure | None = None
        self._heartbeat = Heartbeat()
        self._last_heard = math.inf
        """Infinity while no replica runs, when the agent beats on its own behalf."""
        self._stop_signal: int | None = None
        self._is_late = False

    def run(self) -> Done | Failure | int:
        """The outcome, or else the exit status of a replica that another start may finish."""
        signal.signal(signal.SIGTERM, self._note_signal)
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        pod_request, directory = self._pod_request, self._directory
        with ExitStack() as stack:
            lost = threading.Event()
            self._take_seat()
            self._look_for_reasons_to_stop()
            if self._stop_signal:
                return self._verdict(_STOPPED_STATUS)
            if pod_request.token:
                if pod_request.stage == "train" and self._has_training_ended():
                    return Done(result=None)
                self._check_lease()
                keeping = lease.renewing(
                    directory.job_lease, pod_request.token, as_deputy=not self._role.leads
                )
                lost = stack.enter_context(keeping)
            threading.Thread(target=self._watch, daemon=True).start()
            status = self._run_replica(lost)
            if isinstance(self._outcome, Done) and self._role.leads:
                self._let_the_others_finish()
        return self._verdict(status)

    def _verdict(self, status: int) -> Done | Failure | int:
        is_for_good = self._stop_signal == signal.SIGINT
        # A job that is over frees the directory at once, even if no flow is there to do it.
        if self._outcome or is_for_good:
            self._give_up_lease()
        if self._is_late and not self._outcome:
            return Failure(cause="The run passed its --timeout.", remedy=_GO_ON)
        return self._outcome or (FINAL_STATUS if is_for_good else status)

    def _note_signal(self, number: int, _frame: object) -> None:
        def stop() -> None:
            self._stop_signal = self._stop_signal or number

        if self._role.name == "ps":
            threading.Timer(_SERVER_LINGER_SECONDS, stop).start()
        else:
            stop()

    def _take_seat(self) -> None:
        if self._directory.read(Roster) is None:
            raise _not_in(self._directory)
        os.environ[SEAT_VARIABLE] = (
            f"{self._pod_request.role}-{self._role.index} {self._directory.path}"
        )
        fence_this_process()

    def _send_heartbeats(self) -> None:
        while True:
            # A frozen replica must fall silent.
            if time.monotonic() - self._last_heard < 2 * _HEARTBEAT_SECONDS:
                _say(self._heartbeat)
            time.sleep(_HEARTBEAT_SECONDS)

    def _has_training_ended(self) -> bool:
        """A replica that is restarted after the end finds no lease, and has nothing to do."""
        is_free = lease.read(self._directory.job_lease) is None
        return is_free and self._directory.read(TrainDone) is not None

    def _check_lease(self) -> None:
        found = lease.read(self._directory.job_lease)
        if found is None or found.holder.token != self._pod_request.token:
            raise _not_in(self._directory)

    def _give_up_lease(self) -> None:
        if self._role.leads and self._pod_request.token:
            lease.release(self._directory.job_lease, self._pod_request.token)

    def _watch(self) -> None:
        while True:
            time.sleep(_LEADER_WATCH_SECONDS if self._role.leads else _WATCH_SECONDS)
            with suppress(T2TFlowError, OSError):
                self._look_for_reasons_to_stop(is_running=True)

    def _look_for_reasons_to_stop(self, *, is_running: bool = False) -> None:
        """Replicas that run are ended by their leader, once it has saved."""
        deadline, waits = confirm_seat().deadline, is_running and not self._role.leads
        slack = _DEADLINE_SLACK_SECONDS + GRACE_SECONDS * waits
        self._is_late = deadline is not None and time.time() > deadline + slack
        may_be_cancelled = self._pod_request.token and not waits
        if self._is_late or (may_be_cancelled and self._directory.cancel_request.is_file()):
            self._stop_signal = signal.SIGINT

    def _replica(self) -> Replica:
        pod_request = self._pod_request
        cores = threads(math.ceil(pod_request.cores)) if pod_request.cores else {}
        replica = member(self._role, self._request, cores, pod_request.speed)
        # The pod sees just the GPUs that it was given.
        variables = {k: v for k, v in replica.environment.items() if k != "CUDA_VISIBLE_DEVICES"}
        return replace(replica, role=pod_request.role, environment=variables)

    def _run_replica(self, lost: threading.Event) -> int:
        replica = self._replica()
        name = Job(self._pod_request.stage, (replica,)).log_name(replica)
        due = time.monotonic() + self._pod_request.stagger * (self._role.trainer_index or 0)
        while time.monotonic() < due and not self._stop_signal:
            self._heartbeat = Heartbeat(activity="waiting for its turn")
            time.sleep(0.1)
        with (
            mirrored(self._directory.logs, [name]) as logs,
            (logs / name).open("ab") as log,
            (logs / name).open("rb") as tail,
            tempfile.TemporaryFile("a+b") as events,
        ):
            tail.seek(0, os.SEEK_END)
            process = GuardedProcess(
                replica.command, replica.environment, stdout=events, stderr=log
            )
            try:
                return self._relay(process, EventFile(events), tail, lost)
            finally:
                process.kill()

    def _relay(
        self, process: GuardedProcess, events: EventFile, tail: IO[bytes], lost: threading.Event
    ) -> int:
        passed_on = None
        while True:
            status = process.poll()
            while (line := tail.readline()).endswith(b"\n"):
                sys.stdout.write(without_examples(_MARKS.sub("", line.decode(errors="replace"))))
            tail.seek(-len(line), os.SEEK_CUR)
            self._take(events.read_new())
            if status is not None:
                self._last_heard = math.inf
                _say(self._heartbeat)
                return 128 - status if status < 0 else status
            if lost.is_set() and self._role.leads:
                self._check_lease()
            elif lost.is_set():
                # The leader's verdict is the job's, so this pod ends without one of its own.
                return _STOPPED_STATUS
            if self._stop_signal != passed_on and self._stop_signal:
                process.send_signal(passed_on := self._stop_signal)
            time.sleep(0.1)

    def _take(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Heartbeat):
                self._heartbeat, self._last_heard = event, time.monotonic()
            elif isinstance(event, Done | Failure):
                self._outcome = event
            else:
                _say(event)

    def _let_the_others_finish(self) -> None:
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
            time.sleep(_FAREWELL_SECONDS)


def _outcome(flows_build: str, pod_request: str) -> Done | Failure | int:
    if flows_build != build_id():
        return Failure(
            cause=f"The image has t2tflow {build_id()}, and the flow has {flows_build}.",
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


def _hand_over(outcome: Done | Failure, pod_request: str) -> None:
    """Tell the flow the outcome, through the output directory if it may hold examples."""
    if isinstance(outcome, Failure):
        cause = without_examples(outcome.cause)
        redacted = outcome.model_copy(update={"cause": cause})
        is_private = cause != outcome.cause
    else:
        redacted = Failure(cause="The pod could not store its result.", remedy=_GO_ON)
        is_private = any(
            f'"{key}":' in outcome.model_dump_json() for key in ("samples", "warnings")
        )
    if not is_private:
        _say(outcome)
        return
    try:
        name = f"outcome-{uuid.uuid4().hex}.json"
        logs = RunDir(PodRequest.model_validate_json(pod_request).directory).logs
        write_atomically(logs / name, outcome.model_dump_json())
    except (T2TFlowError, OSError, ValueError):
        _say(redacted)
    else:
        sys.stdout.write(f"{STORED_EVENT_MARK}{name}\n")


def main() -> int:
    # The pod's disk outlasts its container, so a fault that would repeat is not worked for again.
    verdict = cache_directory() / f"failure-{os.environ.get(TICKET_VARIABLE)}.json"
    if verdict.is_file():
        outcome: Done | Failure | int = Failure.model_validate_json(verdict.read_bytes())
    else:
        outcome = _outcome(*sys.argv[1:3])
    if isinstance(outcome, int):
        return outcome or 1
    if isinstance(outcome, Failure):
        verdict.parent.mkdir(parents=True, exist_ok=True)
        verdict.write_text(outcome.model_dump_json())
    _hand_over(outcome, sys.argv[2])
    return FINAL_STATUS if isinstance(outcome, Failure) else 0


if __name__ == "__main__":
    status = main()
    sys.stdout.flush()
    # The heartbeat may be in the middle of a write, which Python's shutdown would trip over.
    os._exit(status)
