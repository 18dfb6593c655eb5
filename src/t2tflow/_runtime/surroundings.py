"""Gives a staging directory the name and the neighbours of the data directory.

A problem may find its raw files from `data_dir`, as in `../raw`. It must not write to the real one,
where half a data set would pass for a whole. So it gets the same path under another root, in which
the folders above hold links to all that the real ones hold.
"""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from t2tflow._storage.removal import remove_scratch
from t2tflow._storage.staging import original_of
from t2tflow.errors import InputError

_ROOT = ".t2tflow-surroundings"
_LEVELS = 3
_roots: list[Path] = []


def with_real_paths(text: str) -> str:
    """`text`, with each path given as the one that it stood for."""
    for root in _roots:
        text = text.replace(f"{root}/", "/")
    return text


def real_path(path: Path, stand_in: Path) -> Path:
    """What a path around the data directory's stand-in stands for."""
    return path if path.is_relative_to(stand_in) else Path(with_real_paths(f"{path}/"))


@contextmanager
def in_place_of(data_dir: Path, staging: Path) -> Iterator[Path]:
    """A stand-in for `data_dir`. Afterwards, what was written to it lies in `staging`."""
    root = staging / _ROOT
    stand_in = root / data_dir.relative_to(data_dir.anchor)
    # From each folder above the stand-in to the real one.
    above = dict(zip(stand_in.parents[:_LEVELS], data_dir.parents, strict=False))
    if original_of(data_dir) is not data_dir or not _build(stand_in, above, staging):
        remove_scratch(root)
        yield staging
        return
    _roots.append(root)
    _refuse_walks(above)
    try:
        yield stand_in
        for entry in _written_to(stand_in):
            (staging / entry.name).unlink(missing_ok=True)
            entry.rename(staging / entry.name)
    finally:
        # Such as a download, which plain T2T would keep too if the rest failed.
        for folder, real in above.items():
            for entry in _written_to(folder):
                if not stand_in.is_relative_to(entry):
                    _move(entry, real / entry.name)
        remove_scratch(root)


def _build(stand_in: Path, above: dict[Path, Path], staging: Path) -> bool:
    offered = list(staging.iterdir())
    try:
        stand_in.mkdir(parents=True)
        for entry in offered:
            (stand_in / entry.name).symlink_to(entry.resolve())
        for folder, real in above.items():
            for name in _names_in(real) - _names_in(folder):
                (folder / name).symlink_to(real / name)
    except OSError:
        # Some file systems have no links.
        return False
    return True


def _names_in(folder: Path) -> set[str]:
    with suppress(PermissionError):
        return {entry.name for entry in folder.iterdir()}
    return set()


def _written_to(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if not entry.is_symlink()]


def _move(entry: Path, target: Path) -> None:
    if entry.is_dir() and target.exists():
        shutil.copytree(entry, target, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.move(entry, target)


def _refuse_walks(above: dict[Path, Path]) -> None:
    """These do not follow links, so they would pass over the user's files without a word."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        is_walk = event == "pathlib.Path.rglob" or (event == "os.walk" and not arguments[3])
        if is_walk and (real := above.get(Path(os.path.normpath(os.fsdecode(arguments[0]))))):
            raise InputError(
                f"The problem walks through all of {real}, which holds the data directory.",
                "Have it walk the folder with its raw files, or give os.walk followlinks=True.",
            )

    sys.addaudithook(audit)
