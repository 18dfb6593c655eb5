"""Moves or deletes the files of a run, and leaves the user's files in its directory alone."""

import re
from collections.abc import Iterator

from t2tflow._records.checkpoints import CHECKPOINT_FILE, list_checkpoints
from t2tflow._records.exports import list_export_files, numbered_versions
from t2tflow._records.groups import TRIALS, SweepState
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import (
    LEADERBOARD,
    PREDICTIONS,
    REPORT,
    T2T_FILES,
    ExportDone,
    OwnCheckpoints,
    RunDir,
)
from t2tflow._storage import Location
from t2tflow._storage.removal import is_strictly_inside, remove_files, remove_scratch
from t2tflow.errors import InputError

# The file name of every `RunRecord`. A test checks that none is missing.
RECORD_NAMES = (
    "budget.json",
    "checkpoints.json",
    "comparison.json",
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
    "validation.json",
    "verdicts.json",
)
_LOCK_FILES = ("run.lock", "run.holder", "job.lock", "job.guard", "saving.lock", "cancel")
_LOG_FILE = re.compile(
    r"(check|datagen|train|average|evaluate|export|gate|predict|compare)"
    r"-(master|worker|ps|evaluator)-\d+\.log"
)
# The name of a TensorBoard event file ends in a Unix time and a host name.
_EVENT_FILE = re.compile(r"events\.out\.tfevents\.\d{10}\..+")
# A run leaves these folders behind even if they hold nothing.
_RUN_FOLDERS = (
    "eval",
    "export",
    "logs",
    "t2tflow/staging/checkpoints",
    "t2tflow/staging/evaluation",
)


def move_run_aside(run: RunDir) -> Location | None:
    """Move the run into a new directory under `previous`, and return that directory.

    If training never began, all files are taken to be the user's, and the result is None.
    """
    return run.set_aside(_entries_to_move(run)) if run.has_begun_training() else None


def move_sweep_aside(sweep: RunDir) -> Location:
    """Move a sweep and its trials into a new directory under `previous`, and return it."""
    if (sweep.path / TRIALS).is_symlink():
        return sweep.set_aside([sweep.path / TRIALS, *_entries_to_move(sweep)])
    entries: list[Location] = []
    for trial in trial_dirs(sweep):
        entries += [trial.path] if trial.path.is_symlink() else _entries_to_move(trial)
    return sweep.set_aside([*entries, *_entries_to_move(sweep)])


def trial_dirs(sweep: RunDir) -> list[RunDir]:
    """Return the directories of the trials that a sweep has recorded."""
    state = sweep.read(SweepState)
    return [RunDir(sweep.path / TRIALS / name) for name in (state.trials if state else ())]


def remove_run(run: RunDir, root: Location) -> list[Location]:
    """Delete the files that t2tflow wrote for a run, if they lie in `root`, and return them."""
    own_steps = (run.read(OwnCheckpoints) or OwnCheckpoints()).steps
    checkpoints = [c for c in list_checkpoints(run.path) if c.step in own_steps]
    files = [file for c in checkpoints if not c.is_linked() for file in c.files()]
    files += (file for export in _recorded_exports(run) for file in list_export_files(export))
    files += [*_auxiliary_files(run), *(run.records / name for name in _LOCK_FILES)]
    if is_strictly_inside(run.staging, root):
        remove_scratch(run.staging)
    remove_files(root, [*files, *(run.path / folder for folder in _RUN_FOLDERS)])
    return files


def _recorded_exports(run: RunDir) -> list[Location]:
    """Return the exports that the run has recorded, but no copy under another number."""
    names = {(past.result.export_dir or "").rpartition("/")[2] for past in run.history()}
    if done := run.read(ExportDone):
        names.add(str(done.version))
    return [export for export in numbered_versions(run.exports) if export.name in names]


def _entries_to_move(run: RunDir) -> list[Location]:
    """Return the files and links that a new run in the same directory would take for its own.

    Raises:
        InputError: If the run's directory of records is a symbolic link.
    """
    if run.records.is_symlink():
        raise InputError(
            f"{run.records} is a link, and --restart moves nothing that lies behind one.",
            "Choose another --output-dir.",
        )
    entries: list[Location] = [v for v in numbered_versions(run.exports) if v.is_symlink()]
    entries += _glob_matching(run.path, "model.ckpt-*", CHECKPOINT_FILE)
    entries += (file for v in numbered_versions(run.exports) for file in list_export_files(v))
    entries += _auxiliary_files(run)
    return [
        entry
        for entry in entries
        if entry.parent == run.path or is_strictly_inside(entry.parent, run.path)
    ]


def _auxiliary_files(run: RunDir) -> Iterator[Location]:
    """Yield the run's checkpoint averages, events, logs, T2T files, reports and records."""
    for average in run.averages():
        yield from average.files()
    # Only training writes event files, so those in any other directory are the user's.
    event_folders = (run.path, run.path / "eval") if run.has_begun_training() else ()
    for folder in event_folders:
        events = _glob_matching(folder, "events.*", _EVENT_FILE)
        # A host name may end in anything, so a user's copy is recognized only because its name
        # extends that of the original beside it.
        originals = tuple(f"{file.name}." for file in events)
        yield from (file for file in events if not file.name.startswith(originals))
    yield from _glob_matching(run.logs, "*.log", _LOG_FILE)
    yield from (file for file in run.path.glob("*") if file.name in T2T_FILES)
    yield from run.pages()
    yield from ParentDir(run.parent).files()
    yield from run.history_files()
    names = (*RECORD_NAMES, PREDICTIONS, LEADERBOARD, REPORT)
    yield from (file for file in run.records.glob("*") if file.name in names)


def _glob_matching(folder: Location, pattern: str, name: re.Pattern[str]) -> list[Location]:
    """Return the entries of `folder` that match both the glob `pattern` and the regex `name`."""
    return [file for file in folder.glob(pattern) if name.fullmatch(file.name)]
