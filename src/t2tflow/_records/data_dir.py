"""A data directory: the data sets in it, and how a new one is published.

The first data set of a problem lies at the top, where T2T's own tools look. Later ones get a
directory under `versions`, so nothing that a checkpoint depends on is ever overwritten.
"""

import glob
import re
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import Field

from t2tflow._config.pretrained import STORED_WEIGHTS
from t2tflow._config.recipe import Description
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.parent import ParentFound
from t2tflow._records.record import Record
from t2tflow._storage import BucketPath, Location, files_under, in_parallel, name_under
from t2tflow._storage.digests import (
    Stamps,
    all_match,
    file_digest,
    size_and_change,
    stamp_files,
    value_digest,
)
from t2tflow._storage.files import publish
from t2tflow._storage.removal import lies_inside, remove, remove_scratch
from t2tflow.errors import T2TFlowError

TOP = "."
_OURS = ("t2tflow", "versions")
ANY_SHARD = "*-?????-of-?????"
_ID = "[0-9a-f]" * 12
# The names that a datagen's workers give their results, and those of files on their way there.
_PIECE = re.compile(
    r"plan|vocabulary|prepared|files/[0-9a-f]{64}|(words|tallies|tasks-[0-9a-f]{16})/\d+"
    r"|(.*/)?\.[0-9a-f]{32}\.partial"
)
# It is written last. The folder's name is a digest of the other files in it.
UPLOAD_MARKER = ".whole"


class DatasetRecord(Record):
    file_name = "t2tflow/datasets/*.json"
    format_version: int = 3
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    made: datetime = Field(default_factory=lambda: datetime.now(UTC))
    problem: str
    definition: str | None
    """A digest of the options and code that made it. None for shards that plain T2T wrote."""
    location: str = TOP
    files: Stamps
    survey: DatasetStatistics
    whole: bool = True
    """False while its files are being moved into place."""
    is_outdated: bool = False
    """True if datagen has to run again, though the sources are unchanged."""
    lists_its_uses: bool = True
    """Whether every run that has taken it has left a `DatasetUse`."""

    @property
    def statistics(self) -> DatasetStatistics:
        return self.survey


class DatasetUse(Record):
    """A run has taken a data set. `clean` learns from it of the runs that it was not given."""

    file_name = "t2tflow/uses/*.json"
    output_dir: Location
    dataset: str


@dataclass(frozen=True)
class DataDir:
    path: Location
    user: str = ""
    """Names the run, if its job may still be writing after the lock has passed to another."""

    @property
    def lock(self) -> Location:
        return self.path / "t2tflow" / "data.lock"

    @property
    def staging(self) -> Location:
        return self.path / "t2tflow" / f"new-data{self.user}"

    @property
    def pieces(self) -> Location:
        """Holds a folder for each data set that was begun, until that is finished."""
        return self.path / "t2tflow" / "pieces"

    @property
    def uploads(self) -> Location:
        """Copies of the user's files, for pods that cannot reach them."""
        return self.path / "t2tflow" / "carried"

    @property
    def parents(self) -> Location:
        """Holds a folder for each model that a run has been fine-tuned from."""
        return self.path / "t2tflow" / "parents"

    def parent(self, key: str) -> Location:
        return self.parents / key

    def shards_of(self, dataset: DatasetRecord) -> Location:
        return self.path / dataset.location

    def datasets(self, problem: str) -> list[DatasetRecord]:
        """The complete data sets of `problem` whose files are as they were made, newest first."""
        return [
            dataset
            for dataset in self.records()
            if dataset.whole and dataset.problem == problem and self._is_intact(dataset)
        ]

    def use_path(self, dataset: str, output_dir: Location) -> Location:
        return self.path / "t2tflow" / "uses" / f"{dataset}-{value_digest(output_dir)[:12]}.json"

    def note_use(self, dataset: DatasetRecord, output_dir: Location) -> bool:
        """Record that a run uses a data set, and return True if that was not recorded before."""
        file = self.use_path(dataset.id, output_dir)
        # Training needs no more than to read the directory.
        with suppress(OSError, T2TFlowError):
            if output_dir != self.path and not file.is_file():
                DatasetUse(output_dir=output_dir, dataset=dataset.id).write(file)
                return True
        return False

    def forget_uses(self, uses: Iterable[DatasetUse]) -> None:
        remove(self.path, [self.use_path(use.dataset, use.output_dir) for use in uses])

    def uses(self) -> list[DatasetUse]:
        files: list[Location] = list(self.path.glob(f"t2tflow/uses/{_ID}-{_ID}.json"))
        return list(filter(None, in_parallel(DatasetUse.read, files)))

    def foreign_shards(self, description: Description) -> list[Location]:
        """The problem's shards at the top, unless t2tflow generated them for it."""
        shards: list[Location] = [
            path
            for pattern in description.shard_patterns.values()
            for path in self.path.glob(pattern)
        ]
        generated = self._generated_at_top(description.base_problem)
        return [] if any(path.name in generated for path in shards) else sorted(shards, key=str)

    def adopt(self, description: Description, statistics: DatasetStatistics) -> DatasetRecord:
        files = stamp_files(self.path, self.foreign_shards(description))
        dataset = DatasetRecord(
            problem=description.base_problem, definition=None, files=files, survey=statistics
        )
        return self._save(dataset)

    def offered_entries(self, description: Description) -> list[str]:
        """What a problem may find in the data directory while it generates.

        Problems may expect files of the user's there. The problem's own shards and vocabulary are
        hidden: T2T would reuse them, stale or not. So are all shards that would have to be fetched.
        """
        hidden = self._generated_at_top(description.base_problem) | set(_OURS)
        patterns = [*description.shard_patterns.values(), "*-unshuffled-*", "*.incomplete"]
        patterns += [ANY_SHARD, "tmp"] if isinstance(self.path, BucketPath) else []
        return sorted(
            entry.name
            for entry in self.path.iterdir()
            if entry.name not in hidden and not any(map(entry.match, patterns))
        )

    def files_of(
        self, dataset: DatasetRecord, description: Description, *, training: bool
    ) -> list[str]:
        """Patterns for the entries that a stage reads."""
        patterns = dict(description.shard_patterns)
        names = {Path(name).parts[0] for name in dataset.files | dataset.statistics.vocabulary}
        others = {name for name in names if not any(map(Path(name).match, patterns.values()))}
        others -= set() if training else {STORED_WEIGHTS}
        if not training and dataset.statistics.examples["eval"]:
            del patterns["train"]
        return sorted({*patterns.values(), *map(glob.escape, others)})

    def publish_staging(
        self, problem: str, definition: str, statistics: DatasetStatistics
    ) -> DatasetRecord:
        """Turn the staging directory into a data set, or into another name for an equal one."""
        for known in self.datasets(problem):
            # That of a child lacks the pretrained encoder's weights.
            is_whole = STORED_WEIGHTS in known.files or not (self.staging / STORED_WEIGHTS).exists()
            if is_whole and _content(known.statistics) == _content(statistics):
                remove_scratch(self.staging)
                twin = DatasetRecord(
                    problem=problem,
                    definition=definition,
                    location=known.location,
                    files=known.files,
                    survey=statistics,
                )
                return self._save(twin)

        entries = [entry for entry in self.staging.iterdir() if not entry.is_symlink()]
        files = [file for file in files_under(self.staging) if not file.is_symlink()]
        dataset = DatasetRecord(
            problem=problem,
            definition=definition,
            files=stamp_files(self.staging, files),
            survey=statistics,
        )
        if self._top_is_taken(entries):
            dataset.location = f"versions/{problem}-{dataset.id}"
            publish(self.staging, self.shards_of(dataset))
        else:
            # Several renames are not one step, so a record first claims the names as unfinished.
            self._save(dataset.model_copy(update={"whole": False}))
            in_parallel(lambda entry: publish(entry, self.path / entry.name), entries)
            remove_scratch(self.staging)
        # A rename changes a file's change time, which the stamps rely on to stay quick.
        paths = [self.shards_of(dataset) / name for name in dataset.files]
        for stamp, now in zip(
            dataset.files.values(), in_parallel(size_and_change, paths), strict=True
        ):
            stamp.changed_ns = now[1]
        return self._save(dataset)

    def _top_is_taken(self, entries: list[Location]) -> bool:
        """Whether a name is in use, or shards of another count would match the same pattern."""
        stems = {entry.name.partition("-00000-of-")[0] for entry in entries}
        return any(path.name.startswith(stem) for path in self.path.iterdir() for stem in stems)

    def remove_unfinished(self) -> None:
        """Take back what a run had half published when it died. The lock must be held."""
        for dataset in self.records():
            if not dataset.whole:
                files = dataset.files.items()
                placed = [self.path / n for n, stamp in files if stamp.matches(self.path / n)]
                remove(self.path, placed)
                remove(self.path, [self.record_path(dataset)])

    def files_to_remove(self, unused: Collection[str]) -> dict[str, list[Location]]:
        """Map each of the `unused` data sets' ids to the files that can go with it.

        Those are the files that are as t2tflow generated them, and that no other data set needs.
        """
        records = [record for record in self.records() if record.whole]
        doomed = [record for record in records if record.id in unused and record.definition]
        # Records of equal data share their files, and problems may share a vocabulary.
        taken = {
            self.shards_of(record) / name
            for record in records
            if record not in doomed
            for name in record.files | record.statistics.vocabulary
        }
        found = {}
        for record in doomed:
            found[record.id] = [file for file in self._generated(record) if file not in taken]
            taken.update(found[record.id])
        return found

    def _generated(self, dataset: DatasetRecord) -> list[Location]:
        """At the top, other problems and T2T's own tools may read a vocabulary, so that stays."""
        place = self.shards_of(dataset)
        return [
            place / name
            for name, stamp in dataset.files.items()
            if dataset.location != TOP or Path(name).match(ANY_SHARD) or name == STORED_WEIGHTS
            if lies_inside(place / name, self.path) and stamp.matches(place / name)
        ]

    def remove_datasets(self, unused: Collection[str]) -> list[Location]:
        """Delete the data sets with these ids, and return their files. The lock must be held."""
        by_id = self.files_to_remove(unused)
        files = [file for files in by_id.values() for file in files]
        remove(self.path, files)
        # A record of the top directory still says which of the files there were generated.
        emptied = [r for r in self.records() if r.location != TOP and by_id.get(r.id)]
        places = {record.location for record in emptied}
        records = [r for r in self.records() if r.id in by_id and r.location in places]
        remove(self.path, map(self.record_path, records))
        return files

    def remove_files(self, files: list[Location]) -> None:
        """Delete files, beginning with those that mark a parent or an upload as complete."""
        markers = (UPLOAD_MARKER, ParentFound.file_name)
        remove(self.path, [file for file in files if file.name in markers])
        remove(self.path, [file for file in files if file.name not in markers])

    def uploaded_files(self) -> list[Location]:
        """Return the files of each upload that is still as it was made."""
        found: list[Location] = []
        for marker in self.uploads.glob(f"*/{UPLOAD_MARKER}"):
            folder = marker.parent
            files = [file for file in files_under(folder) if file != marker]
            digests = {name_under(file, folder): file_digest(file) for file in files}
            if value_digest(digests)[:16] == folder.name and lies_inside(marker, self.path):
                found += [marker, *files]
        return found

    def _generated_at_top(self, problem: str) -> set[str]:
        """The names of each generated data set of which any file is still in place."""
        return {
            Path(name).parts[0]
            for dataset in self.records()
            if dataset.definition and dataset.problem == problem and dataset.location == TOP
            if any(stamp.matches(self.path / file) for file, stamp in dataset.files.items())
            for name in dataset.files
        }

    def _is_intact(self, dataset: DatasetRecord) -> bool:
        return all_match(self.shards_of(dataset), dataset.statistics.vocabulary | dataset.files)

    def records(self) -> list[DatasetRecord]:
        records = map(DatasetRecord.read, self.path.glob(f"t2tflow/datasets/*-{_ID}.json"))
        return sorted(filter(None, records), key=lambda dataset: dataset.made, reverse=True)

    def record_path(self, dataset: DatasetRecord) -> Location:
        return self.path / "t2tflow" / "datasets" / f"{dataset.problem}-{dataset.id}.json"

    def _save(self, dataset: DatasetRecord) -> DatasetRecord:
        dataset.write(self.record_path(dataset))
        return dataset


def piece_files(place: Location) -> list[Location]:
    """Return the files that the workers of one datagen have kept in `place`."""
    return [file for file in files_under(place) if _PIECE.fullmatch(str(name_under(file, place)))]


def _content(statistics: DatasetStatistics) -> tuple[str, str]:
    return statistics.train_digest, statistics.eval_digest
