"""Child processes that never outlive their parent, except to save a last checkpoint.

A leader that was asked to stop finishes its checkpoint even if its flow is killed meanwhile, as a
Prefect worker does 30 s after a cancel. The flow's lock is free by then, so a second lock,
`saving.lock`, names the leader, and the next run waits for it.

`EventFile` reads the events that such a child writes.
"""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

from t2tflow._config.job import EVENT_ADAPTER, Event
from t2tflow._records import lease
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import Location
from t2tflow.errors import T2TFlowError

# The guard leads the child's process group, and kills the group when its standard input closes.
# That happens when the parent ends, even by SIGKILL. A line "PID SECONDS" on the input makes the
# guard wait for that process first, for at most that long.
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
_GUARD_COMMAND = ("/bin/sh", "-c", _GUARD_SCRIPT)
# How long to wait for a killed process to exit.
REAP_SECONDS = 30
# How long a leader may keep saving its last checkpoint after its flow was killed.
LAST_CHECKPOINT_SECONDS = 120
# Twice that, because the flow may have waited as long before the guards started counting.
_MAX_WAIT_SECONDS = 2 * LAST_CHECKPOINT_SECONDS + 10

Stream = IO[Any] | int | None


class GuardedGroup:
    """A process group that is killed when this process ends."""

    def __init__(self) -> None:
        self._guard = subprocess.Popen(
            _GUARD_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.id = self._guard.pid

    def defer_kill(self, pid: int, seconds: int) -> None:
        """If this process ends, have the guard wait up to `seconds` for `pid` before it kills."""
        assert self._guard.stdin
        if self._guard.returncode is None:
            with suppress(BrokenPipeError):
                os.write(self._guard.stdin.fileno(), b"%d %d\n" % (pid, seconds))

    def kill(self) -> None:
        """Kill every process in the group, and wait for the guard to exit."""
        # Until the guard is reaped, its id cannot pass to another group.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.id, signal.SIGKILL)
            self._guard.communicate(timeout=REAP_SECONDS)


class GuardedProcess:
    """A subprocess that is killed, with all its descendants, when this process ends.

    `environment` is added to this process's own.
    """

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
        """Return the child's exit status, or None while it is running."""
        return self.child.poll()

    def send_signal(self, number: int) -> None:
        self.child.send_signal(number)

    def defer_kill(self, pid: int, seconds: int) -> None:
        """If this process ends, let the child live while `pid` does, for up to `seconds`."""
        self._group.defer_kill(pid, seconds)

    def kill(self) -> None:
        """Kill the child and all processes that it started."""
        self._group.kill()
        self.child.wait(timeout=REAP_SECONDS)


class EventFile:
    """Reads the JSON events that a runtime process appends to a file.

    Events go to a file, because a full pipe would stall training while its reader is suspended.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read_bytes = 0

    def read_new(self) -> list[Event]:
        """Return the events that have been written in full since the last call."""
        # The writer inherited this very file, and moves its offset with each write. So the reader
        # keeps a position of its own, and never seeks.
        descriptor = self._file.fileno()
        unread_events = os.fstat(descriptor).st_size - self._read_bytes
        complete_lines, newline, _ = os.pread(
            descriptor, unread_events, self._read_bytes
        ).rpartition(b"\n")
        self._read_bytes += len(complete_lines + newline)
        lines = (line for line in complete_lines.split(b"\n") if line.startswith(b'{"event"'))
        return [EVENT_ADAPTER.validate_json(line) for line in lines]


def _saving_lock_path(directory: RunDir) -> Location:
    return directory.records / "saving.lock"


def write_saving_lock(directory: RunDir, pid: int) -> None:
    """Record that process `pid` is saving a last checkpoint, so that the next run waits for it."""
    # A failure to write the lock must not prevent the checkpoint.
    with suppress(T2TFlowError, OSError):
        lease.Holder(token="", who=f"process {pid}", pid=pid).write(_saving_lock_path(directory))


def remove_saving_lock(directory: RunDir) -> None:
    """Remove the lock that `write_saving_lock` wrote, ignoring any failure."""
    with suppress(T2TFlowError, OSError):
        _saving_lock_path(directory).unlink(missing_ok=True)


def wait_for_last_checkpoint(directory: RunDir, log: Callable[[str], None]) -> None:
    """Wait a limited time for the previous run's leader, if it is still saving a checkpoint.

    A run calls this just after it has taken the directory's lock.
    """
    saving_lease = lease.read(_saving_lock_path(directory))
    if not saving_lease:
        return
    deadline = time.monotonic() + min(_MAX_WAIT_SECONDS, _MAX_WAIT_SECONDS - saving_lease.age)

    def may_be_saving() -> bool:
        """Return True if the lock's holder may be alive and the deadline has not passed."""
        # Nobody renews this lease, so its age counts only towards the deadline.
        return time.monotonic() < deadline and replace(saving_lease, age=0).is_live

    if may_be_saving():
        holder = saving_lease.holder.who
        log(f"Waiting for the last checkpoint of the run before this one ({holder}).")
    while may_be_saving():
        time.sleep(lease.POLL_SECONDS)
    remove_saving_lock(directory)
