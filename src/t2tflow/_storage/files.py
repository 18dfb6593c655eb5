"""Atomic writes and moves, on a disk or in a bucket."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from t2tflow._storage import BucketPath, Location, files_under, in_parallel, name_under
from t2tflow._storage.removal import remove
from t2tflow._storage.store import before_write
from t2tflow._storage.transfer import copy_file

# A bucket cannot rename a directory, so the files whose presence says "complete" arrive last:
# a checkpoint's index, the file that TF Serving looks for, and an export's manifest.
_LAST_TO_ARRIVE = ("model.ckpt-*.index", "saved_model.pb", "t2tflow.json")


def write_atomically(path: Location, text: str) -> None:
    """Write `path` so that a reader, even after a crash, finds the old text or the new."""
    if isinstance(path, BucketPath):
        path.write_bytes(text.encode())
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file that takes the place of `path` once the block has ended without an error.

    From its first byte on, it has the owner, group and permissions of the file that it replaces.
    """
    partial = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    replaces = path.is_file()
    try:
        partial.touch(0o600 if replaces else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if replaces:
                _copy_access(path, partial)
            yield file
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    # Only root may give a file away, and some file systems have no owners or modes.
    with suppress(OSError):
        before = old.stat()
        os.chown(new, -1, before.st_gid)
        os.chown(new, before.st_uid, -1)
    with suppress(OSError):
        # It copies access control lists too. The times are then set back to now.
        shutil.copystat(old, new)
        new.touch()


def publish(source: Location, target: Location) -> None:
    """Move a finished file or directory to its real name, once its bytes are safely there."""
    if isinstance(source, Path) and isinstance(target, Path):
        for path in source.rglob("*") if source.is_dir() else [source]:
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        before_write()
        source.replace(target)
    elif source.is_file():
        copy_file(source, target)
        source.unlink()
    else:
        copy_tree(source, target, files := files_under(source))
        remove(source.parent, files)


def move(source: Location, target: Location) -> None:
    """Move a file. A link is moved as a link, and still leads to the same place afterwards."""
    if isinstance(source, Path) and isinstance(target, Path) and source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(source.resolve())
        source.unlink()
    else:
        publish(source, target)


def copy_tree(source: Location, target: Location, files: Sequence[Location] | None = None) -> None:
    def copy(file: Location) -> None:
        copy_file(file, target / str(name_under(file, source)))

    def turn(file: Location) -> int:
        return max((n for n, name in enumerate(_LAST_TO_ARRIVE) if file.match(name)), default=-1)

    files = files_under(source) if files is None else files
    for number in sorted(set(map(turn, files))):
        in_parallel(copy, [file for file in files if turn(file) == number])
