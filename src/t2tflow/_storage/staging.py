"""Stages files from a bucket: downloads them into a local cache, and keeps the copies current."""

import fnmatch
from collections.abc import Iterable, Sequence
from pathlib import Path

from t2tflow._storage import files_under
from t2tflow._storage.bucket_path import STORES, Blob, BucketPath
from t2tflow._storage.location import Location, parallel_map, relative_name
from t2tflow._storage.removal import remove_files
from t2tflow._storage.scratch import cache_directory as cache_directory
from t2tflow._storage.scratch import cache_subdirectory
from t2tflow._storage.scratch import scratch_directory as scratch_directory
from t2tflow._storage.transfer import download, require_blob


def cached_path(location: Location) -> Path:
    """Return the path that `location` has once it is staged. A local path is returned unchanged."""
    if isinstance(location, Path):
        return location
    return cache_subdirectory(location.scheme) / location.bucket / location.key


def original_location(location: Location) -> Location:
    """Return the bucket address that a cached file was copied from, or else `location` itself."""
    for scheme in STORES:
        if name := relative_name(location, cache_directory() / scheme):
            bucket, _, key = name.partition("/")
            return BucketPath(bucket, key, scheme)
    return location


def restore_bucket_addresses(text: str) -> str:
    """Return `text` with each path in the cache replaced by its bucket address."""
    for scheme in STORES:
        text = text.replace(f"{cache_directory() / scheme}/", f"{scheme}://")
    return text


def stage_file(location: Location) -> Path:
    """Return a local path for a file, downloading the file unless its cached copy is current."""
    return location if isinstance(location, Path) else _download_if_stale(require_blob(location))


def stage_directory(location: Location, patterns: Sequence[str] = ("*",)) -> Path:
    """Sync a bucket directory into the cache, and return the local path.

    Only the top-level entries that match one of `patterns` are synced. Their cached files are
    deleted if the bucket lacks them. A local directory is returned unchanged.
    """
    if isinstance(location, Path):
        return location
    directory = cached_path(location)

    def is_wanted(path: Location, root: Location) -> bool:
        entry = str(relative_name(path, root)).partition("/")[0]
        return any(fnmatch.fnmatchcase(entry, pattern) for pattern in patterns)

    blobs = [blob for blob in location.blobs_under() if is_wanted(blob.path, location)]
    current = set(parallel_map(_download_if_stale, blobs))
    directory.mkdir(parents=True, exist_ok=True)
    stale = (path for path in files_under(directory) if path not in current)
    remove_files(
        directory, [p for p in stale if not p.match("*.partial") and is_wanted(p, directory)]
    )
    return directory


def remove_cached_copies(files: Iterable[Location]) -> None:
    """Remove this machine's copies of files that have been deleted from their bucket."""
    if copies := [cached_path(file) for file in files if isinstance(file, BucketPath)]:
        remove_files(cache_directory(), copies)


def _download_if_stale(blob: Blob) -> Path:
    """Download an object unless its cached copy is current, and return the copy's path."""
    copy = cached_path(blob.path)
    if not copy.is_file() or copy.stat().st_mtime_ns != blob.change_token:
        download(blob, copy)
    return copy
