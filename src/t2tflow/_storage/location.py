"""A local path or a bucket's address."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import PlainSerializer, PlainValidator

from t2tflow._storage.bucket_path import PREFIXES, BucketPath

_TRANSFERS_AT_ONCE = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


def locate(name: str | Path | BucketPath) -> Path | BucketPath:
    if isinstance(name, BucketPath):
        return name
    if isinstance(name, str) and name.startswith(PREFIXES):
        return BucketPath.parse(name)
    # Not resolved: a link that is pointed at newer data has to count as a change.
    return Path(os.path.abspath(os.path.expanduser(name)))  # noqa: PTH100, PTH111


Location = Annotated[
    Path | BucketPath, PlainValidator(locate), PlainSerializer(str, return_type=str)
]


def on_disk(location: Location) -> Path:
    """For code that runs after staging."""
    assert isinstance(location, Path), f"{location} was not staged in"
    return location


def name_under(location: Location, directory: Location) -> str | None:
    """The path from `directory` to `location`, or None if it lies elsewhere."""
    inner, outer = f"{location}/", f"{str(directory).rstrip('/')}/"
    return inner.removeprefix(outer).removesuffix("/") if inner.startswith(outer) else None


def moved_along(place: Location, old_anchor: Location, new_anchor: Location) -> Location:
    """Return where `place` is now, if it was moved together with a directory near it."""
    if isinstance(place, Path) and isinstance(old_anchor, Path) and isinstance(new_anchor, Path):
        return locate(new_anchor / os.path.relpath(place, old_anchor))
    return place


def files_under(directory: Location) -> list[Location]:
    if isinstance(directory, BucketPath):
        return sorted(blob.path for blob in directory.blobs_under())
    return sorted(path for path in directory.rglob("*") if path.is_file())


def in_parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    pool = ThreadPoolExecutor(_TRANSFERS_AT_ONCE)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)
