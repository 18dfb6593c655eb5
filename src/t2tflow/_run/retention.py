"""Keeps a schedule's disk use level, as `--keep-runs` and `--keep-versions` ask."""

from contextlib import suppress

from t2tflow._records import lock
from t2tflow._records.data_dir import TOP, DataDir
from t2tflow._records.evidence import remove_evidence
from t2tflow._records.exports import files_of_export
from t2tflow._records.groups import Series
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.run_files import remove_run, trials_of
from t2tflow._records.serving_dir import ServingDir
from t2tflow._run.planning.parent import models_of
from t2tflow._run.reporter import Reporter
from t2tflow._storage import locate
from t2tflow._storage.removal import lies_inside, remove
from t2tflow._storage.staging import drop_copies
from t2tflow.errors import InputError

# Another run holds the lock for as long as its datagen takes. `clean` can free the space later.
_DATA_LOCK_SECONDS = 5


def prune(
    directory: RunDir, data: DataDir, keep: int, keep_versions: int | None, reporter: Reporter
) -> None:
    """Remove all but the last `keep` runs, except one that is live or whose model is served."""
    series = directory.read(Series)
    assert series is not None
    serving_dirs = [ServingDir(locate(place)) for place in series.serving_dirs]
    served = {found[1] for serving in serving_dirs if (found := serving.served())}
    for member in series.members[:-keep]:
        old = RunDir(directory.path / member.name)
        runs = [*trials_of(old), old]
        if not all(lies_inside(run.records, directory.path) for run in runs):
            reporter.line(f"The run in {old.path} stays, since it lies behind a link.")
            continue
        if any(run.is_in_use() or served & models_of(run) for run in runs):
            continue
        # A run that the user has moved elsewhere still needs its data.
        if present := [run for run in runs if run.records.is_dir()]:
            _release_data(data, present)
            for run in present:
                drop_copies(remove_run(run, directory.path))
            rest = ", but for files that it did not write" if old.path.exists() else ""
            reporter.line(f"Removed the run in {old.path}{rest}.")
        series.members.remove(member)
        directory.write(series)
    for serving in serving_dirs:
        remove_evidence(serving, data, keep_versions or keep + 1)


def prune_versions(serving: ServingDir, data: DataDir, keep: int) -> None:
    """Remove all but the last `keep` versions. The serving directory's lock must be held."""
    remove_evidence(serving, data, keep_versions=keep)
    ours = {decision.gate.version for decision in serving.decisions()}
    for version in (version for version in serving.versions()[:-keep] if version in ours):
        files = files_of_export(serving.export(version))
        remove(serving.path, files)
        drop_copies(files)


def _parents_of(runs: list[RunDir]) -> set[str]:
    """Return the keys under which the data directory holds the parents of `runs`."""
    recorded = filter(None, (run.read(Settings) for run in runs))
    return {settings.recipe.parent.key for settings in recorded if settings.recipe.parent}


def _release_data(data: DataDir, removed: list[RunDir]) -> None:
    """Remove what the data directory holds for the `removed` runs and for no other."""
    own = [use for use in data.uses() if RunDir(use.output_dir) in removed]
    data.forget_uses(own)
    with suppress(lock.LockHeldError, InputError), lock.hold(data.lock, _DATA_LOCK_SECONDS):
        others = data.uses()
        released = {use.dataset for use in own} - {use.dataset for use in others}
        # T2T's own tools read the shards at the top.
        unused = [
            record.id
            for record in data.records()
            if record.id in released and record.location != TOP and record.lists_its_uses
        ]
        drop_copies(data.remove_datasets(unused))

        other_runs = [RunDir(output_dir) for output_dir in {use.output_dir for use in others}]
        keys = _parents_of(removed) - _parents_of(other_runs)
        files = [file for key in keys for file in ParentDir(data.parent(key)).files()]
        if not any(run.is_in_use() for run in other_runs):
            files += data.uploaded_files()
        data.remove_files(files)
        drop_copies(files)
