"""The one place where t2tflow deletes files, on a disk or in a bucket.

Users keep files of their own among ours, and move ours elsewhere and link them back. So `remove`
takes a list of files that t2tflow is known to have written, and never a directory's whole content.
Only a scratch directory goes as a whole, since it exists just while a job is working in it.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from t2tflow._storage.bucket_path import BucketPath
from t2tflow._storage.location import Location, in_parallel, name_under
from t2tflow._storage.store import before_write
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError


def lies_inside(path: Location, root: Location) -> bool:
    """Return True if `path` is below `root`, is no link, and is not reached through one.

    `root` itself may be a link, because the user has named it.
    """
    name = name_under(path, root)
    if not name or ".." in name.split("/"):
        return False
    while path != root:
        if path.is_symlink():
            return False
        path = path.parent
    return True


def remove(root: Location, files: Iterable[Location]) -> None:
    """Delete `files`, and the folders below `root` that this leaves empty.

    A file that does not lie inside `root` is passed over. A folder among `files` goes only if it
    is empty.
    """
    inside = [file for file in files if lies_inside(file, root)]
    if isinstance(root, BucketPath):
        in_parallel(lambda file: file.unlink(missing_ok=True), inside)
        return
    before_write()
    for file in inside:
        if not file.is_dir():
            file.unlink(missing_ok=True)
    folders = {folder for file in inside for folder in (Path(str(file)), *Path(str(file)).parents)}
    for folder in sorted(folders, reverse=True):
        if name_under(folder, root):
            with suppress(OSError):
                folder.rmdir()


def remove_scratch(directory: Location) -> None:
    """Delete a directory that holds only a job's unfinished work. Links in it are not followed."""
    if isinstance(directory, BucketPath):
        remove(directory, [blob.path for blob in directory.blobs_under()])
        return
    _refuse_link(directory)
    before_write()
    shutil.rmtree(directory, ignore_errors=True)  # noqa: TID251


def _refuse_link(directory: Location) -> None:
    if directory.is_symlink():
        raise InputError(
            f"{directory} is a link, and t2tflow needs that name for its temporary files.",
            "Remove the link.",
        )


@contextmanager
def using_scratch(directory: Location) -> Iterator[None]:
    """Remove a scratch directory after the block, unless a job may still be working in it."""
    _refuse_link(directory)
    try:
        yield
    except _ContactLostError:
        raise
    except BaseException:
        # The error that is on its way says more than this one would.
        with suppress(T2TFlowError):
            remove_scratch(directory)
        raise
    remove_scratch(directory)
