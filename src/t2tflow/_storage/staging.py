"""Local copies of what lies in a bucket, in a cache."""

import fnmatch
from collections.abc import Iterable, Sequence
from pathlib import Path

from t2tflow._storage import files_under
from t2tflow._storage.bucket_path import STORES, Blob, BucketPath
from t2tflow._storage.location import Location, in_parallel, name_under
from t2tflow._storage.removal import remove
from t2tflow._storage.scratch import cache_directory as cache_directory
from t2tflow._storage.scratch import cache_folder
from t2tflow._storage.scratch import scratch_directory as scratch_directory
from t2tflow._storage.transfer import download, existing_blob


def cached_path(location: Location) -> Path:
    """Where the copy of `location` lies, once it has been staged in."""
    if isinstance(location, Path):
        return location
    return cache_folder(location.scheme) / location.bucket / location.key


def original_of(location: Location) -> Location:
    """What a file in the cache is a copy of. Any other is its own original."""
    for scheme in STORES:
        if name := name_under(location, cache_directory() / scheme):
            bucket, _, key = name.partition("/")
            return BucketPath(bucket, key, scheme)
    return location


def with_addresses(text: str) -> str:
    """`text`, with the cache's paths in it given as the addresses that they stand for."""
    for scheme in STORES:
        text = text.replace(f"{cache_directory() / scheme}/", f"{scheme}://")
    return text


def stage_file(location: Location) -> Path:
    return location if isinstance(location, Path) else _refresh(existing_blob(location))


def stage_directory(location: Location, patterns: Sequence[str] = ("*",)) -> Path:
    """Make the cache agree with the bucket on the entries of a directory that match."""
    if isinstance(location, Path):
        return location
    directory = cached_path(location)

    def is_wanted(path: Location, root: Location) -> bool:
        entry = str(name_under(path, root)).partition("/")[0]
        return any(fnmatch.fnmatchcase(entry, pattern) for pattern in patterns)

    blobs = [blob for blob in location.blobs_under() if is_wanted(blob.path, location)]
    current = set(in_parallel(_refresh, blobs))
    directory.mkdir(parents=True, exist_ok=True)
    stale = (path for path in files_under(directory) if path not in current)
    remove(directory, [p for p in stale if not p.match("*.partial") and is_wanted(p, directory)])
    return directory


def drop_copies(files: Iterable[Location]) -> None:
    """Remove this machine's copies of files that have been deleted from their bucket."""
    if copies := [cached_path(file) for file in files if isinstance(file, BucketPath)]:
        remove(cache_directory(), copies)


def _refresh(blob: Blob) -> Path:
    copy = cached_path(blob.path)
    if not copy.is_file() or copy.stat().st_mtime_ns != blob.change:
        download(blob, copy)
    return copy
