"""The loop that runs a job on any back end.

It starts the job's replicas, follows their heartbeats, restarts those that crash or freeze, and
returns the leader's result.
"""

import signal
import time
from dataclasses import dataclass, field

from pydantic import JsonValue

from t2tflow._backends.base import Backend, Delay, Fault, Observation, RunningJob
from t2tflow._config.job import (
    STARTING,
    WORKING_ACTIVITIES,
    Done,
    Failure,
    Heartbeat,
    Job,
    Limits,
    Notice,
    Replica,
)
from t2tflow._config.requests import SharedWork
from t2tflow.errors import InputError, RunFailedError, T2TFlowError

_POLL_SECONDS = 0.05
# How long a leader gets to save its checkpoint after a request to stop.
_LAST_CHECKPOINT_SECONDS = 120.0
# How long the other trainers get to report their batch counts after the leader is done.
_FINAL_REPORT_SECONDS = 5.0
_MAX_BACKOFF_SECONDS = 30.0
_MAX_DISRUPTIONS_WITHOUT_PROGRESS = 20


@dataclass
class ReplicaState:
    """What the supervisor knows about one replica. All times are from `time.monotonic`."""

    replica: Replica
    start_at: float | None
    """When to start the replica. None once it has been started."""
    restarts: int = 0
    crashes: int = 0
    """The number of restarts that were not disruptions. Only these use the restart budget."""
    disruptions_without_progress: int = 0
    """The number of disruptions since the job last reached a new highest step."""
    delay: Delay | None = None
    delayed_since: float = 0.0
    earlier_batches: int = 0
    """The number of batches computed before the latest restart."""
    has_joined: bool = False
    """Whether the replica has ever reported a training step."""
    pid: int | None = None
    is_pending: bool = False
    fault: Fault | None = None
    """Why the replica is pending or has ended, as the back end last reported it."""
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    exit_status: int | None = None
    outcome: Done | Failure | None = None
    last_observed: float = 0.0
    last_heartbeat: float = 0.0
    last_progress: float = 0.0
    """When the replica's activity or batch count last changed."""

    @property
    def batches(self) -> int:
        """The number of batches that the replica has computed, across restarts."""
        return self.earlier_batches + self.heartbeat.batches

    @property
    def is_done(self) -> bool:
        """Whether the replica has reported success and exited."""
        return isinstance(self.outcome, Done) and self.exit_status is not None

    @property
    def is_alive(self) -> bool:
        """Whether the replica's process has started and not yet exited."""
        return self.start_at is None and self.exit_status is None and not self.is_pending

    @property
    def activity(self) -> str:
        """What the replica is doing: the wait that it is in, or else what it last reported."""
        if self.delay and self.delay.description:
            return self.delay.description
        return self.heartbeat.activity

    def apply_observation(self, observation: Observation) -> None:
        """Update the state from a poll. Expected waits and outages reset the timeouts' clocks."""
        now = time.monotonic()
        if observation.delay != self.delay:
            self.delay = observation.delay
            self.delayed_since = now
        is_expected_wait = self.delay and now - self.delayed_since < self.delay.max_seconds
        if (
            observation.is_unreachable
            or is_expected_wait
            or self.is_pending != observation.is_pending
        ):
            self.last_progress = now
        if observation.is_unreachable or observation.is_pending or self.is_pending:
            self.last_heartbeat = now

        self.exit_status = observation.exit_status
        self.pid = observation.pid
        self.is_pending = observation.is_pending
        self.fault = observation.fault

    def mark_started(self) -> None:
        """Record that the replica was just started, which begins its timeouts."""
        self.start_at = None
        self.last_heartbeat = self.last_progress = time.monotonic()

    def schedule_restart(self, delay: float) -> None:
        """Count a restart, and reset the state so that the replica starts in `delay` seconds."""
        self.restarts += 1
        self.earlier_batches = self.batches
        self.heartbeat = Heartbeat()
        self.start_at = time.monotonic() + delay
        self.pid = None
        self.exit_status = None

    def record_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Store a heartbeat, and note whether it shows progress since the previous one."""
        self.last_heartbeat = time.monotonic()
        progress_fields = ("activity", "batches", "scored_batches")
        if any(
            getattr(heartbeat, name) != getattr(self.heartbeat, name) for name in progress_fields
        ):
            self.last_progress = self.last_heartbeat
        self.heartbeat = heartbeat
        self.has_joined |= heartbeat.step is not None

    def find_fault(self, limits: Limits) -> Fault | None:
        """Return how the replica failed, exited early, froze or stalled, or None if healthy."""
        if self.start_at is not None or self.is_done:
            return None
        if isinstance(self.outcome, Failure):
            return Fault(f"failed: {self.outcome.cause}", self.outcome.remedy, retryable=False)
        if self.exit_status is not None:
            return self.fault or _exit_fault(self.exit_status, self.replica)

        # Use the time of the last poll, because the supervisor itself may have been held up since.
        now = self.last_observed
        if now - self.last_heartbeat > limits.freeze_timeout:
            return self.fault or Fault(f"was frozen for {limits.freeze_timeout:g} s.")
        if now - self.last_progress > limits.startup_timeout:
            remedy = "If it only needs longer, raise --startup-timeout."
            if self.heartbeat.activity == STARTING:
                description = f"did not start within {limits.startup_timeout:g} s."
                if self.delay and self.delay.description:
                    waited = (now - self.delayed_since) / 60
                    description = (
                        f"did not start. It was {self.delay.description} for {waited:.0f} minutes."
                    )
                if self.fault:
                    description = f"{description} It {self.fault.description}"
                    remedy = self.fault.remedy
                return Fault(description, remedy, retryable=False)
            if self.heartbeat.activity in WORKING_ACTIVITIES:
                return Fault(f"finished no batch in {limits.startup_timeout:g} s.", remedy)
        return None


def _exit_fault(status: int, replica: Replica) -> Fault:
    """Return the fault for a replica that exited with `status` before its work was done."""
    if status >= 0:
        return Fault(f"exited with status {status} before its work was done.")
    description = f"was ended by signal {-status} ({signal.strsignal(-status)})."
    if isinstance(replica.request, SharedWork):
        return Fault(description, "Run the same command again. It keeps the finished work units.")
    if -status == signal.SIGKILL:
        return Fault(description, "If memory ran out, lower batch_size.")
    return Fault(description)


class Watcher:
    """The callbacks through which a caller follows a job and stops it. The defaults do nothing."""

    def notice(self, notice: Notice) -> None:
        """Receive a message for the user, from a replica or from the supervisor."""

    def progress(self, states: list[ReplicaState]) -> None:
        """Receive the state of every replica after each poll, the leader's first."""

    def reason_to_stop(self) -> T2TFlowError | None:
        """Return the error to stop the job with, or None to let it continue."""
        return None

    def is_stop_temporary(self) -> bool:
        """Return True if the stop is of a kind after which a scheduler restarts the replica."""
        return False

    def stop_at_once(self) -> bool:
        """Return True if the user does not want to wait for a last checkpoint."""
        return False


def run_job(job: Job, backend: Backend, watcher: Watcher) -> JsonValue:
    """Run `job` to its end, and return its leader's result.

    Raises InputError if a replica reports bad input, RunFailedError if one fails for good, and the
    watcher's error if the watcher stops the job.
    """
    with backend.open(job) as running:
        supervisor = _Supervisor(job, running, watcher)
        try:
            return supervisor.run()
        except BaseException as error:
            # An interruption from outside, such as a timeout in Prefect.
            if not isinstance(error, Exception):
                supervisor.stop_after_checkpoint()
            raise


class _Supervisor:
    """Supervises one job. The first replica is the leader, whose result is the job's."""

    def __init__(self, job: Job, running: RunningJob, watcher: Watcher) -> None:
        self._job = job
        self._running = running
        self._watcher = watcher
        began = time.monotonic()
        self._states = [ReplicaState(replica, began + replica.delay) for replica in job.replicas]
        self._leader = self._states[0]
        self._leader_ended: float | None = None
        self._warned: set[tuple[str, str, str]] = set()
        self._furthest_step = 0

    def run(self) -> JsonValue:
        """Poll and restart replicas until the job is done, and return the leader's result."""
        while True:
            self._start_due_replicas()
            self._poll_replicas()
            if self._leader.is_done and self._leader_ended is None:
                self._leader_ended = time.monotonic()
            awaited = [state for state in self._states if self._is_awaited(state)]
            if not awaited:
                assert isinstance(self._leader.outcome, Done)
                return self._leader.outcome.result
            if reason := self._watcher.reason_to_stop():
                self.stop_after_checkpoint()
                raise reason
            for state in awaited:
                if fault := state.find_fault(self._job.limits):
                    self._handle_fault(state, fault)
            time.sleep(_POLL_SECONDS)

    def _is_awaited(self, state: ReplicaState) -> bool:
        """Return True if the job must still wait for this replica.

        Once the leader is done, the job waits only for replicas that could still change its
        outcome.
        """
        if state.is_done or self._leader_ended is None:
            return not state.is_done
        if state.replica.role == "ps" or isinstance(state.replica.request, SharedWork):
            return False
        if state.replica.role == "evaluator" or not state.has_joined:
            return True
        # This replica has trained, so wait briefly for its final batch count.
        is_alive = state.is_alive or isinstance(state.outcome, Failure)
        return is_alive and time.monotonic() - self._leader_ended < _FINAL_REPORT_SECONDS

    def _start_due_replicas(self) -> None:
        for state in self._states:
            if state.start_at is not None and time.monotonic() >= state.start_at:
                self._running.start(state.replica)
                state.mark_started()

    def _poll_replicas(self) -> None:
        """Update every started replica's state, and pass notices and progress to the watcher."""
        for state in self._states:
            if state.start_at is not None:
                continue
            state.last_observed = time.monotonic()
            observation = self._running.observe(state.replica)
            self._report_delay(state, observation.delay)
            state.apply_observation(observation)
            if (
                observation.is_pending
                and observation.fault
                and observation.exit_status is None
                and not observation.delay
            ):
                self._warn_once(state, observation.fault)
            for event in observation.events:
                if isinstance(event, Heartbeat):
                    state.record_heartbeat(event)
                elif isinstance(event, Notice):
                    self._watcher.notice(event)
                else:
                    state.outcome = event
        self._track_furthest_step()
        self._watcher.progress(self._states)

    def _report_delay(self, state: ReplicaState, delay: Delay | None) -> None:
        """Tell the watcher about a wait, unless a replica is already in the same one."""
        if delay and delay.description and all(other.delay != delay for other in self._states):
            text = f"{self._job.stage}: {state.replica.name} is {delay.description}"
            self._watcher.notice(Notice(text=text))

    def _track_furthest_step(self) -> None:
        """Reset the disruption counts at each new highest step, and at each finished work unit."""
        step = self._leader.heartbeat.step or 0
        if isinstance(self._leader.replica.request, SharedWork):
            step = sum(state.batches for state in self._states)
        if step > self._furthest_step:
            self._furthest_step = step
            for state in self._states:
                state.disruptions_without_progress = 0

    def _warn_once(self, state: ReplicaState, fault: Fault) -> None:
        """Warn about why a replica is pending, once for each role and kind of fault."""
        kind = state.replica.role, fault.description.partition(":")[0], fault.remedy
        if kind not in self._warned:
            self._warned.add(kind)
            text = f"{state.replica.name} {fault.description} {fault.remedy}".strip()
            self._watcher.notice(Notice(text=text, warning=True))

    def _handle_fault(self, state: ReplicaState, fault: Fault) -> None:
        """Restart a faulty replica, or raise if a restart is of no use or over the budget."""
        if isinstance(state.outcome, Failure) and state.outcome.bad_input:
            raise InputError(state.outcome.cause, state.outcome.remedy)
        name = state.replica.name
        budget = self._job.limits.max_restarts
        if fault.is_disruption:
            self._handle_disruption(state, fault)
            return
        if fault.retryable and state.crashes < budget:
            self._restart(state, min(2.0**state.crashes, _MAX_BACKOFF_SECONDS))
            state.crashes += 1
            text = f"{name} {fault.description} Restarting it ({state.crashes} of {budget})."
            self._watcher.notice(Notice(text=text, warning=True))
            return

        if state is not self._leader:
            self.stop_after_checkpoint()
        budget_note = f" It has used its {budget} restarts." if fault.retryable and budget else ""
        log = "" if state.is_pending else f"The log is {self._running.log_of(state.replica)}"
        raise RunFailedError(
            f"{self._job.stage}: {name} {fault.description}{budget_note}",
            f"{fault.remedy}\n{log}".strip(),
        )

    def _handle_disruption(self, state: ReplicaState, fault: Fault) -> None:
        """Restart a replica that the cluster took away, without using its restart budget.

        Raises RunFailedError after too many disruptions without progress.
        """
        state.disruptions_without_progress += 1
        if state.disruptions_without_progress > _MAX_DISRUPTIONS_WITHOUT_PROGRESS:
            raise RunFailedError(
                f"{self._job.stage}: the cluster took {state.replica.name} away "
                f"{state.disruptions_without_progress} times, and the job got no further.",
                "Lower --checkpoint-steps, or use more stable nodes. The same command resumes.",
            )
        self._restart(state, 0)
        if fault.description:
            text = f"{state.replica.name} {fault.description} That uses none of its restarts."
            self._watcher.notice(Notice(text=text, warning=True))

    def _restart(self, state: ReplicaState, delay: float) -> None:
        """Kill the replica, and schedule it to start again in `delay` seconds."""
        self._running.kill(state.replica)
        state.outcome = None
        state.schedule_restart(delay)

    def stop_after_checkpoint(self) -> None:
        """Ask a leader that is training to stop, and wait a limited time while it saves."""
        leader = self._leader
        if leader.heartbeat.step is None or not leader.is_alive:
            return
        self._watcher.notice(Notice(text="Stopping after a checkpoint."))
        self._running.ask_to_stop(leader.replica, for_good=not self._watcher.is_stop_temporary())
        deadline = time.monotonic() + _LAST_CHECKPOINT_SECONDS
        while time.monotonic() < deadline and not self._watcher.stop_at_once():
            time.sleep(_POLL_SECONDS)
            self._poll_replicas()
            # A checkpoint needs the leader and every parameter server.
            needed = [leader, *(s for s in self._states if s.replica.role == "ps")]
            if any(not state.is_alive or state.find_fault(self._job.limits) for state in needed):
                return
