"""Finds the runs, groups and data directories below some directories, on a disk or in a bucket."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from t2tflow._records.groups import Series, SweepState, SweepStatus
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._storage import BucketPath, Location, in_parallel
from t2tflow._storage.listing import is_litter
from t2tflow.errors import InputError

_OF_A_GROUP = {Series.file_name, SweepState.file_name, SweepStatus.file_name}
_OF_A_RUN = {Status.file_name, Settings.file_name, "history", "checkpoints.json", "curve.json"}
_WITHOUT_RUNS = {"t2tflow", "export", "logs", "eval", "averaged", "versions"}
_OF_OTHER_TOOLS = {"node_modules", "__pycache__", "site-packages"}


@dataclass
class Found:
    runs: list[RunDir] = field(default_factory=list)
    groups: list[RunDir] = field(default_factory=list)
    """Sweeps and series. Their members are among the runs."""
    plain_runs: list[Location] = field(default_factory=list)
    """Those that plain T2T wrote, and that t2tflow has not adopted."""
    data_dirs: list[Location] = field(default_factory=list)
    unreadable: dict[Location, str] = field(default_factory=dict)


def real(place: Location) -> Location:
    """The same for all names of one directory."""
    return Path(os.path.realpath(place)) if isinstance(place, Path) else place


def search(roots: Iterable[Location]) -> Found:
    level, found, visited = list(roots), Found(), set[Location]()
    for root in level:
        if not root.is_dir():
            fault = "is not a directory" if root.exists() else "does not exist"
            raise InputError(f"{root} {fault}.", "Give a directory with runs in or below it.")
    # A directory is listed under its own name if it has one here, and not under a link's.
    links: list[Location] = []
    while level:
        new = []
        for directory in level:
            if (key := real(directory)) not in visited:
                visited.add(key)
                new.append(directory)
        below = [d for inner in in_parallel(lambda d: _visit(d, found), new) for d in inner]
        links += (directory for directory in below if directory.is_symlink())
        level = [directory for directory in below if not directory.is_symlink()]
        if not level:
            level, links = links, []
    for runs in (found.runs, found.groups):
        runs.sort(key=lambda run: str(run.path))
    for places in (found.plain_runs, found.data_dirs):
        places.sort(key=str)
    return found


def _visit(directory: Location, found: Found) -> list[Location]:
    """Notes what it is, and returns the directories in it that may hold more."""
    try:
        folders, files = _entries(directory)
        has_records = "t2tflow" in folders
        records = set[str]().union(*_entries(directory / "t2tflow")) if has_records else set()
    except OSError as error:
        found.unreadable[directory] = error.strerror or str(error)
        return []
    if "pyvenv.cfg" in files:
        return []
    has_checkpoint = any(name.startswith("model.ckpt-") for name in files)
    if "datasets" in records:
        found.data_dirs.append(directory)
    if records & _OF_A_GROUP:
        found.groups.append(RunDir(directory))
    elif records & _OF_A_RUN or (has_records and has_checkpoint):
        found.runs.append(RunDir(directory))
    elif "flags_t2t.txt" in files or (has_checkpoint and "hparams.json" in files):
        found.plain_runs.append(directory)
    is_ours = records & {"datasets", *_OF_A_GROUP, *_OF_A_RUN}
    wanted = folders - _OF_OTHER_TOOLS - (_WITHOUT_RUNS if is_ours else set())
    return [directory / name for name in sorted(wanted) if not is_litter(name)]


def _entries(directory: Location) -> tuple[set[str], set[str]]:
    """The names of its folders, and those of its files."""
    if isinstance(directory, BucketPath):
        return directory.folders_and_files()
    with os.scandir(directory) as listing:
        entries = list(listing)
    # Unlike the entry's own test, this takes a circle of links for no folder.
    folders = {
        entry.name
        for entry in entries
        if (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())  # noqa: PTH112
    }
    return folders, {entry.name for entry in entries} - folders


def is_set_aside(run: RunDir, roots: Iterable[Location]) -> bool:
    """Whether `--restart` has moved it to a `previous` that lies below the roots."""
    place, roots = run.path, set(roots)
    while place not in roots and place != place.parent:
        if place.name == "previous" and RunDir(place.parent).records.is_dir():
            return True
        place = place.parent
    return False
