"""Reads a replica's events from its pods' logs, each line exactly once.

Each start of a container is one life of its replica, from its first line to its exit status.
"""

import re
import signal
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from t2tflow._backends.base import Fault, Observation
from t2tflow._backends.kubernetes import diagnosis
from t2tflow._backends.kubernetes.api import Object
from t2tflow._backends.kubernetes.diagnosis import container_status
from t2tflow._backends.kubernetes.pod_protocol import EVENT_MARK, STORED_EVENT_MARK
from t2tflow._config.job import EVENT, Event, Failure, Replica
from t2tflow._storage import Location
from t2tflow._storage.removal import remove
from t2tflow.errors import T2TFlowError

_STORED_EVENT = re.compile(STORED_EVENT_MARK + r"(outcome-\w+\.json)")
_STAMP = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)")


@dataclass
class LogCursor:
    """For one container. Kubernetes resends from a whole second, with a time on each line."""

    time: str = ""
    lines_at_time: int = 0
    has_spoken: bool = False
    last_lines: deque[str] = field(default_factory=lambda: deque(maxlen=2))

    @property
    def since(self) -> str | None:
        return self.time[:19] + "Z" if self.time else None

    def new_lines(self, log: bytes) -> list[str]:
        fresh, to_skip, start = [], self.lines_at_time, self.time
        # What follows the last line feed is still being written.
        for line in log.decode(errors="replace").split("\n")[:-1]:
            stamp, _, text = line.partition(" ")
            time = _sortable(stamp)
            if not time or time < start:
                continue
            if time == start and to_skip:
                to_skip -= 1
                continue
            self.lines_at_time = self.lines_at_time + 1 if time == self.time else 1
            self.time = time
            fresh.append(text)
        return fresh

    def new_events(self, log: bytes, stored_in: Location) -> list[Event]:
        """Return the events in the new lines, and those that they point to in `stored_in`."""
        events: list[Event] = []
        for line in self.new_lines(log):
            if line.startswith(EVENT_MARK):
                self.has_spoken = True
                events.append(EVENT.validate_json(line.removeprefix(EVENT_MARK)))
            elif stored := _STORED_EVENT.fullmatch(line):
                events.append(_take_stored(stored_in / stored[1]))
            else:
                self.last_lines.append(line[:300])
        return events


def _take_stored(file: Location) -> Event:
    try:
        event = EVENT.validate_json(file.read_bytes())
        remove(file.parent, [file])
    except (OSError, T2TFlowError) as error:
        return Failure(cause=f"Its result cannot be read: {error}", remedy="Run the command again.")
    return event


def _sortable(stamp: str) -> str:
    """In UTC, with all nine decimals: a node may keep local time, and may drop final zeros."""
    found = _STAMP.fullmatch(stamp)
    if not found:
        return ""
    moment = datetime.fromisoformat(found[1] + found[3]).astimezone(UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.{found[2] or '':0<9}"


# A pod's id and its container's restart count.
Life = tuple[str, int]
_PENDING = Observation(None, is_pending=True)


@dataclass
class Followed:
    replica: Replica
    life: Life | None = None
    cursor: LogCursor = field(default_factory=LogCursor)
    spent: set[Life] = field(default_factory=set)
    seen: Observation = _PENDING
    unread: list[Event] = field(default_factory=list)
    doom: Fault | None = None
    """What this life's end will mean, where that is known before it comes."""

    def await_next_life(self) -> None:
        self.spent |= {self.life} if self.life else set()
        self.life, self.cursor, self.seen, self.doom = None, LogCursor(), _PENDING, None


def life_of(pod: Object | None) -> Life | None:
    """The container's latest start, if it has had one."""
    status = container_status(pod or {})
    states = {*status.get("state", ()), *status.get("lastState", ())}
    was_rejected = pod and pod.get("status", {}).get("phase") == "Failed"
    if pod and (states & {"running", "terminated"} or was_rejected):
        return pod["metadata"]["uid"], status.get("restartCount", 0)
    return None


def ending_of(followed: Followed, pod: Object | None) -> Observation | None:
    if followed.life is None:
        return None
    if pod is None or pod["metadata"]["uid"] != followed.life[0]:
        return Observation(-signal.SIGKILL, trouble=diagnosis.LOST_ITS_POD)
    status = container_status(pod)
    is_current = status.get("restartCount", 0) == followed.life[1]
    if is_current and "running" in status.get("state", ()) and pod["status"]["phase"] != "Failed":
        return None
    if is_current and diagnosis.has_yet_to_say_why(pod):
        return None
    terminated = (is_current and status.get("state", {}).get("terminated")) or status.get(
        "lastState", {}
    ).get("terminated", {})
    code = terminated.get("exitCode", 1)
    words = () if followed.cursor.has_spoken else list(followed.cursor.last_lines)
    trouble = diagnosis.why_ended(pod, terminated, words)
    return Observation(128 - code if 128 < code < 160 else code, trouble=trouble)
