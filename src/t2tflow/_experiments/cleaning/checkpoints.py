"""A run's checkpoints that t2tflow wrote, and that nothing refers to any more."""

from collections.abc import Container

from t2tflow._experiments.cleaning.waste import Waste, waste_of
from t2tflow._experiments.search import real
from t2tflow._records.checkpoints import (
    CheckpointFiles,
    list_checkpoints,
    remove_checkpoints,
    write_state,
)
from t2tflow._records.run_dir import OwnCheckpoints, RunDir, Settings, Status, TrainDone
from t2tflow._records.scores import CheckpointScores
from t2tflow._storage import Location, locate
from t2tflow._storage.digests import all_match
from t2tflow._storage.removal import lies_inside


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
