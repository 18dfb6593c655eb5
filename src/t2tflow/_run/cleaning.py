"""Finds and removes reclaimable files, for `t2tflow clean`.

There are three kinds, and anything that is in use is left alone:

- checkpoints that t2tflow wrote for a run, and that nothing refers to any more;
- shards, parents and uploads that t2tflow put in a data directory, and that no known run needs;
- this machine's cached copies of files in buckets.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records import lock
from t2tflow._records.checkpoints import (
    CheckpointFiles,
    list_checkpoints,
    remove_checkpoints,
    write_checkpoint_state,
)
from t2tflow._records.data_dir import TOP_LEVEL, DataDir, DatasetUse, work_unit_files
from t2tflow._records.groups import TRIALS
from t2tflow._records.parent import ParentDir
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import OwnCheckpoints, RunDir, Settings, Status, TrainDone
from t2tflow._records.search import SearchResult, real_path, search_directories
from t2tflow._records.training import CheckpointScores
from t2tflow._storage import Location, files_under, parallel_map, parse_location, relative_name
from t2tflow._storage.bucket_path import STORES
from t2tflow._storage.digests import fingerprints_match, size_and_change_token
from t2tflow._storage.removal import is_strictly_inside, remove_files
from t2tflow._storage.scratch import cache_directory, exclusive_cache_lock, is_managed_cache
from t2tflow.errors import InputError, T2TFlowError

ReclaimableKind = Literal["checkpoints", "shards", "parents", "uploads", "cache"]

# Matches the folders of work units and of parents, whose names are 16 digits of a digest.
_DIGEST_FOLDER_GLOB = "[0-9a-f]" * 16


class ReclaimableFiles(BaseModel):
    """A set of files that can be deleted, which is one row in the output of `t2tflow clean`."""

    kind: ReclaimableKind
    path: str
    """The directory that holds the files."""
    what: str
    """A description of the files for the user."""
    bytes: int
    files: list[Location] = Field(exclude=True)


class CleaningResult(BaseModel):
    """What `t2tflow clean` found, and where it could not clean."""

    removed: bool
    """Whether the files were deleted, and not only listed."""
    forget_missing: bool = Field(exclude=True)
    """Whether a run that is missing from its recorded path is treated as deleted."""
    bytes: int = 0
    items: list[ReclaimableFiles] = []
    left_alone: list[str] = []
    """A message for each directory or dataset that was skipped on purpose."""
    failed: list[str] = []
    """A message for each directory where an error occurred."""

    @contextmanager
    def collecting_errors(self, path: Location) -> Iterator[None]:
        """Catch an error in the block, and list `path` as left alone or as failed."""
        try:
            with translate_os_errors():
                yield
        except lock.LockHeldError as holder:
            self.left_alone.append(f"{path} is left alone: {holder} is using it.")
        except _SkipDirectoryError as reason:
            self.left_alone.append(f"{path} is left alone: {reason}.")
        except T2TFlowError as error:
            self.failed.append(f"{path} could not be cleaned. {error}")


class _SkipDirectoryError(Exception):
    """A directory must not be cleaned. The message is the reason, as part of a sentence."""


@dataclass
class _RequiredData:
    """The parts of a data directory that the known runs need."""

    datasets: set[str] = field(default_factory=set)
    """Dataset ids, and the training data's digest for each run whose dataset id is not there."""
    parents: set[str] = field(default_factory=set)
    """The keys of the parents that runs started from."""
    all_parents: bool = False
    """Whether every parent must stay, because a run is missing and its parent is unknown."""
    top_level_shards: bool = False
    """Whether runs of plain T2T were found, which read the shards at the top of the directory."""


def clean(
    roots: Sequence[Location], *, remove: bool, keep: int, forget_missing: bool
) -> CleaningResult:
    """Find the reclaimable files under `roots` and in this machine's cache.

    Args:
        roots: The directories to search for runs and data directories.
        remove: Whether to delete the files. Otherwise they are only listed.
        keep: How many of each run's latest checkpoints to keep, at least.
        forget_missing: Whether to treat a run that is missing from its recorded path as deleted.
    """
    found = search_directories(roots)
    result = CleaningResult(removed=remove, forget_missing=forget_missing)
    live_runs = [run for run in (*found.groups, *found.runs) if run.is_in_use()]
    parents = _parent_checkpoints(found.runs)

    for run in found.runs:
        with result.collecting_errors(run.path):
            _check_not_in_live_run(run, live_runs)
            _check_inside_roots(run.path, roots)
            items = find_old_checkpoints(run, parents, keep)
            if items and remove:
                with run.locked():
                    items = find_old_checkpoints(run, parents, keep)
                    remove_old_checkpoints(run, items)
            result.items += items

    for data in map(DataDir, found.data_dirs):
        with result.collecting_errors(data.path):
            _check_inside_roots(data.path, roots)
            items = find_unused_data(data, _find_required_data(data, found, result))
            if items and remove:
                with lock.hold(data.lock, wait=0):
                    items = remove_unused_data(data, _find_required_data(data, found, result))
            result.items += items

    with result.collecting_errors(cache_directory()):
        if (cached := clean_cache(delete=remove)) is None:
            raise _SkipDirectoryError("a run or a server on this machine is using it")
        result.items += cached

    result.bytes = sum(item.bytes for item in result.items)
    return result


def _parent_checkpoints(runs: list[RunDir]) -> set[Location]:
    """Return the resolved prefixes of the checkpoints that `runs` started from."""
    parents = set[Location]()
    for run in runs:
        with suppress(T2TFlowError, OSError):
            if (settings := run.read(Settings)) and (parent := settings.recipe.parent):
                parents.add(real_path(parent.checkpoint))
    return parents


def _check_not_in_live_run(run: RunDir, live_runs: list[RunDir]) -> None:
    """Raise `_SkipDirectoryError` if `run`, or a group that contains it, is still running."""
    for live_run in live_runs:
        if relative_name(run.path, live_run.path) is not None:
            raise _SkipDirectoryError(f"the run in {live_run.path} is live")


def _check_inside_roots(path: Location, roots: Sequence[Location]) -> None:
    """Raise `_SkipDirectoryError` if `path` is a link that leads out of all of `roots`."""
    if all(relative_name(real_path(path), real_path(root)) is None for root in roots):
        raise _SkipDirectoryError(f"it is a link to {real_path(path)}, which was not named")


def _reclaimable_items(
    kind: ReclaimableKind, path: Location, description: str, files: list[Location]
) -> list[ReclaimableFiles]:
    """Return a list with one item for `files` and their size, or an empty list without files."""
    if not files:
        return []
    total_size = sum(size for size, _ in parallel_map(size_and_change_token, files))
    return [
        ReclaimableFiles(kind=kind, path=str(path), what=description, bytes=total_size, files=files)
    ]


def clean_cache(*, delete: bool) -> list[ReclaimableFiles] | None:
    """Return the cached downloads, and delete them if asked. Return None while they are in use."""
    cache = cache_directory()
    items: list[ReclaimableFiles] = []
    for folder in filter(is_managed_cache, (cache / scheme for scheme in STORES)):
        for bucket in filter(lambda entry: entry.is_dir(), folder.iterdir()):
            files = [file for file in files_under(bucket) if is_strictly_inside(file, cache)]
            description = "downloads, which are fetched again"
            items += _reclaimable_items("cache", bucket, description, files)
    if not items:
        return []

    with exclusive_cache_lock() as is_unused:
        if delete and is_unused:
            remove_files(cache, [file for item in items for file in item.files])
    return items if is_unused else None


def find_old_checkpoints(
    run: RunDir, parents: Container[Location], keep: int
) -> list[ReclaimableFiles]:
    """Return the checkpoints and averaged checkpoints of `run` that can be deleted.

    These stay: the last `keep` checkpoints, the best one, the one that the run's result names, any
    that t2tflow did not write, and `parents`, the checkpoints that other runs started from.
    """
    settings, checkpoints = run.read(Settings), list_checkpoints(run.path)
    if not (settings and checkpoints):
        return []
    recipe, done, status = settings.recipe, run.read(TrainDone), run.read(Status)

    # If the latest checkpoint is not known to be intact, training may have to fall back by one.
    is_intact = (
        done and done.step == checkpoints[-1].step and fingerprints_match(run.path, done.files)
    )
    num_averaged = recipe.average_last if recipe.export_checkpoint == "average" else 0
    num_kept = max(keep, 1 if is_intact else 2, num_averaged)

    steps = {checkpoint.step for checkpoint in checkpoints}
    scores = run.read(CheckpointScores) or CheckpointScores()
    best_step = scores.best_step(recipe.best_metric, steps)
    best_validated_step = (run.read(ValidationCurve) or ValidationCurve()).best_step(steps)
    own_steps = (run.read(OwnCheckpoints) or OwnCheckpoints()).steps
    removable_steps = set(own_steps) - {best_step, best_validated_step}
    old = [c for c in checkpoints[:-num_kept] if c.step in removable_steps]

    all_averages = run.averages()
    old_averages = []
    if status and status.result.checkpoint:
        # Only names are compared, since the output directory may have been moved.
        chosen = parse_location(status.result.checkpoint)
        old = [checkpoint for checkpoint in old if checkpoint.prefix.name != chosen.name]
        old_averages = [a for a in all_averages if a.directory.name != chosen.parent.name]

    def can_delete(checkpoint: CheckpointFiles) -> bool:
        """Return True if the checkpoint is not behind a link, and is no other run's parent."""
        is_inside = all(is_strictly_inside(file, run.path) for file in checkpoint.files())
        return is_inside and real_path(checkpoint.prefix) not in parents

    old = list(filter(can_delete, old))
    old_averages = list(filter(can_delete, old_averages))
    step_range = " to ".join(dict.fromkeys(f"{c.step:,}" for c in old[:1] + old[-1:]))
    description = f"{len(old):,} of {len(checkpoints):,} checkpoints, at step {step_range}"
    return [
        *_reclaimable_items("checkpoints", run.path, description, _checkpoint_files(old)),
        *_reclaimable_items(
            "checkpoints",
            run.path / "averaged",
            "earlier averages",
            _checkpoint_files(old_averages),
        ),
    ]


def _checkpoint_files(checkpoints: list[CheckpointFiles]) -> list[Location]:
    """Return all files of `checkpoints` as one list."""
    return [file for checkpoint in checkpoints for file in checkpoint.files()]


def remove_old_checkpoints(run: RunDir, items: list[ReclaimableFiles]) -> None:
    """Delete the `items` that `find_old_checkpoints` returned. The run's lock must be held."""
    files = {file for item in items for file in item.files}
    checkpoints = list_checkpoints(run.path)
    kept = [checkpoint for checkpoint in checkpoints if checkpoint.index not in files]
    write_checkpoint_state(run.path, kept)
    remove_checkpoints(run.path, [c for c in (*checkpoints, *run.averages()) if c.index in files])

    written_by_us = run.read(OwnCheckpoints) or OwnCheckpoints()
    run.write(OwnCheckpoints(steps=[c.step for c in kept if c.step in written_by_us.steps]))


def find_unused_data(data: DataDir, required: _RequiredData) -> list[ReclaimableFiles]:
    """Return the shards, work units, parents and uploads in `data` that can be deleted."""
    items = []
    files_by_id = data.files_to_remove(_unused_dataset_ids(data, required))
    for record in data.records():
        sources = record.statistics.sources
        source_name = next(iter(sources.files | sources.inventories), "").rpartition("/")[2]
        name = f"{record.problem} from {source_name}" if source_name else record.problem
        description = f"{name} of {record.made:%F %R} UTC, unused"
        shards = files_by_id.get(record.id, [])
        items += _reclaimable_items("shards", data.shards_dir(record), description, shards)

    def inside_data_dir(files: list[Location]) -> list[Location]:
        """Return the files that are really in the data directory, and not behind a link."""
        return [file for file in files if is_strictly_inside(file, data.path)]

    work_units = inside_data_dir(
        [
            file
            for folder in data.work_units.glob(_DIGEST_FOLDER_GLOB)
            for file in work_unit_files(folder)
        ]
    )
    description = "work units of a datagen that did not finish"
    items += _reclaimable_items("shards", data.work_units, description, work_units)

    if not required.all_parents:
        folders: list[Location] = [*data.parents.glob(_DIGEST_FOLDER_GLOB)]
        unused = (ParentDir(folder) for folder in folders if folder.name not in required.parents)
        parents = inside_data_dir([file for parent in unused for file in parent.files()])
        description = "what was read of earlier parents"
        items += _reclaimable_items("parents", data.parents, description, parents)

    uploads = inside_data_dir(data.uploaded_files())
    items += _reclaimable_items("uploads", data.uploads, "copies of your files for pods", uploads)
    return items


def remove_unused_data(data: DataDir, required: _RequiredData) -> list[ReclaimableFiles]:
    """Delete and return what `find_unused_data` finds. The data directory's lock must be held."""
    items = find_unused_data(data, required)
    data.remove_datasets(_unused_dataset_ids(data, required))
    data.remove_files([file for item in items for file in item.files])
    return items


def _unused_dataset_ids(data: DataDir, required: _RequiredData) -> list[str]:
    """Return the ids of the datasets in `data` that no known run needs."""
    return [
        record.id
        for record in data.records()
        if required.datasets.isdisjoint((record.id, record.statistics.train_digest))
        if not (required.top_level_shards and record.location == TOP_LEVEL)
    ]


def _find_required_data(
    data: DataDir, found: SearchResult, result: CleaningResult
) -> _RequiredData:
    """Return what is needed from `data` by the runs in `found`, and by the runs that it records.

    This raises `_SkipDirectoryError` if a running run uses `data`, and InputError if a directory
    that may hold a run could not be read. A dataset kept for a missing run is noted in `result`.
    """
    if found.unreadable:
        path, cause = next(iter(found.unreadable.items()))
        raise InputError(f"{path} may hold a run that uses it: {cause}.", "Name other folders.")
    uses = data.uses()
    dataset_ids = {record.id for record in data.records()}
    recorded_runs = [RunDir(use.output_dir) for use in uses]
    required = _RequiredData(top_level_shards=bool(found.plain_runs))

    for run in dict.fromkeys([*found.groups, *found.runs, *recorded_runs]):
        settings = run.read(Settings)
        has_other_data_dir = settings and real_path(settings.recipe.data_dir) != real_path(
            data.path
        )
        if run.is_in_use() and (run in recorded_runs or not has_other_data_dir):
            raise _SkipDirectoryError(f"the run in {run.path} is using it")
        if settings:
            # The data directory may have been moved, and the dataset generated with a new id.
            required.datasets.add(
                settings.dataset if settings.dataset in dataset_ids else settings.train_digest
            )
        if settings and settings.recipe.parent:
            required.parents.add(settings.recipe.parent.key)
        # The run's latest invocation may have used a dataset with other evaluation files.
        required.datasets.update(str(past.data["id"]) for past in run.history()[-1:])

    for use, run in zip(uses, recorded_runs, strict=True):
        if use.dataset not in dataset_ids or use.dataset in required.datasets:
            continue
        if _run_is_still_present(run, use):
            continue
        if run.latest_checkpoint() and not run.read(Settings):
            required.datasets.add(use.dataset)
        elif not result.forget_missing:
            required.datasets.add(use.dataset)
            required.all_parents = True
            text = (
                f"A dataset in {data.path} is left alone: a run in {run.path} used it, and may "
                "only have been moved. If that run is gone for good, give --forget-missing."
            )
            if text not in result.left_alone:
                result.left_alone.append(text)
    return required


def _run_is_still_present(directory: RunDir, use: DatasetUse) -> bool:
    """Return True if the run that recorded `use` is still in `directory`, or was moved aside there.

    Otherwise it has been moved elsewhere or deleted, even if another run has taken its place.
    """
    path = directory.path
    moved_aside: list[Location] = [*path.glob("previous/*")]
    if path.parent.name == TRIALS:
        sweep = path.parent.parent
        moved_aside += (previous / TRIALS / path.name for previous in sweep.glob("previous/*"))

    for run in map(RunDir, [path, *moved_aside]):
        settings = run.read(Settings)
        if settings and settings.dataset == use.dataset:
            return True
        if any(past.data["id"] == use.dataset for past in run.history()):
            return True
    return False
