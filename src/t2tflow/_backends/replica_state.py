"""What is known of one replica, and whether it is in good health."""

import signal
import time
from dataclasses import dataclass, field

from t2tflow._backends.base import Delay, Fault, Observation
from t2tflow._spec.events import STARTING, WORKING, Done, Failure, Heartbeat
from t2tflow._spec.job import Limits, Replica
from t2tflow._spec.requests import Generate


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
