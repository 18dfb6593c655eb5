"""Gives datagen a stand-in for the data directory, with the same name and neighbouring files.

A problem may find its raw files relative to `data_dir`, as in `../raw`. It must not write to the
real directory, where half a dataset would look like a whole one. So it gets the same path under a
temporary root, in which the parent directories hold symlinks to the entries of the real ones.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.staging import original_location
from t2tflow.errors import InputError

_ROOT_NAME = ".t2tflow-surroundings"
# How many parent directories of the data directory are mirrored with symlinks.
_MIRRORED_LEVELS = 3
# The temporary roots that this process has created.
_roots: list[Path] = []


def restore_real_paths(text: str) -> str:
    """Return `text` with each path under a temporary root replaced by the real path."""
    for root in _roots:
        text = text.replace(f"{root}/", "/")
    return text


def real_path(path: Path, stand_in: Path) -> Path:
    """Return the real path for a path near `stand_in`. A path inside `stand_in` is unchanged."""
    return path if path.is_relative_to(stand_in) else Path(restore_real_paths(f"{path}/"))


@contextmanager
def stand_in_data_dir(data_dir: Path, staging: Path) -> Iterator[Path]:
    """Yield a stand-in for `data_dir`, and afterwards move what was written to it into `staging`.

    `staging` itself is yielded if `data_dir` is a local copy of a bucket directory, or if the file
    system has no symlinks.
    """
    root = staging / _ROOT_NAME
    stand_in = root / data_dir.relative_to(data_dir.anchor)
    # Maps each parent directory of the stand-in to the real one.
    real_parents = dict(zip(stand_in.parents[:_MIRRORED_LEVELS], data_dir.parents, strict=False))
    if original_location(data_dir) is not data_dir or not _create_links(
        stand_in, real_parents, staging
    ):
        remove_scratch(root)
        yield staging
        return

    _roots.append(root)
    _forbid_recursive_walks(real_parents)
    try:
        yield stand_in
        for entry in _written_entries(stand_in):
            (staging / entry.name).unlink(missing_ok=True)
            entry.rename(staging / entry.name)
    finally:
        # Keep files written beside the stand-in, such as downloads, even on failure, as T2T would.
        for directory, real in real_parents.items():
            for entry in _written_entries(directory):
                if not stand_in.is_relative_to(entry):
                    _move(entry, real / entry.name)
        remove_scratch(root)


def _create_links(stand_in: Path, real_parents: dict[Path, Path], staging: Path) -> bool:
    """Create the stand-in and its parents with their symlinks. Return False if that fails."""
    entries = list(staging.iterdir())
    try:
        stand_in.mkdir(parents=True)
        for entry in entries:
            (stand_in / entry.name).symlink_to(entry.resolve())
        for directory, real in real_parents.items():
            for name in _list_names(real) - _list_names(directory):
                (directory / name).symlink_to(real / name)
    except OSError:
        # Some file systems have no links.
        return False
    return True


def _list_names(directory: Path) -> set[str]:
    """Return the names of a directory's entries, or none if it may not be listed."""
    with suppress(PermissionError):
        return {entry.name for entry in directory.iterdir()}
    return set()


def _written_entries(directory: Path) -> list[Path]:
    """Return the entries that are not symlinks, and so are not mirrors of existing files."""
    return [entry for entry in directory.iterdir() if not entry.is_symlink()]


def _move(entry: Path, target: Path) -> None:
    """Move a file or directory to `target`. A directory is copied into an existing one instead."""
    if entry.is_dir() and target.exists():
        shutil.copytree(entry, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.move(entry, target)


def _forbid_recursive_walks(real_parents: dict[Path, Path]) -> None:
    """Make `Path.rglob` and `os.walk` raise `InputError` on a parent of the stand-in.

    They do not follow symlinks by default, so they would silently skip the user's files.
    """

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        # The fourth argument of the `os.walk` event is `followlinks`.
        is_walk = event == "pathlib.Path.rglob" or (event == "os.walk" and not arguments[3])
        if is_walk and (
            real := real_parents.get(Path(os.path.normpath(os.fsdecode(arguments[0]))))
        ):
            raise InputError(
                f"The problem walks through all of {real}, which holds the data directory.",
                "Have it walk the folder with its raw files, or give os.walk followlinks=True.",
            )

    sys.addaudithook(audit)
