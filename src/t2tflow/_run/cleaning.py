"""Goes through the runs, the data directories and the cache, and leaves alone what is in use.

Some files that can go.

This machine's copies of what lies in buckets.

A run's checkpoints that t2tflow wrote, and that nothing refers to any more.

What t2tflow has put into a data directory, and no known run needs any more.
"""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records import lock
from t2tflow._records.checkpoints import (
    CheckpointFiles,
    list_checkpoints,
    remove_checkpoints,
    write_state,
)
from t2tflow._records.data_dir import TOP, DataDir, DatasetUse, piece_files
from t2tflow._records.groups import TRIALS
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import OwnCheckpoints, RunDir, Settings, Status, TrainDone
from t2tflow._records.search import Found, real, search
from t2tflow._records.training import CheckpointScores
from t2tflow._storage import Location, files_under, in_parallel, locate, name_under
from t2tflow._storage.bucket_path import STORES
from t2tflow._storage.digests import all_match, size_and_change
from t2tflow._storage.removal import lies_inside, remove
from t2tflow._storage.scratch import cache_directory, cache_to_oneself, is_ours
from t2tflow.errors import InputError, T2TFlowError

Kind = Literal["checkpoints", "shards", "parents", "uploads", "cache"]


class Waste(BaseModel):
    kind: Kind
    path: str
    what: str
    bytes: int
    files: list[Location] = Field(exclude=True)


def waste_of(kind: Kind, place: Location, what: str, files: list[Location]) -> list[Waste]:
    """Nothing without files."""
    size = sum(size for size, _ in in_parallel(size_and_change, files))
    return [Waste(kind=kind, path=str(place), what=what, bytes=size, files=files)] * bool(files)


def clean_cache(*, removes: bool) -> list[Waste] | None:
    """Return what the cache holds, and remove it if asked. Return None while a process uses it."""
    cache, found = cache_directory(), list[Waste]()
    for folder in filter(is_ours, (cache / scheme for scheme in STORES)):
        for bucket in filter(lambda entry: entry.is_dir(), folder.iterdir()):
            files = [file for file in files_under(bucket) if lies_inside(file, cache)]
            found += waste_of("cache", bucket, "downloads, which are fetched again", files)
    if not found:
        return []
    with cache_to_oneself() as is_free:
        if removes and is_free:
            remove(cache, [file for waste in found for file in waste.files])
    return found if is_free else None


def old_checkpoints(run: RunDir, parents: Container[Location], keep: int) -> list[Waste]:
    """`parents` holds the prefixes that other runs started from."""
    settings, present = run.read(Settings), list_checkpoints(run.path)
    if not (settings and present):
        return []
    recipe, done, status = settings.recipe, run.read(TrainDone), run.read(Status)
    # One that has not been shown to be whole may need the one before it to fall back on.
    is_whole = done and done.step == present[-1].step and all_match(run.path, done.files)
    averaged = recipe.average_last * (recipe.export_checkpoint == "average")
    last = max(keep, 1 if is_whole else 2, averaged)
    steps = {checkpoint.step for checkpoint in present}
    best = (run.read(CheckpointScores) or CheckpointScores()).best_step(recipe.best_metric, steps)
    ours = set((run.read(OwnCheckpoints) or OwnCheckpoints()).steps) - {best}
    old = [checkpoint for checkpoint in present[:-last] if checkpoint.step in ours]
    averages = run.averages()
    # By its name, since the directory may have been moved.
    chosen = locate(status.result.checkpoint) if status and status.result.checkpoint else None
    old = [found for found in old if not chosen or chosen.name != found.prefix.name]
    averages = [a for a in averages if chosen and a.directory.name != chosen.parent.name]

    def may_go(checkpoint: CheckpointFiles) -> bool:
        is_here = all(lies_inside(file, run.path) for file in checkpoint.files())
        return is_here and real(checkpoint.prefix) not in parents

    old, averages = list(filter(may_go, old)), list(filter(may_go, averages))
    span = " to ".join(dict.fromkeys(f"{c.step:,}" for c in old[:1] + old[-1:]))
    what = f"{len(old):,} of {len(present):,} checkpoints, at step {span}"
    return [
        *waste_of("checkpoints", run.path, what, _files(old)),
        *waste_of("checkpoints", run.path / "averaged", "earlier averages", _files(averages)),
    ]


def _files(checkpoints: list[CheckpointFiles]) -> list[Location]:
    return [file for c in checkpoints for file in c.files()]


def remove_old_checkpoints(run: RunDir, found: list[Waste]) -> None:
    """Delete what `old_checkpoints` has found. The run's lock must be held."""
    files = {file for waste in found for file in waste.files}
    present = list_checkpoints(run.path)
    kept = [checkpoint for checkpoint in present if checkpoint.index not in files]
    write_state(run.path, kept)
    remove_checkpoints(run.path, [c for c in (*present, *run.averages()) if c.index in files])
    own = run.read(OwnCheckpoints) or OwnCheckpoints()
    run.write(OwnCheckpoints(steps=[c.step for c in kept if c.step in own.steps]))


_KEY = "[0-9a-f]" * 16


@dataclass
class Needs:
    """What the known runs need of a data directory."""

    datasets: set[str] = field(default_factory=set)
    """Ids of data sets, and digests of the training data of runs that lack theirs."""
    parents: set[str] = field(default_factory=set)
    all_parents: bool = False
    """A run is missing, so its parent is unknown."""
    top: bool = False
    """Plain T2T has runs here, and reads the shards at the top."""


def _unused_ids(data: DataDir, needs: Needs) -> list[str]:
    return [
        record.id
        for record in data.records()
        if needs.datasets.isdisjoint((record.id, record.statistics.train_digest))
        if not (needs.top and record.location == TOP)
    ]


def unused_data(data: DataDir, needs: Needs) -> list[Waste]:
    """Return the shards, parents and uploads that can go."""
    found, files = [], data.files_to_remove(_unused_ids(data, needs))
    for record in data.records():
        sources = record.statistics.sources
        origin = next(iter(sources.files | sources.inventories), "").rpartition("/")[2]
        name = f"{record.problem} from {origin}" if origin else record.problem
        what = f"{name} of {record.made:%F %R} UTC, unused"
        found += waste_of("shards", data.shards_of(record), what, files.get(record.id, []))

    def inside(files: list[Location]) -> list[Location]:
        return [file for file in files if lies_inside(file, data.path)]

    pieces = inside([file for place in data.pieces.glob(_KEY) for file in piece_files(place)])
    found += waste_of("shards", data.pieces, "pieces of a datagen that did not finish", pieces)
    folders: list[Location] = [] if needs.all_parents else [*data.parents.glob(_KEY)]
    unused = (ParentDir(folder) for folder in folders if folder.name not in needs.parents)
    parents = inside([file for parent in unused for file in parent.files()])
    found += waste_of("parents", data.parents, "what was read of earlier parents", parents)
    uploads = inside(data.uploaded_files())
    return [*found, *waste_of("uploads", data.uploads, "copies of your files for pods", uploads)]


def remove_data(data: DataDir, needs: Needs) -> list[Waste]:
    """Delete what `unused_data` finds, and return that. The data directory's lock must be held."""
    found = unused_data(data, needs)
    data.remove_datasets(_unused_ids(data, needs))
    data.remove_files([file for waste in found for file in waste.files])
    return found


class Cleaning(BaseModel):
    removed: bool
    forgets_missing: bool = Field(exclude=True)
    bytes: int = 0
    items: list[Waste] = []
    left_alone: list[str] = []
    failed: list[str] = []

    @contextmanager
    def at(self, place: Location) -> Iterator[None]:
        try:
            with explaining_os_errors():
                yield
        except (_LeftAloneError, lock.LockHeldError) as reason:
            using = " is using it" * isinstance(reason, lock.LockHeldError)
            self.left_alone.append(f"{place} is left alone: {reason}{using}.")
        except T2TFlowError as error:
            self.failed.append(f"{place} could not be cleaned. {error}")


class _LeftAloneError(Exception):
    """Says why."""


def clean(roots: Sequence[Location], *, remove: bool, keep: int, forgets_missing: bool) -> Cleaning:
    found, cleaning = search(roots), Cleaning(removed=remove, forgets_missing=forgets_missing)
    live = [run for run in (*found.groups, *found.runs) if run.is_in_use()]
    parents = set[Location]()
    for run in found.runs:
        with suppress(T2TFlowError, OSError):
            if (settings := run.read(Settings)) and (parent := settings.recipe.parent):
                parents.add(real(parent.checkpoint))
    for run in found.runs:
        with cleaning.at(run.path):
            if user := next((r for r in live if name_under(run.path, r.path) is not None), None):
                raise _LeftAloneError(f"the run in {user.path} is live")
            _check_is_inside(run.path, roots)
            waste = old_checkpoints(run, parents, keep)
            if waste and remove:
                with run.locked():
                    remove_old_checkpoints(run, waste := old_checkpoints(run, parents, keep))
            cleaning.items += waste
    for data in map(DataDir, found.data_dirs):
        with cleaning.at(data.path):
            _check_is_inside(data.path, roots)
            waste = unused_data(data, _needs(data, found, cleaning))
            if waste and remove:
                with lock.hold(data.lock, wait=0):
                    waste = remove_data(data, _needs(data, found, cleaning))
            cleaning.items += waste
    with cleaning.at(cache_directory()):
        if (cached := clean_cache(removes=remove)) is None:
            raise _LeftAloneError("a run or a server on this machine is using it")
        cleaning.items += cached
    cleaning.bytes = sum(waste.bytes for waste in cleaning.items)
    return cleaning


def _check_is_inside(place: Location, roots: Sequence[Location]) -> None:
    if all(name_under(real(place), real(root)) is None for root in roots):
        raise _LeftAloneError(f"it is a link to {real(place)}, which was not named")


def _needs(data: DataDir, found: Found, cleaning: Cleaning) -> Needs:
    """Find out what the listed runs, and those that the data directory has recorded, need of it."""
    if found.unreadable:
        place, cause = next(iter(found.unreadable.items()))
        raise InputError(f"{place} may hold a run that uses it: {cause}.", "Name other folders.")
    uses, ids = data.uses(), {record.id for record in data.records()}
    recorded, needs = [RunDir(use.output_dir) for use in uses], Needs(top=bool(found.plain_runs))
    for run in dict.fromkeys([*found.groups, *found.runs, *recorded]):
        settings = run.read(Settings)
        is_elsewhere = settings and real(settings.recipe.data_dir) != real(data.path)
        if run.is_in_use() and (run in recorded or not is_elsewhere):
            raise _LeftAloneError(f"the run in {run.path} is using it")
        if settings:
            # The data directory may have been moved, and its data set made again.
            needs.datasets.add(
                settings.dataset if settings.dataset in ids else settings.train_digest
            )
        if settings and settings.recipe.parent:
            needs.parents.add(settings.recipe.parent.key)
        # It may have been scored on other evaluation files since.
        needs.datasets.update(str(past.data["id"]) for past in run.history()[-1:])

    for use, run in zip(uses, recorded, strict=True):
        if use.dataset not in ids or use.dataset in needs.datasets or _accounts_for(run, use):
            continue
        if run.latest_checkpoint() and not run.read(Settings):
            needs.datasets.add(use.dataset)
        elif not cleaning.forgets_missing:
            needs.datasets.add(use.dataset)
            needs.all_parents = True
            text = (
                f"A data set in {data.path} is left alone: a run in {run.path} used it, and may "
                "only have been moved. If that run is gone for good, give --forget-missing."
            )
            if text not in cleaning.left_alone:
                cleaning.left_alone.append(text)
    return needs


def _accounts_for(directory: RunDir, use: DatasetUse) -> bool:
    """Return True if the run that made `use` is still in `directory`, or was moved aside there.

    Otherwise it has been moved elsewhere or deleted, even if another run has taken its place.
    """
    place = directory.path
    asides: list[Location] = [*place.glob("previous/*")]
    if place.parent.name == TRIALS:
        asides += (aside / TRIALS / place.name for aside in place.parent.parent.glob("previous/*"))
    for run in map(RunDir, [place, *asides]):
        settings = run.read(Settings)
        if settings and settings.dataset == use.dataset:
            return True
        if any(past.data["id"] == use.dataset for past in run.history()):
            return True
    return False
