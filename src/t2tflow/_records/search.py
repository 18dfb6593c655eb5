"""Finds the runs, groups and data directories below some directories, on a disk or in a bucket."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from t2tflow._records.groups import RetrainingHistory, SweepState, SweepStatus
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._storage import BucketPath, Location, parallel_map
from t2tflow._storage.listing import is_junk_name
from t2tflow.errors import InputError

# The entries of a `t2tflow` folder that identify its parent directory as a group or a run.
_GROUP_RECORDS = {RetrainingHistory.file_name, SweepState.file_name, SweepStatus.file_name}
_RUN_RECORDS = {Status.file_name, Settings.file_name, "history", "checkpoints.json", "curve.json"}
# The search skips these folders inside t2tflow's own directories, since they never hold runs.
_FOLDERS_WITHOUT_RUNS = {"t2tflow", "export", "logs", "eval", "averaged", "versions"}
_THIRD_PARTY_FOLDERS = {"node_modules", "__pycache__", "site-packages"}


@dataclass
class SearchResult:
    """The directories that a search has found, by kind."""

    runs: list[RunDir] = field(default_factory=list)
    groups: list[RunDir] = field(default_factory=list)
    """The sweeps and retraining histories. Their members are listed in `runs`."""
    plain_runs: list[Location] = field(default_factory=list)
    """The output directories that plain T2T wrote, and that t2tflow has not adopted."""
    data_dirs: list[Location] = field(default_factory=list)
    unreadable: dict[Location, str] = field(default_factory=dict)
    """Maps each directory that could not be listed to the reason."""


def real_path(path: Location) -> Location:
    """Return `path` with symbolic links resolved, so that all names of a directory are equal."""
    return Path(os.path.realpath(path)) if isinstance(path, Path) else path


def search_directories(roots: Iterable[Location]) -> SearchResult:
    """Search `roots` breadth first for runs, groups and data directories.

    Raises:
        InputError: If a root is not a directory.
    """
    level = list(roots)
    for root in level:
        if not root.is_dir():
            fault = "is not a directory" if root.exists() else "does not exist"
            raise InputError(f"{root} {fault}.", "Give a directory with runs in or below it.")

    found = SearchResult()
    visited: set[Location] = set()
    # Links are followed last, so that a directory is listed under its own name where possible.
    links: list[Location] = []
    while level:
        unvisited = []
        for directory in level:
            if (key := real_path(directory)) not in visited:
                visited.add(key)
                unvisited.append(directory)
        listings = parallel_map(lambda directory: _visit(directory, found), unvisited)
        children = [child for listing in listings for child in listing]
        links += (child for child in children if child.is_symlink())
        level = [child for child in children if not child.is_symlink()]
        if not level:
            level, links = links, []

    for runs in (found.runs, found.groups):
        runs.sort(key=lambda run: str(run.path))
    for paths in (found.plain_runs, found.data_dirs):
        paths.sort(key=str)
    return found


def _visit(directory: Location, found: SearchResult) -> list[Location]:
    """Add `directory` to `found` if it is of a known kind, and return its folders to search."""
    try:
        folders, files = _list_folders_and_files(directory)
        has_records = "t2tflow" in folders
        records = (
            set[str]().union(*_list_folders_and_files(directory / "t2tflow"))
            if has_records
            else set()
        )
    except OSError as error:
        found.unreadable[directory] = error.strerror or str(error)
        return []
    if "pyvenv.cfg" in files:
        return []

    has_checkpoint = any(name.startswith("model.ckpt-") for name in files)
    if "datasets" in records:
        found.data_dirs.append(directory)
    if records & _GROUP_RECORDS:
        found.groups.append(RunDir(directory))
    elif records & _RUN_RECORDS or (has_records and has_checkpoint):
        found.runs.append(RunDir(directory))
    elif "flags_t2t.txt" in files or (has_checkpoint and "hparams.json" in files):
        found.plain_runs.append(directory)

    wanted = folders - _THIRD_PARTY_FOLDERS
    if records & {"datasets", *_GROUP_RECORDS, *_RUN_RECORDS}:
        wanted -= _FOLDERS_WITHOUT_RUNS
    return [directory / name for name in sorted(wanted) if not is_junk_name(name)]


def _list_folders_and_files(directory: Location) -> tuple[set[str], set[str]]:
    """Return the names of the folders in `directory`, and the names of the files in it."""
    if isinstance(directory, BucketPath):
        return directory.list_directories_and_files()
    with os.scandir(directory) as listing:
        entries = list(listing)
    # Unlike `entry.is_dir`, `os.path.isdir` returns False for a loop of links, and does not raise.
    folders = {
        entry.name
        for entry in entries
        if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())  # noqa: PTH112
    }
    return folders, {entry.name for entry in entries} - folders


def is_set_aside(run: RunDir, roots: Iterable[Location]) -> bool:
    """Return True if `--restart` has moved the run into a `previous` directory below `roots`."""
    roots = set(roots)
    path = run.path
    while path not in roots and path != path.parent:
        if path.name == "previous" and RunDir(path.parent).records.is_dir():
            return True
        path = path.parent
    return False
