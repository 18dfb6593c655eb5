"""A data directory: the datasets in it, and how they are published and removed.

The first dataset of a problem is stored at the top level, where T2T's own tools look. Later ones
get a directory under `versions`, so nothing that a checkpoint depends on is ever overwritten.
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
from t2tflow._records.parent import ParentRecord
from t2tflow._records.record import Record
from t2tflow._storage import BucketPath, Location, files_under, parallel_map, relative_name
from t2tflow._storage.digests import (
    FileFingerprints,
    file_digest,
    fingerprint_files,
    fingerprints_match,
    size_and_change_token,
    value_digest,
)
from t2tflow._storage.files import move_into_place
from t2tflow._storage.removal import is_strictly_inside, remove_files, remove_scratch
from t2tflow.errors import T2TFlowError

# The `location` of a dataset at the top level.
TOP_LEVEL = "."
_RESERVED_NAMES = ("t2tflow", "versions")
ANY_SHARD = "*-?????-of-?????"
_ID_GLOB = "[0-9a-f]" * 12
# The names of a job's finished work units, and of those that are still being written.
_WORK_UNIT_FILE = re.compile(
    r"plan|vocabulary|prepared|files/[0-9a-f]{64}|(words|tallies|predictions|tasks-[0-9a-f]{16})/\d+"
    r"|(.*/)?\.[0-9a-f]{32}\.partial"
)
# Marks an upload as complete. The upload's folder is named by a digest of its other files.
UPLOAD_MARKER = ".whole"


class DatasetRecord(Record):
    """The record of one dataset: what it was made from, its files and its statistics."""

    file_name = "t2tflow/datasets/*.json"
    format_version: int = 3
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:12])
    made: datetime = Field(default_factory=lambda: datetime.now(UTC))
    problem: str
    definition: str | None
    """A digest of the options and code that made the dataset. None if plain T2T wrote it."""
    location: str = TOP_LEVEL
    """The directory of the shards, relative to the data directory."""
    files: FileFingerprints
    survey: DatasetStatistics
    """The dataset's statistics. Code reads them through `statistics`."""
    whole: bool = True
    """Whether the dataset is complete. It is False while the files are being moved into place."""
    is_outdated: bool = False
    """True if datagen has to run again, though the sources are unchanged."""
    lists_its_uses: bool = True
    """Whether every run that has used the dataset has written a `DatasetUse`."""

    @property
    def statistics(self) -> DatasetStatistics:
        return self.survey


class DatasetUse(Record):
    """Records that a run uses a dataset, so that `clean` knows of runs that it was not given."""

    file_name = "t2tflow/uses/*.json"
    output_dir: Location
    dataset: str


@dataclass(frozen=True)
class DataDir:
    """A directory of datasets, which several runs may share."""

    path: Location
    user: str = ""
    """A suffix that gives a run its own staging directory.

    It is set if the run's job may still be writing after the lock has passed to another run.
    """

    @property
    def lock(self) -> Location:
        """The path of the lock that guards changes to the datasets."""
        return self.path / "t2tflow" / "data.lock"

    @property
    def staging(self) -> Location:
        """The directory that datagen writes a new dataset to, before it is published."""
        return self.path / "t2tflow" / f"new-data{self.user}"

    @property
    def work_units(self) -> Location:
        """The directory with a folder of work units for each unfinished dataset."""
        return self.path / "t2tflow" / "pieces"

    @property
    def uploads(self) -> Location:
        """The directory with copies of the user's files, for pods that cannot reach them."""
        return self.path / "t2tflow" / "carried"

    @property
    def parents(self) -> Location:
        """The directory with a folder for each model that a run has been fine-tuned from."""
        return self.path / "t2tflow" / "parents"

    def parent(self, key: str) -> Location:
        """Return the folder of the parent model with this `Parent.key`."""
        return self.parents / key

    def shards_dir(self, dataset: DatasetRecord) -> Location:
        """Return the directory that holds a dataset's shards."""
        return self.path / dataset.location

    def datasets(self, problem: str) -> list[DatasetRecord]:
        """Return the complete datasets of `problem` whose files are unchanged, newest first."""
        return [
            dataset
            for dataset in self.records()
            if dataset.whole and dataset.problem == problem and self._is_intact(dataset)
        ]

    def use_path(self, dataset: str, output_dir: Location) -> Location:
        """Return the path of the `DatasetUse` for a dataset's id and a run's output directory."""
        return self.path / "t2tflow" / "uses" / f"{dataset}-{value_digest(output_dir)[:12]}.json"

    def record_use(self, dataset: DatasetRecord, output_dir: Location) -> bool:
        """Record that a run uses a dataset, and return True if that was not recorded before."""
        file = self.use_path(dataset.id, output_dir)
        # Training must also work with a read-only data directory.
        with suppress(OSError, T2TFlowError):
            if output_dir != self.path and not file.is_file():
                DatasetUse(output_dir=output_dir, dataset=dataset.id).write(file)
                return True
        return False

    def remove_uses(self, uses: Iterable[DatasetUse]) -> None:
        """Delete the records of these uses."""
        remove_files(self.path, [self.use_path(use.dataset, use.output_dir) for use in uses])

    def uses(self) -> list[DatasetUse]:
        """Return all records of runs that use a dataset in this directory."""
        files: list[Location] = list(self.path.glob(f"t2tflow/uses/{_ID_GLOB}-{_ID_GLOB}.json"))
        return list(filter(None, parallel_map(DatasetUse.read, files)))

    def foreign_shards(self, description: Description) -> list[Location]:
        """Return the problem's top-level shards, or an empty list if t2tflow generated them."""
        shards: list[Location] = [
            path
            for pattern in description.shard_patterns.values()
            for path in self.path.glob(pattern)
        ]
        generated = self._generated_top_level_names(description.base_problem)
        return [] if any(path.name in generated for path in shards) else sorted(shards, key=str)

    def adopt(self, description: Description, statistics: DatasetStatistics) -> DatasetRecord:
        """Record the top-level shards that plain T2T wrote as a dataset, and return its record."""
        files = fingerprint_files(self.path, self.foreign_shards(description))
        dataset = DatasetRecord(
            problem=description.base_problem, definition=None, files=files, survey=statistics
        )
        return self._save(dataset)

    def visible_entries(self, description: Description) -> list[str]:
        """Return the names of the entries in this directory that a problem may see in datagen.

        Problems may expect the user's files here. The problem's own shards and vocabulary are
        hidden, since T2T would reuse them even if they are stale. In a bucket all shards are
        hidden, since they would have to be downloaded.
        """
        hidden = self._generated_top_level_names(description.base_problem) | set(_RESERVED_NAMES)
        patterns = [*description.shard_patterns.values(), "*-unshuffled-*", "*.incomplete"]
        if isinstance(self.path, BucketPath):
            patterns += [ANY_SHARD, "tmp"]
        return sorted(
            entry.name
            for entry in self.path.iterdir()
            if entry.name not in hidden and not any(map(entry.match, patterns))
        )

    def file_patterns(
        self, dataset: DatasetRecord, description: Description, *, training: bool
    ) -> list[str]:
        """Return glob patterns for the dataset's files that training, or a later stage, reads."""
        patterns = dict(description.shard_patterns)
        names = {Path(name).parts[0] for name in dataset.files | dataset.statistics.vocabulary}
        others = {name for name in names if not any(map(Path(name).match, patterns.values()))}
        if not training:
            others.discard(STORED_WEIGHTS)
            if dataset.statistics.examples["eval"]:
                del patterns["train"]
        return sorted({*patterns.values(), *map(glob.escape, others)})

    def publish_staging(
        self, problem: str, definition: str, statistics: DatasetStatistics
    ) -> DatasetRecord:
        """Publish the staging directory as a dataset, and return its record.

        If a dataset with the same content exists, the new record shares that dataset's files.
        """
        if equal := self._find_equal_dataset(problem, statistics):
            remove_scratch(self.staging)
            alias = DatasetRecord(
                problem=problem,
                definition=definition,
                location=equal.location,
                files=equal.files,
                survey=statistics,
            )
            return self._save(alias)

        entries = [entry for entry in self.staging.iterdir() if not entry.is_symlink()]
        files = [file for file in files_under(self.staging) if not file.is_symlink()]
        dataset = DatasetRecord(
            problem=problem,
            definition=definition,
            files=fingerprint_files(self.staging, files),
            survey=statistics,
        )
        if self._clashes_at_top_level(entries):
            dataset.location = f"versions/{problem}-{dataset.id}"
            move_into_place(self.staging, self.shards_dir(dataset))
        else:
            # Several renames are not atomic, so a record first claims the names as unfinished.
            self._save(dataset.model_copy(update={"whole": False}))
            parallel_map(lambda entry: move_into_place(entry, self.path / entry.name), entries)
            remove_scratch(self.staging)

        # A rename updates a file's change time, which the stamps rely on to avoid rehashing.
        paths = [self.shards_dir(dataset) / name for name in dataset.files]
        current = parallel_map(size_and_change_token, paths)
        for stamp, size_and_time in zip(dataset.files.values(), current, strict=True):
            stamp.changed_ns = size_and_time[1]
        return self._save(dataset)

    def _find_equal_dataset(
        self, problem: str, statistics: DatasetStatistics
    ) -> DatasetRecord | None:
        """Return an existing dataset with the same content as the staged one, or None."""
        for dataset in self.datasets(problem):
            # A child's dataset lacks the pretrained encoder's weights.
            lacks_weights = (
                STORED_WEIGHTS not in dataset.files and (self.staging / STORED_WEIGHTS).exists()
            )
            if not lacks_weights and _content_digests(dataset.statistics) == _content_digests(
                statistics
            ):
                return dataset
        return None

    def _clashes_at_top_level(self, entries: list[Location]) -> bool:
        """Return True if `entries` would clash with files at the top level.

        They clash if a name is in use, or if shards of another count would match the same pattern.
        """
        stems = {entry.name.partition("-00000-of-")[0] for entry in entries}
        return any(path.name.startswith(stem) for path in self.path.iterdir() for stem in stems)

    def remove_unfinished(self) -> None:
        """Remove any dataset that a run had half published when it died. The lock must be held."""
        for dataset in self.records():
            if not dataset.whole:
                files = dataset.files.items()
                placed = [self.path / n for n, stamp in files if stamp.matches(self.path / n)]
                remove_files(self.path, placed)
                remove_files(self.path, [self.record_path(dataset)])

    def files_to_remove(self, unused: Collection[str]) -> dict[str, list[Location]]:
        """Map the id of each `unused` dataset to the files that can be deleted with it.

        These are the files that are unchanged since datagen, and that no other dataset needs.
        """
        records = [record for record in self.records() if record.whole]
        removable = [record for record in records if record.id in unused and record.definition]
        # Records of equal data share their files, and problems may share a vocabulary.
        claimed = {
            self.shards_dir(record) / name
            for record in records
            if record not in removable
            for name in record.files | record.statistics.vocabulary
        }
        files_by_id = {}
        for record in removable:
            files_by_id[record.id] = [
                file for file in self._removable_files(record) if file not in claimed
            ]
            claimed.update(files_by_id[record.id])
        return files_by_id

    def _removable_files(self, dataset: DatasetRecord) -> list[Location]:
        """Return the dataset's files that are unchanged since datagen and may be deleted.

        A top-level vocabulary is kept, since other problems and T2T's own tools may read it.
        """
        directory = self.shards_dir(dataset)
        return [
            directory / name
            for name, stamp in dataset.files.items()
            if dataset.location != TOP_LEVEL
            or Path(name).match(ANY_SHARD)
            or name == STORED_WEIGHTS
            if is_strictly_inside(directory / name, self.path) and stamp.matches(directory / name)
        ]

    def remove_datasets(self, unused: Collection[str]) -> list[Location]:
        """Delete the datasets with these ids, and return their files. The lock must be held."""
        by_id = self.files_to_remove(unused)
        files = [file for files in by_id.values() for file in files]
        remove_files(self.path, files)
        # A top-level dataset's record is kept, since it says which files there were generated.
        emptied = [r for r in self.records() if r.location != TOP_LEVEL and by_id.get(r.id)]
        locations = {record.location for record in emptied}
        records = [r for r in self.records() if r.id in by_id and r.location in locations]
        remove_files(self.path, map(self.record_path, records))
        return files

    def remove_files(self, files: list[Location]) -> None:
        """Delete files, beginning with those that mark a parent or an upload as complete."""
        markers = (UPLOAD_MARKER, ParentRecord.file_name)
        remove_files(self.path, [file for file in files if file.name in markers])
        remove_files(self.path, [file for file in files if file.name not in markers])

    def uploaded_files(self) -> list[Location]:
        """Return the files of every complete upload that is unchanged since it was made."""
        found: list[Location] = []
        for marker in self.uploads.glob(f"*/{UPLOAD_MARKER}"):
            folder = marker.parent
            files = [file for file in files_under(folder) if file != marker]
            digests = {relative_name(file, folder): file_digest(file) for file in files}
            if value_digest(digests)[:16] == folder.name and is_strictly_inside(marker, self.path):
                found += [marker, *files]
        return found

    def _generated_top_level_names(self, problem: str) -> set[str]:
        """Return the top-level names of the problem's generated datasets that still have a file."""
        return {
            Path(name).parts[0]
            for dataset in self.records()
            if dataset.definition and dataset.problem == problem and dataset.location == TOP_LEVEL
            if any(stamp.matches(self.path / file) for file, stamp in dataset.files.items())
            for name in dataset.files
        }

    def _is_intact(self, dataset: DatasetRecord) -> bool:
        """Return True if the dataset's shards and vocabulary still match their stamps."""
        return fingerprints_match(
            self.shards_dir(dataset), dataset.statistics.vocabulary | dataset.files
        )

    def records(self) -> list[DatasetRecord]:
        """Return the records of all datasets, complete or not, newest first."""
        records = map(DatasetRecord.read, self.path.glob(f"t2tflow/datasets/*-{_ID_GLOB}.json"))
        return sorted(filter(None, records), key=lambda dataset: dataset.made, reverse=True)

    def record_path(self, dataset: DatasetRecord) -> Location:
        """Return the path of the JSON file that stores a dataset's record."""
        return self.path / "t2tflow" / "datasets" / f"{dataset.problem}-{dataset.id}.json"

    def _save(self, dataset: DatasetRecord) -> DatasetRecord:
        """Write a dataset's record, and return it."""
        dataset.write(self.record_path(dataset))
        return dataset


def work_unit_files(directory: Location) -> list[Location]:
    """Return the work unit files that the workers of one job have written to `directory`."""
    return [
        file
        for file in files_under(directory)
        if _WORK_UNIT_FILE.fullmatch(str(relative_name(file, directory)))
    ]


def _content_digests(statistics: DatasetStatistics) -> tuple[str, str]:
    """Return the digests that identify a dataset's training and evaluation data."""
    return statistics.train_digest, statistics.eval_digest
