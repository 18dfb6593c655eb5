"""Goes through the runs, the data directories and the cache, and leaves alone what is in use."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from pydantic import BaseModel, Field

from t2tflow._diagnostics.os_errors import explaining_os_errors
from t2tflow._experiments.cleaning.cache import clean_cache
from t2tflow._experiments.cleaning.checkpoints import old_checkpoints, remove_old_checkpoints
from t2tflow._experiments.cleaning.datasets import Needs, remove_data, unused_data
from t2tflow._experiments.cleaning.waste import Waste
from t2tflow._experiments.search import Found, real, search
from t2tflow._records import lock
from t2tflow._records.data_dir import DataDir, DatasetUse
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.sweep import TRIALS
from t2tflow._storage import Location, name_under
from t2tflow._storage.scratch import cache_directory
from t2tflow.errors import InputError, T2TFlowError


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
