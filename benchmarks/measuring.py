"""Measures a command's time, memory and training steps from outside, and prints tables."""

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

LOG_POLL_SECONDS = 0.02
MEMORY_POLL_SECONDS = 1.0
MAX_COMMAND_SECONDS = 3600
# The line that a trainer logs after every `log_step_count_steps` steps.
STEP_PATTERN = r"^batch \d+ of this replica"


@dataclass
class StepLog:
    """A file that gains a line matching `pattern` after every `every` steps."""

    path: Path
    pattern: str
    every: int
    max_lines: int | None = None
    """End the command after this many such lines."""
    _lines: int = 0
    _read_bytes: int = 0

    def count(self) -> int:
        """Return the number of matching lines. Only new bytes are read, to keep polling cheap."""
        with suppress(FileNotFoundError), self.path.open("rb") as log:
            log.seek(self._read_bytes)
            whole_lines, ending, _ = log.read().rpartition(b"\n")
            self._read_bytes += len(whole_lines + ending)
            self._lines += len(re.findall(self.pattern.encode(), whole_lines, re.MULTILINE))
        return self._lines


def master_log(output_dir: Path) -> Path:
    """Return the training log of a run's master."""
    return output_dir / "logs" / "train-master-0.log"


@dataclass
class Measurement:
    """The time and memory that a command took."""

    seconds: float = 0.0
    largest_gigabytes: float = 0.0
    """The peak resident size of the largest process."""
    total_gigabytes: float = 0.0
    """The peak of all processes together, with shared pages counted once."""
    steps: dict[int, float] = field(default_factory=dict)
    """The time at which each logged step was reached. The first logged step counts as 0."""

    def seconds_per_step(self, first: int, last: int) -> float:
        """Return the mean time of a step between two logged steps."""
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
    """Run a command, and return its time and peak memory.

    Args:
        command: The program and its arguments.
        output: The file for standard output. Standard error goes beside it, with the suffix `.log`.
        environment: The command's environment, if it differs from this process's.
        stdin: The file for standard input.
        steps: A log in which to time the training steps.
        status: The expected exit status.
        watched: The process whose memory counts, with its descendants'. By default, the command.
        totals: Whether to add up the memory of all processes. That walks every page, which slows
            a command that needs all cores.

    Raises:
        RuntimeError: If the command ends with another status, or runs for over an hour.
    """
    output.parent.mkdir(parents=True, exist_ok=True)
    result = Measurement()
    log = output.with_suffix(".log")
    ended = threading.Event()
    with stdin.open() as source, output.open("w") as out, log.open("w") as err:
        began = time.monotonic()
        process = subprocess.Popen(
            list(map(str, command)), env=environment, stdin=source, stdout=out, stderr=err
        )
    pid = watched or process.pid
    watcher = threading.Thread(target=_watch_memory, args=(pid, result, ended, totals))
    watcher.start()
    try:
        while process.poll() is None and time.monotonic() < began + MAX_COMMAND_SECONDS:
            time.sleep(LOG_POLL_SECONDS)
            if steps and (lines := steps.count()):
                result.steps.setdefault((lines - 1) * steps.every, time.monotonic())
                if steps.max_lines and lines >= steps.max_lines:
                    return result
        result.seconds = time.monotonic() - began
        if process.returncode != status:
            raise RuntimeError(f"{command[0]} ended with {process.returncode}. See {log}.")
        return result
    finally:
        process.kill()
        process.wait()
        ended.set()
        watcher.join()


def _watch_memory(pid: int, result: Measurement, ended: threading.Event, totals: bool) -> None:
    """Record the peak memory of a process tree in `result`, until `ended` is set."""
    while not ended.wait(MEMORY_POLL_SECONDS):
        total = 0.0
        with suppress(psutil.Error):
            root = psutil.Process(pid)
            for member in (root, *root.children(recursive=True)):
                peak = _gigabytes(member.pid, "status", "VmHWM")
                result.largest_gigabytes = max(result.largest_gigabytes, peak)
                if totals:
                    total += _gigabytes(member.pid, "smaps_rollup", "Pss")
        result.total_gigabytes = max(result.total_gigabytes, total)


def _gigabytes(pid: int, file: str, name: str) -> float:
    """Return a size from a file in /proc, or 0 if the process has just ended."""
    with suppress(OSError):
        if line := re.search(rf"(?m)^{name}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text()):
            return int(line[1]) * 1024 / 1e9
    return 0.0


def table_row(*cells: object) -> str:
    """Return a row of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table at once, since the next one may take minutes."""
    print(table_row(*cells), flush=True)


def print_header(*titles: str) -> None:
    """Print the two lines that start a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))
