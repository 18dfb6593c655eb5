"""A child process that ends with its parent, however that ends, or just after a last checkpoint.

Reads the events that a runtime appends to a file.

A file, because a full pipe would stall training while its reader is suspended.

A leader that was asked to stop goes on to its checkpoint, even if its flow is killed meanwhile.

A Prefect worker does that 30 s after a cancel. The flow's lock is free then, so a second one names
the leader, and the next run waits for it.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from t2tflow._config.job import EVENT, Event
from t2tflow._records import lease
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import Location
from t2tflow.errors import T2TFlowError

# Leads the child's process group. Its input closes when the parent ends, even by SIGKILL. A line
# on it names a process to wait for then, and for how many seconds.
_GUARD_SCRIPT = """
trap '' HUP INT TERM
left=0
while read -r line; do pid=${line% *} left=${line#* }; done
while [ "$left" -gt 0 ] && kill -0 "$pid" && ! grep -q '^State:.Z' "/proc/$pid/status"; do
    sleep 1
    left=$((left - 1))
done
kill -s KILL 0
"""
_GUARD = ("/bin/sh", "-c", _GUARD_SCRIPT)
REAP_SECONDS = 30

Stream = IO[Any] | int | None


class GuardedGroup:
    """A process group that is killed when this process ends."""

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            _GUARD,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._guard.pid

    def spare_for(self, pid: int, seconds: int) -> None:
        """Should this process end, leave the group alone while `pid` lives, for up to `seconds`."""
        assert self._guard.stdin
        if self._guard.returncode is None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._guard.stdin.fileno(), b"%d %d\n" % (pid, seconds))

    def kill(self) -> None:
        # Until the guard is reaped, its id cannot pass to another group.
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.id, signal.SIGKILL)
            self._guard.communicate(timeout=REAP_SECONDS)


class GuardedProcess:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        stdout: Stream,
        stderr: Stream,
        pass_fds: Sequence[int] = (),
        stdin: Stream = subprocess.DEVNULL,
    ) -> None:
        self._group = GuardedGroup()
        try:
            self.child = subprocess.Popen(
                command,
                env={**os.environ, **environment},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=pass_fds,
                process_group=self._group.id,
            )
        except BaseException:
            self._group.kill()
            raise

    @property
    def pid(self) -> int | None:
        return self.child.pid

    def poll(self) -> int | None:
        return self.child.poll()

    def send_signal(self, number: int) -> None:
        self.child.send_signal(number)

    def spare_for(self, pid: int, seconds: int) -> None:
        self._group.spare_for(pid, seconds)

    def kill(self) -> None:
        """End the child and all that it started."""
        self._group.kill()
        self.child.wait(timeout=REAP_SECONDS)


class EventFile:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._read_bytes = file, 0

    def read_new(self) -> list[Event]:
        """Return the events that have been written in full since the last call."""
        # The writer inherited this very file, and moves its offset with each write. So the reader
        # keeps a position of its own, and never seeks.
        descriptor = self._file.fileno()
        unread = os.fstat(descriptor).st_size - self._read_bytes
        complete_lines, ending, _ = os.pread(descriptor, unread, self._read_bytes).rpartition(b"\n")
        self._read_bytes += len(complete_lines + ending)
        lines = (line for line in complete_lines.split(b"\n") if line.startswith(b'{"event"'))
        return [EVENT.validate_json(line) for line in lines]


SECONDS = 120
# The flow may have lived for as long before the guards began to count.
_LONGEST_SECONDS = 2 * SECONDS + 10


def _lock_of(directory: RunDir) -> Location:
    return directory.records / "saving.lock"


def announce(directory: RunDir, pid: int) -> None:
    # The checkpoint matters more than this.
    with suppress(T2TFlowError, OSError):
        lease.Holder(token="", who=f"process {pid}", pid=pid).write(_lock_of(directory))


def withdraw(directory: RunDir) -> None:
    with suppress(T2TFlowError, OSError):
        _lock_of(directory).unlink(missing_ok=True)


def await_end(directory: RunDir, say: Callable[[str], None]) -> None:
    """For a run that has just taken the directory's lock."""
    found = lease.read(_lock_of(directory))
    if not found:
        return
    deadline = time.monotonic() + min(_LONGEST_SECONDS, _LONGEST_SECONDS - found.age)

    def may_be_saving() -> bool:
        # Nobody renews this lease, so its age counts only towards the deadline.
        return time.monotonic() < deadline and replace(found, age=0).is_live

    if may_be_saving():
        say(f"Waiting for the last checkpoint of the run before this one ({found.holder.who}).")
    while may_be_saving():
        time.sleep(lease.PAUSE_SECONDS)
    withdraw(directory)
