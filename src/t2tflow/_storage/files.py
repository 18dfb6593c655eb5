"""Atomic writes and moves, on a disk or in a bucket."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from t2tflow._storage import Location, files_under, parallel_map, relative_name
from t2tflow._storage.removal import remove_files
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.store import check_write_guards
from t2tflow._storage.transfer import CHUNK_BYTES, copy_file

# A bucket cannot rename a directory, so the files whose presence says "complete" arrive last:
# a checkpoint's index, the file that TF Serving looks for, and an export's manifest.
_COMPLETION_MARKERS = ("model.ckpt-*.index", "saved_model.pb", "t2tflow.json")


def write_atomically(path: Location, text: str) -> None:
    """Write `path` so that a reader, even after a crash, finds the old text or the new."""
    data = text.encode()
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomically(path) as file:
            file.write(data)
    elif len(data) <= CHUNK_BYTES:
        path.write_bytes(data)
    else:
        # This takes several requests, and `copy_file` starts again if the bucket drops them.
        with scratch_directory() as scratch:
            (scratch / "text").write_bytes(data)
            copy_file(scratch / "text", path)


@contextmanager
def open_atomically(path: Path) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` once the block has ended without an error.

    From its first byte on, the new file has the owner, group and permissions of the old one.
    """
    partial = path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex[:8]}.partial")
    target_exists = path.is_file()
    try:
        partial.touch(0o600 if target_exists else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if target_exists:
                _copy_permissions(path, partial)
            yield file
        move_into_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the owner, group and permissions of `old`, as far as the system allows."""
    # Only root may give a file away, and some file systems have no owners or modes.
    with suppress(OSError):
        old_stat = old.stat()
        os.chown(new, -1, old_stat.st_gid)
        os.chown(new, old_stat.st_uid, -1)
    with suppress(OSError):
        # `copystat` copies access control lists too, but also the times, which `touch` resets.
        shutil.copystat(old, new)
        new.touch()


def move_into_place(source: Location, target: Location) -> None:
    """Move a finished file or directory to its final name, once its bytes are safely stored.

    A local move is a sync and an atomic rename. With a bucket, it is a copy and a delete.
    """
    if isinstance(source, Path) and isinstance(target, Path):
        for path in source.rglob("*") if source.is_dir() else [source]:
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        check_write_guards()
        source.replace(target)
    elif source.is_file():
        copy_file(source, target)
        source.unlink()
    else:
        files = files_under(source)
        copy_tree(source, target, files)
        remove_files(source.parent, files)


def move_file(source: Location, target: Location) -> None:
    """Move a file. A symlink is moved as a symlink, and keeps pointing to the same file."""
    if isinstance(source, Path) and isinstance(target, Path) and source.is_symlink():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.symlink_to(source.resolve())
        source.unlink()
    else:
        move_into_place(source, target)


def copy_tree(source: Location, target: Location, files: Sequence[Location] | None = None) -> None:
    """Copy the directory `source`, or only the given `files` in it, to `target`.

    Files whose presence marks a checkpoint or an export as complete are copied last.
    """

    def copy(file: Location) -> None:
        copy_file(file, target / str(relative_name(file, source)))

    def copy_phase(file: Location) -> int:
        """Return -1 for an ordinary file, or else the index of its completion marker."""
        return max(
            (n for n, name in enumerate(_COMPLETION_MARKERS) if file.match(name)), default=-1
        )

    files = files_under(source) if files is None else files
    for phase in sorted(set(map(copy_phase, files))):
        parallel_map(copy, [file for file in files if copy_phase(file) == phase])
