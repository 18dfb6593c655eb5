"""`Location`, which is a local path or a bucket address, and helpers that work on both."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import PlainSerializer, PlainValidator

from t2tflow._storage.bucket_path import PREFIXES, BucketPath

_MAX_CONCURRENT_TRANSFERS = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def parse_location(name: str | Path | BucketPath) -> Path | BucketPath:
    """Return a `BucketPath` for a bucket address, or else an absolute path with `~` expanded."""
    if isinstance(name, BucketPath):
        return name
    if isinstance(name, str) and name.startswith(PREFIXES):
        return BucketPath.parse(name)
    # Symlinks are not resolved, so that pointing a link at newer data counts as a change.
    return Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111


Location = Annotated[
    Path | BucketPath, PlainValidator(parse_location), PlainSerializer(str, return_type=str)
]


def as_local_path(location: Location) -> Path:
    """Return `location` as a `Path`, asserting that it is local, as it is after staging."""
    assert isinstance(location, Path), f"{location} was not staged in"
    return location


def relative_name(location: Location, directory: Location) -> str | None:
    """Return the path of `location` relative to `directory`, or None if it lies outside.

    The comparison is textual, and does not follow symlinks. `directory` itself gives "".
    """
    inner = f"{location}/"
    outer = f"{str(directory).rstrip('/')}/"
    if not inner.startswith(outer):
        return None
    return inner.removeprefix(outer).removesuffix("/")


def rebase_location(location: Location, old_anchor: Location, new_anchor: Location) -> Location:
    """Return where `location` is if it moved along with a directory, from one anchor to the other.

    Its path relative to the directory is preserved. If any of the three is in a bucket, `location`
    is returned unchanged.
    """
    if isinstance(location, Path) and isinstance(old_anchor, Path) and isinstance(new_anchor, Path):
        return parse_location(new_anchor / os.path.relpath(location, old_anchor))
    return location


def files_under(directory: Location) -> list[Location]:
    """Return all files below `directory`, at any depth, in sorted order."""
    if isinstance(directory, BucketPath):
        return sorted(blob.path for blob in directory.blobs_under())
    return sorted(path for path in directory.rglob("*") if path.is_file())


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item on a small thread pool, and return the results in order.

    If a call raises, the calls that have not started are cancelled.
    """
    pool = ThreadPoolExecutor(_MAX_CONCURRENT_TRANSFERS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


def is_accessible(location: Location | None, *, offline: bool) -> bool:
    """Return False for a bucket when `offline` is set, as in a dry run, which contacts none."""
    return not (offline and isinstance(location, BucketPath))
