"""The one wait loop. It starts a job's replicas, replaces those that die, and sees the job end.

What is known of one replica, and whether it is in good health.
"""

import signal
import time
from dataclasses import dataclass, field

from pydantic import JsonValue

from t2tflow._backends.base import Backend, Delay, Fault, Observation, RunningJob
from t2tflow._config.job import (
    STARTING,
    WORKING,
    Done,
    Failure,
    Heartbeat,
    Job,
    Limits,
    Notice,
    Replica,
)
from t2tflow._config.requests import Generate
from t2tflow.errors import InputError, RunFailedError, T2TFlowError


@dataclass
class ReplicaState:
    replica: Replica
    due: float | None
    """When to start it. None once it has been started."""
    restarts: int = 0
    crashes: int = 0
    """The restarts that were its own fault."""
    fruitless_disruptions: int = 0
    """Those since the job last got further than it had been."""
    delay: Delay | None = None
    delayed_since: float = 0.0
    earlier_batches: int = 0
    has_joined: bool = False
    pid: int | None = None
    is_pending: bool = False
    trouble: Fault | None = None
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    exit_status: int | None = None
    outcome: Done | Failure | None = None
    last_observed: float = 0.0
    last_heard: float = 0.0
    last_change: float = 0.0

    @property
    def batches(self) -> int:
        return self.earlier_batches + self.heartbeat.batches

    @property
    def is_done(self) -> bool:
        return isinstance(self.outcome, Done) and self.exit_status is not None

    @property
    def is_alive(self) -> bool:
        return self.due is None and self.exit_status is None and not self.is_pending

    @property
    def activity(self) -> str:
        return (self.delay and self.delay.what) or self.heartbeat.activity

    def see(self, seen: Observation) -> None:
        now = time.monotonic()
        if seen.delay != self.delay:
            self.delay, self.delayed_since = seen.delay, now
        is_excused = self.delay and now - self.delayed_since < self.delay.longest_seconds
        if seen.is_out_of_sight or is_excused or self.is_pending != seen.is_pending:
            self.last_change = now
        if seen.is_out_of_sight or seen.is_pending or self.is_pending:
            self.last_heard = now
        self.exit_status, self.pid = seen.exit_status, seen.pid
        self.is_pending, self.trouble = seen.is_pending, seen.trouble

    def started(self) -> None:
        self.due, self.last_heard, self.last_change = None, time.monotonic(), time.monotonic()

    def await_restart(self, delay: float) -> None:
        self.restarts += 1
        self.earlier_batches, self.heartbeat = self.batches, Heartbeat()
        self.due, self.pid, self.exit_status = time.monotonic() + delay, None, None

    def hear(self, heartbeat: Heartbeat) -> None:
        self.last_heard = time.monotonic()
        signs = ("activity", "batches", "scored_batches")
        if any(getattr(heartbeat, sign) != getattr(self.heartbeat, sign) for sign in signs):
            self.last_change = self.last_heard
        self.heartbeat = heartbeat
        self.has_joined |= heartbeat.step is not None

    def fault(self, limits: Limits) -> Fault | None:
        if self.due is not None or self.is_done:
            return None
        if isinstance(self.outcome, Failure):
            return Fault(f"failed: {self.outcome.cause}", self.outcome.remedy, retryable=False)
        if self.exit_status is not None:
            return self.trouble or _ended(self.exit_status, self.replica)
        # Not the clock: the watcher itself may have been held up since it last looked.
        now = self.last_observed
        if now - self.last_heard > limits.freeze_timeout:
            return self.trouble or Fault(f"was frozen for {limits.freeze_timeout:g} s.")
        if now - self.last_change > limits.startup_timeout:
            remedy = "If it only needs longer, raise --startup-timeout."
            if self.heartbeat.activity == STARTING:
                what = f"did not start within {limits.startup_timeout:g} s."
                if self.delay and self.delay.what:
                    waited = (now - self.delayed_since) / 60
                    what = f"did not start. It was {self.delay.what} for {waited:.0f} minutes."
                if self.trouble:
                    what, remedy = f"{what} It {self.trouble.what}", self.trouble.remedy
                return Fault(what, remedy, retryable=False)
            if self.heartbeat.activity in WORKING:
                return Fault(f"finished no batch in {limits.startup_timeout:g} s.", remedy)
        return None


def _ended(status: int, replica: Replica) -> Fault:
    if status >= 0:
        return Fault(f"exited with status {status} before its work was done.")
    what = f"was ended by signal {-status} ({signal.strsignal(-status)})."
    if isinstance(replica.request, Generate):
        return Fault(what, "The same command goes on from any pieces that were finished.")
    return Fault(what, "If memory ran out, lower batch_size." if -status == signal.SIGKILL else "")


_POLL_SECONDS = 0.05
_LAST_CHECKPOINT_SECONDS = 120.0
_FAREWELL_SECONDS = 5.0
_LONGEST_BACK_OFF = 30.0
_MOST_FRUITLESS_DISRUPTIONS = 20


class Watcher:
    def notice(self, notice: Notice) -> None: ...

    def progress(self, states: list[ReplicaState]) -> None: ...

    def reason_to_stop(self) -> T2TFlowError | None:
        return None

    def may_come_back(self) -> bool:
        """Whether the stop is the kind after which a scheduler starts a replica again."""
        return False

    def stop_at_once(self) -> bool:
        """Whether the user has declined to wait for a last checkpoint."""
        return False


def run_job(job: Job, backend: Backend, watcher: Watcher) -> JsonValue:
    """Run `job` to its end, and return its leader's result."""
    with backend.open(job) as running:
        supervisor = _Supervisor(job, running, watcher)
        try:
            return supervisor.run()
        except BaseException as error:
            # An interruption from outside, such as a timeout in Prefect.
            if not isinstance(error, Exception):
                supervisor.let_leader_save()
            raise


class _Supervisor:
    def __init__(self, job: Job, running: RunningJob, watcher: Watcher) -> None:
        self._job, self._running, self._watcher = job, running, watcher
        began = time.monotonic()
        self._states = [ReplicaState(replica, began + replica.delay) for replica in job.replicas]
        self._leader = self._states[0]
        self._leader_ended: float | None = None
        self._warned: set[tuple[str, str, str]] = set()
        self._furthest_step = 0

    def run(self) -> JsonValue:
        while True:
            self._start_those_due()
            self._observe()
            if self._leader.is_done and self._leader_ended is None:
                self._leader_ended = time.monotonic()
            awaited = [state for state in self._states if self._is_awaited(state)]
            if not awaited:
                assert isinstance(self._leader.outcome, Done)
                return self._leader.outcome.result
            if reason := self._watcher.reason_to_stop():
                self.let_leader_save()
                raise reason
            for state in awaited:
                if fault := state.fault(self._job.limits):
                    self._replace(state, fault)
            time.sleep(_POLL_SECONDS)

    def _is_awaited(self, state: ReplicaState) -> bool:
        """Once the leader is done, the job waits only for what could still change its verdict."""
        if state.is_done or self._leader_ended is None:
            return not state.is_done
        if state.replica.role == "ps" or isinstance(state.replica.request, Generate):
            return False
        if state.replica.role == "evaluator" or not state.has_joined:
            return True
        # It has trained, and its last count is worth a moment.
        is_alive = state.is_alive or isinstance(state.outcome, Failure)
        return is_alive and time.monotonic() - self._leader_ended < _FAREWELL_SECONDS

    def _start_those_due(self) -> None:
        for state in self._states:
            if state.due is not None and time.monotonic() >= state.due:
                self._running.start(state.replica)
                state.started()

    def _observe(self) -> None:
        for state in self._states:
            if state.due is not None:
                continue
            state.last_observed = time.monotonic()
            seen = self._running.observe(state.replica)
            self._announce(state, seen.delay)
            state.see(seen)
            if seen.is_pending and seen.trouble and seen.exit_status is None and not seen.delay:
                self._warn_once(state, seen.trouble)
            for event in seen.events:
                if isinstance(event, Heartbeat):
                    state.hear(event)
                elif isinstance(event, Notice):
                    self._watcher.notice(event)
                else:
                    state.outcome = event
        self._note_progress()
        self._watcher.progress(self._states)

    def _announce(self, state: ReplicaState, delay: Delay | None) -> None:
        if delay and delay.what and all(other.delay != delay for other in self._states):
            text = f"{self._job.stage}: {state.replica.name} is {delay.what}"
            self._watcher.notice(Notice(text=text))

    def _note_progress(self) -> None:
        if (step := self._leader.heartbeat.step or 0) > self._furthest_step:
            self._furthest_step = step
            for state in self._states:
                state.fruitless_disruptions = 0

    def _warn_once(self, state: ReplicaState, trouble: Fault) -> None:
        kind = state.replica.role, trouble.what.partition(":")[0], trouble.remedy
        if kind not in self._warned:
            self._warned.add(kind)
            text = f"{state.replica.name} {trouble.what} {trouble.remedy}".strip()
            self._watcher.notice(Notice(text=text, warning=True))

    def _replace(self, state: ReplicaState, fault: Fault) -> None:
        """Restart a replica, or fail the job if that is of no use or over its budget."""
        if isinstance(state.outcome, Failure) and state.outcome.bad_input:
            raise InputError(state.outcome.cause, state.outcome.remedy)
        name, budget = state.replica.name, self._job.limits.max_restarts
        if fault.is_disruption:
            self._ride_out(state, fault)
            return
        if fault.retryable and state.crashes < budget:
            self._restart(state, min(2.0**state.crashes, _LONGEST_BACK_OFF))
            state.crashes += 1
            text = f"{name} {fault.what} Restarting it ({state.crashes} of {budget})."
            self._watcher.notice(Notice(text=text, warning=True))
            return
        if state is not self._leader:
            self.let_leader_save()
        spent = f" It has used its {budget} restarts." if fault.retryable and budget else ""
        log = "" if state.is_pending else f"The log is {self._running.log_of(state.replica)}"
        raise RunFailedError(
            f"{self._job.stage}: {name} {fault.what}{spent}", f"{fault.remedy}\n{log}".strip()
        )

    def _ride_out(self, state: ReplicaState, fault: Fault) -> None:
        state.fruitless_disruptions += 1
        if state.fruitless_disruptions > _MOST_FRUITLESS_DISRUPTIONS:
            raise RunFailedError(
                f"{self._job.stage}: the cluster took {state.replica.name} away "
                f"{state.fruitless_disruptions} times, and the job got no further.",
                "Lower --checkpoint-steps, or use steadier nodes. The same command goes on.",
            )
        self._restart(state, 0)
        if fault.what:
            text = f"{state.replica.name} {fault.what} That uses none of its restarts."
            self._watcher.notice(Notice(text=text, warning=True))

    def _restart(self, state: ReplicaState, delay: float) -> None:
        self._running.kill(state.replica)
        state.outcome = None
        state.await_restart(delay)

    def let_leader_save(self) -> None:
        leader = self._leader
        if leader.heartbeat.step is None or not leader.is_alive:
            return
        self._watcher.notice(Notice(text="Stopping after a checkpoint."))
        self._running.ask_to_stop(leader.replica, for_good=not self._watcher.may_come_back())
        deadline = time.monotonic() + _LAST_CHECKPOINT_SECONDS
        while time.monotonic() < deadline and not self._watcher.stop_at_once():
            time.sleep(_POLL_SECONDS)
            self._observe()
            # A checkpoint needs the leader and every parameter server.
            needed = [leader, *(s for s in self._states if s.replica.role == "ps")]
            if any(not state.is_alive or state.fault(self._job.limits) for state in needed):
                return
