"""Splits a job into work units that several workers can share and a later attempt can reuse.

Workers communicate only through result files in a shared directory. A unit is done once its result
exists. It always produces the same result, so it is harmless if two workers both run it. With N
workers, each takes every Nth unit. The leader then runs whichever units are still missing, so it
never waits for another worker.
"""

import marshal
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

from t2tflow._config.requests import SharedWork
from t2tflow._records.data_dir import work_unit_files
from t2tflow._runtime.channel import Channel
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow._storage.removal import remove_files
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import RunFailedError
from t2tflow.role import find_role

_LOG_INTERVAL_SECONDS = 20.0
# Counting the finished units lists a directory, which is slow in a bucket.
_COUNT_INTERVAL_SECONDS = 5.0
_MAX_POLL_INTERVAL_SECONDS = 2.0
_LEADER_TIMEOUT_SECONDS = 24 * 3600

# Maps each file's name to its digest, which is the name under which the file is stored.
StoredFiles = dict[str, str]


class WorkUnits:
    """One worker's access to the values and files that all workers of a job share."""

    def __init__(self, request: SharedWork, channel: Channel, stage: str = "datagen") -> None:
        assert request.work_units_dir
        self.directory: Location = request.work_units_dir
        self._num_workers = request.workers
        self._channel = channel
        self._stage = stage
        self._worker_index = (find_role().trainer_index or 0) if request.workers > 1 else 0
        self.is_leader = self._worker_index == 0
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS

    def report_progress(self, activity: str) -> None:
        """Show `activity` in the heartbeat. The leader also logs it, at a limited rate."""
        self._channel.heartbeat.activity = activity
        if self.is_leader and time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            self._channel.note(f"{self._stage}: {activity}")

    def save(self, name: str, value: Any) -> None:
        """Store `value` under `name` for all workers to read.

        The value must consist of built-in types. It is serialized with `marshal`, which unlike
        `pickle` runs no code when it is loaded.
        """
        with scratch_directory() as scratch:
            (scratch / "value").write_bytes(marshal.dumps(value))
            copy_file(scratch / "value", self.directory / name)

    def exists(self, name: str) -> bool:
        """Return True if some worker has stored a value under `name`."""
        return (self.directory / name).is_file()

    def load(self, name: str) -> Any:
        """Return the value stored under `name`, or raise `RunFailedError` if it is damaged."""
        try:
            return marshal.loads((self.directory / name).read_bytes())
        except (EOFError, ValueError):
            self._discard_all_and_fail(name)

    def wait_for_leader(self, name: str) -> Any:
        """Wait until the leader has stored a value under `name`, and return the value.

        Raises `RunFailedError` if the value does not appear within a day.
        """
        self._channel.heartbeat.activity = "waiting for the leader"
        started = time.monotonic()
        while not self.exists(name):
            waited = time.monotonic() - started
            if waited > _LEADER_TIMEOUT_SECONDS:
                raise RunFailedError(
                    f"The leader did not write {self.directory / name} within a day.",
                    "See the logs.",
                )
            time.sleep(min(0.05 + waited / 50, _MAX_POLL_INTERVAL_SECONDS))
        return self.load(name)

    def upload_files(self, directory: Path, names: Iterable[str]) -> StoredFiles:
        """Share the named files of a local `directory`, and return their digests by name."""
        stored = {name: file_digest(directory / name) for name in names}
        for name, digest in stored.items():
            copy_file(directory / name, self.directory / "files" / digest)
        return stored

    def download_files(self, directory: Path, stored: StoredFiles) -> None:
        """Copy shared files into a local `directory`.

        Raises `RunFailedError` if a file is missing or does not match its digest.
        """
        for name, digest in stored.items():
            try:
                copy_file(self.directory / "files" / digest, directory / name)
            except FileNotFoundError:
                self._discard_all_and_fail(name)
            if file_digest(directory / name) != digest:
                self._discard_all_and_fail(name)

    def run_units(
        self,
        kind: str,
        count: int,
        run_unit: Callable[[int], Any],
        activity: str,
        max_seconds: float | None = None,
    ) -> None:
        """Run this worker's share of `count` units, and store each result as `kind/NUMBER`.

        Units that already have a result are skipped. When the leader returns from this call, every
        unit has a result. `activity` describes the work in progress messages. After `max_seconds`,
        no further unit is begun, and some may then lack a result.
        """
        done = done_at_start = self._count_done(kind)
        started = counted_at = time.monotonic()
        numbers = list(range(self._worker_index, count, self._num_workers))
        if self.is_leader:
            numbers += [n for n in reversed(range(count)) if n % self._num_workers != 0]

        for number in numbers:
            if self.exists(f"{kind}/{number}"):
                continue
            if time.monotonic() - counted_at > _COUNT_INTERVAL_SECONDS:
                done, counted_at = self._count_done(kind), time.monotonic()
            progress = f"{activity}: {done:,} of {count:,} work units"
            if done > done_at_start:
                seconds_left = (counted_at - started) * (count - done) / (done - done_at_start)
                progress += f", {timedelta(seconds=round(seconds_left))} left"
            self.report_progress(progress)
            self.save(f"{kind}/{number}", run_unit(number))
            self._channel.heartbeat.batches += 1
            if max_seconds and time.monotonic() - started > max_seconds:
                break

    def results(self, kind: str, count: int) -> Iterator[Any]:
        """Yield the stored results of the `count` units of one kind, in order."""
        return (self.load(f"{kind}/{number}") for number in range(count))

    def _count_done(self, kind: str) -> int:
        """Return how many units of one kind have a stored result."""
        return sum(file.name.isdecimal() for file in (self.directory / kind).glob("*"))

    def _discard_all_and_fail(self, name: str) -> NoReturn:
        """Delete every stored result because `name` is damaged, and raise `RunFailedError`.

        All results go, because a machine's crash can leave any of them truncated.
        """
        remove_files(self.directory.parent, work_unit_files(self.directory))
        raise RunFailedError(
            f"The work unit {name} of an earlier attempt is damaged, so all were discarded.",
            "Run the command again.",
        )
