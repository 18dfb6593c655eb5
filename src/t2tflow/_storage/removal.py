"""The only module in which t2tflow deletes files, on a disk or in a bucket.

Users keep their own files among t2tflow's, and move t2tflow's elsewhere and link them back. So
`remove_files` takes a list of files that t2tflow is known to have written, and never a directory's
whole content. Only a scratch directory is deleted as a whole, since it exists just while a job is
working in it.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from t2tflow._storage.bucket_path import BucketPath
from t2tflow._storage.location import Location, parallel_map, relative_name
from t2tflow._storage.store import check_write_guards
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError


def is_strictly_inside(path: Location, root: Location) -> bool:
    """Return True if `path` is below `root`, is not a symlink, and is not reached through one.

    `root` itself may be a symlink, because the user has named it.
    """
    name = relative_name(path, root)
    if not name or ".." in name.split("/"):
        return False
    while path != root:
        if path.is_symlink():
            return False
        path = path.parent
    return True


def remove_files(root: Location, files: Iterable[Location]) -> None:
    """Delete `files`, and the directories below `root` that this leaves empty.

    A file that is not strictly inside `root` is skipped. A directory among `files` is deleted only
    if it is empty.
    """
    inside = [file for file in files if is_strictly_inside(file, root)]
    if isinstance(root, BucketPath):
        parallel_map(lambda file: file.unlink(missing_ok=True), inside)
        return
    check_write_guards()
    for file in inside:
        if not file.is_dir():
            file.unlink(missing_ok=True)
    directories = {
        directory for file in inside for directory in (Path(str(file)), *Path(str(file)).parents)
    }
    for directory in sorted(directories, reverse=True):
        if relative_name(directory, root):
            with suppress(OSError):
                directory.rmdir()


def remove_scratch(directory: Location) -> None:
    """Delete a directory that holds only a job's unfinished work. Links in it are not followed."""
    if isinstance(directory, BucketPath):
        remove_files(directory, [blob.path for blob in directory.blobs_under()])
        return
    _check_not_symlink(directory)
    check_write_guards()
    shutil.rmtree(directory, ignore_errors=True)  # noqa: TID251


def _check_not_symlink(directory: Location) -> None:
    """Raise `InputError` if the scratch directory `directory` is a symlink."""
    if directory.is_symlink():
        raise InputError(
            f"{directory} is a link, and t2tflow needs that name for its temporary files.",
            "Remove the link.",
        )


@contextmanager
def removing_scratch_afterwards(directory: Location) -> Iterator[None]:
    """Remove a scratch directory after the block, unless a job may still be working in it."""
    _check_not_symlink(directory)
    try:
        yield
    except _ContactLostError:
        raise
    except BaseException:
        # A failure to clean up must not hide the error that is already propagating.
        with suppress(T2TFlowError):
            remove_scratch(directory)
        raise
    remove_scratch(directory)
