"""Times a command from outside, and watches its memory and its log."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

_LOG_SECONDS = 0.02
_MEMORY_SECONDS = 1.0
_LONGEST_SECONDS = 3600


@dataclass
class StepLog:
    """A file that gains a line matching `pattern` after every `every` steps."""

    path: Path
    pattern: str
    every: int
    enough: int | None = None
    """End the command after this many such lines."""
    _lines: int = 0
    _read_bytes: int = 0

    def count(self) -> int:
        """Only what is new is read, so a talkative log costs its writer nothing."""
        with suppress(FileNotFoundError), self.path.open("rb") as log:
            log.seek(self._read_bytes)
            whole_lines, ending, _ = log.read().rpartition(b"\n")
            self._read_bytes += len(whole_lines + ending)
            self._lines += len(re.findall(self.pattern.encode(), whole_lines, re.MULTILINE))
        return self._lines


@dataclass
class Measurement:
    seconds: float = 0.0
    largest_gigabytes: float = 0.0
    """The peak resident size of the largest process."""
    total_gigabytes: float = 0.0
    """The peak of all processes together, with shared pages counted once."""
    steps: dict[int, float] = field(default_factory=dict)
    """When each logged number of steps after the first one was reached."""

    def seconds_per_step(self, first: int, last: int) -> float:
        return (self.steps[last] - self.steps[first]) / (last - first)


def measure(
    command: Sequence[object],
    output: Path,
    *,
    environment: Mapping[str, str] | None = None,
    stdin: Path = Path(os.devnull),
    steps: StepLog | None = None,
    status: int = 0,
    watched: int | None = None,
    totals: bool = True,
) -> Measurement:
    """Standard output goes to `output`, and standard error beside it, to `.log`.

    The memory is that of the command and its descendants, or of the process `watched` and its own.
    Adding it up for `totals` walks every page, which slows a command that needs all cores.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    found, log, ended = Measurement(), output.with_suffix(".log"), threading.Event()
    with stdin.open() as source, output.open("w") as out, log.open("w") as err:
        began = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdin=source, stdout=out, stderr=err
        )
    watching = watched or process.pid, found, ended, totals
    watcher = threading.Thread(target=_watch_memory, args=watching)
    watcher.start()
    try:
        while process.poll() is None and time.monotonic() < began + _LONGEST_SECONDS:
            time.sleep(_LOG_SECONDS)
            if steps and (lines := steps.count()):
                found.steps.setdefault((lines - 1) * steps.every, time.monotonic())
                if steps.enough and lines >= steps.enough:
                    return found
        found.seconds = time.monotonic() - began
        if process.returncode != status:
            raise RuntimeError(f"{command[0]} ended with {process.returncode}. See {log}.")
        return found
    finally:
        process.kill()
        process.wait()
        ended.set()
        watcher.join()


def _watch_memory(pid: int, found: Measurement, ended: threading.Event, totals: bool) -> None:
    while not ended.wait(_MEMORY_SECONDS):
        total = 0.0
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            for member in (root, *root.children(recursive=True)):
                peak = _gigabytes(member.pid, "status", "VmHWM")
                found.largest_gigabytes = max(found.largest_gigabytes, peak)
                total += _gigabytes(member.pid, "smaps_rollup", "Pss") if totals else 0
        found.total_gigabytes = max(found.total_gigabytes, total)


def _gigabytes(pid: int, file: str, name: str) -> float:
    """0 for a process that has just ended."""
    with suppress(OSError):
        if line := re.search(rf"(?m)^{name}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text()):
            return int(line[1]) * 1024 / 1e9
    return 0.0
