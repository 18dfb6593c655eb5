"""Which files in an output directory belong to its run. All others are the user's."""

import re
from collections.abc import Iterator

from t2tflow._records.checkpoints import CHECKPOINT_FILE, list_checkpoints
from t2tflow._records.exports import files_of_export, numbered_versions
from t2tflow._records.groups import TRIALS, SweepState
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import (
    ANSWERS,
    LEADERBOARD,
    REPORT,
    T2T_FILES,
    ExportDone,
    OwnCheckpoints,
    RunDir,
)
from t2tflow._storage import Location
from t2tflow._storage.removal import lies_inside, remove, remove_scratch
from t2tflow.errors import InputError

# Every kind of `RunRecord`, which a test checks.
RECORD_NAMES = (
    "checkpoints.json",
    "curve.json",
    "evaluate.json",
    "export.json",
    "group-settings.json",
    "mlflow.json",
    "parent-scores.json",
    "parent-weights.json",
    "roster.json",
    "schedule.json",
    "scores.json",
    "series.json",
    "settings.json",
    "status.json",
    "sweep-status.json",
    "sweep.json",
    "temperatures.json",
    "train.json",
    "verdicts.json",
)
_LOCKS = ("run.lock", "run.holder", "job.lock", "job.guard", "saving.lock", "cancel")
_LOG = re.compile(
    r"(check|datagen|train|average|evaluate|export|gate)-(master|worker|ps|evaluator)-\d+\.log"
)
# The time, and the name of a machine.
_EVENTS = re.compile(r"events\.out\.tfevents\.\d{10}\..+")
# A run leaves these folders behind even if they hold nothing.
_FOLDERS = ("eval", "export", "logs", "t2tflow/staging/checkpoints", "t2tflow/staging/evaluation")


def move_run_aside(run: RunDir) -> Location | None:
    """Move the run into a new directory under `previous`, and return that directory.

    Where training never began there is no run, and whatever is there is the user's.
    """
    return run.set_aside(_to_move(run)) if run.has_begun_training() else None


def move_sweep_aside(sweep: RunDir) -> Location:
    """Move a sweep with its trials into a new directory under `previous`, and return that."""
    if (sweep.path / TRIALS).is_symlink():
        return sweep.set_aside([sweep.path / TRIALS, *_to_move(sweep)])
    entries: list[Location] = []
    for trial in trials_of(sweep):
        entries += [trial.path] if trial.path.is_symlink() else _to_move(trial)
    return sweep.set_aside([*entries, *_to_move(sweep)])


def trials_of(sweep: RunDir) -> list[RunDir]:
    """Return the directories of the trials that a sweep has recorded."""
    state = sweep.read(SweepState)
    return [RunDir(sweep.path / TRIALS / name) for name in (state.trials if state else ())]


def remove_run(run: RunDir, root: Location) -> list[Location]:
    """Delete what t2tflow wrote for a run below `root`, and return the files."""
    own_steps = (run.read(OwnCheckpoints) or OwnCheckpoints()).steps
    checkpoints = [c for c in list_checkpoints(run.path) if c.step in own_steps]
    files = [file for c in checkpoints if not c.is_linked() for file in c.files()]
    files += (file for export in _own_exports(run) for file in files_of_export(export))
    files += [*_files_beside_checkpoints(run), *(run.records / name for name in _LOCKS)]
    if lies_inside(run.staging, root):
        remove_scratch(run.staging)
    remove(root, [*files, *(run.path / folder for folder in _FOLDERS)])
    return files


def _own_exports(run: RunDir) -> list[Location]:
    """Return the exports that the run has recorded, and no copy under another number."""
    names = {(past.result.export_dir or "").rpartition("/")[2] for past in run.history()}
    if done := run.read(ExportDone):
        names.add(str(done.version))
    return [export for export in numbered_versions(run.exports) if export.name in names]


def _to_move(run: RunDir) -> list[Location]:
    """Return all that a new run in the same directory would take for its own, even links."""
    if run.records.is_symlink():
        raise InputError(
            f"{run.records} is a link, and --restart moves nothing that lies behind one.",
            "Choose another --output-dir.",
        )
    entries: list[Location] = [v for v in numbered_versions(run.exports) if v.is_symlink()]
    entries += _matching(run.path, "model.ckpt-*", CHECKPOINT_FILE)
    entries += (file for v in numbered_versions(run.exports) for file in files_of_export(v))
    entries += _files_beside_checkpoints(run)
    return [
        entry
        for entry in entries
        if entry.parent == run.path or lies_inside(entry.parent, run.path)
    ]


def _files_beside_checkpoints(run: RunDir) -> Iterator[Location]:
    for average in run.averages():
        yield from average.files()
    for folder in (run.path, run.path / "eval"):
        events = _matching(folder, "events.*", _EVENTS)
        # A machine's name may end in anything, so a copy is told by its original beside it.
        originals = tuple(f"{file.name}." for file in events)
        yield from (file for file in events if not file.name.startswith(originals))
    yield from _matching(run.logs, "*.log", _LOG)
    yield from (file for file in run.path.glob("*") if file.name in T2T_FILES)
    yield from run.pages()
    yield from ParentDir(run.parent).files()
    yield from run.history_files()
    names = (*RECORD_NAMES, ANSWERS, LEADERBOARD, REPORT)
    yield from (file for file in run.records.glob("*") if file.name in names)


def _matching(folder: Location, pattern: str, name: re.Pattern[str]) -> list[Location]:
    return [file for file in folder.glob(pattern) if name.fullmatch(file.name)]
