"""Shares datagen out in pieces, whose results wait in the data directory until all are there.

Workers talk only through those files. A piece is done once its result exists, and always gives the
same one, so two workers may both do it. Each worker takes every Nth piece. The leader then
takes whatever is still missing, and so never waits for another.

What datagen does alike for a problem and for a user's own files.
"""

import marshal
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

from tensor2tensor.utils import trainer_lib

from t2tflow._config.requests import Generate
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.data_dir import piece_files
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.parent.vocabulary import fragmentation_warnings, hand_down
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow._storage.removal import remove
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import RunFailedError
from t2tflow.role import find_role

_LINE_SECONDS, _LONGEST_PAUSE, _WAIT_SECONDS = 20.0, 2.0, 24 * 3600

# From each file's name to its digest, under which it waits.
Kept = dict[str, str]


class Pieces:
    def __init__(self, request: Generate, channel: Channel) -> None:
        assert request.pieces
        self.place: Location = request.pieces
        self._workers, self._channel = request.workers, channel
        self._worker = (find_role().trainer_index or 0) if request.workers > 1 else 0
        self.leads, self._next_line = not self._worker, time.monotonic() + _LINE_SECONDS

    def show(self, activity: str) -> None:
        self._channel.heartbeat.activity = activity
        if self.leads and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self._channel.note(f"datagen: {activity}")

    def keep(self, name: str, value: Any) -> None:
        """Plain values only, which unlike a pickle run no code."""
        with scratch_directory() as scratch:
            (scratch / "value").write_bytes(marshal.dumps(value))
            copy_file(scratch / "value", self.place / name)

    def has(self, name: str) -> bool:
        return (self.place / name).is_file()

    def get(self, name: str) -> Any:
        try:
            return marshal.loads((self.place / name).read_bytes())
        except (EOFError, ValueError):
            self._give_up_on(name)

    def await_leader(self, name: str) -> Any:
        self._channel.heartbeat.activity, began = "waiting for the leader", time.monotonic()
        while not self.has(name):
            if (waited := time.monotonic() - began) > _WAIT_SECONDS:
                raise RunFailedError(f"It waited a day for {self.place / name}.", "See the logs.")
            time.sleep(min(0.05 + waited / 50, _LONGEST_PAUSE))
        return self.get(name)

    def keep_files(self, directory: Path, names: Iterable[str]) -> Kept:
        kept = {name: file_digest(directory / name) for name in names}
        for name, digest in kept.items():
            copy_file(directory / name, self.place / "files" / digest)
        return kept

    def fetch_files(self, directory: Path, kept: Kept) -> None:
        for name, digest in kept.items():
            try:
                copy_file(self.place / "files" / digest, directory / name)
            except FileNotFoundError:
                self._give_up_on(name)
            if file_digest(directory / name) != digest:
                self._give_up_on(name)

    def _give_up_on(self, name: str) -> NoReturn:
        """A machine's crash can leave any of them cut short."""
        remove(self.place.parent, piece_files(self.place))
        raise RunFailedError(
            f"The piece {name} of an earlier attempt is damaged, so all were discarded.",
            "Run the command again.",
        )

    def share_out(self, kind: str, count: int, work: Callable[[int], Any], doing: str) -> None:
        """For the leader, every piece's result is there afterwards."""
        first, began = self._done(kind), time.monotonic()
        others = [n for n in reversed(range(count)) if n % self._workers] if self.leads else []
        for number in (*range(self._worker, count, self._workers), *others):
            if not self.has(f"{kind}/{number}"):
                text = f"{doing}: {(done := self._done(kind)):,} of {count:,} pieces"
                if done > first:
                    left = (time.monotonic() - began) * (count - done) / (done - first)
                    text += f", {timedelta(seconds=round(left))} left"
                self.show(text)
                self.keep(f"{kind}/{number}", work(number))

    def results(self, kind: str, count: int) -> Iterator[Any]:
        return (self.get(f"{kind}/{number}") for number in range(count))

    def _done(self, kind: str) -> int:
        return sum(file.name.isdecimal() for file in (self.place / kind).glob("*"))


# Not the run's seed: runs share data, and a problem that draws its examples must repeat them.
_DATA_SEED = 429459


def seed_data(offset: int = 0) -> None:
    trainer_lib.set_random_seed(_DATA_SEED + offset)


def take_parents_vocabulary(problem: Any, directory: Path, request: Generate) -> None:
    if request.parent_dir:
        hand_down(ParentDir(request.parent_dir), problem, directory)


def with_fragmentation(
    found: DatasetStatistics, problem: Any, directory: Path, request: Generate
) -> DatasetStatistics:
    if request.parent_dir:
        parent = ParentDir(request.parent_dir)
        found.profile.warnings += fragmentation_warnings(parent, problem, directory)
    return found
