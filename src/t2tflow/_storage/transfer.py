"""Copies one file to, from or between buckets, a chunk at a time and with its checksum verified."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import google_crc32c

from t2tflow._storage.bucket_path import Blob, BucketPath
from t2tflow._storage.location import Location
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.store import Content, DamagedError, UploadDroppedError, before_write
from t2tflow.errors import RunFailedError, _ContactLostError

# GCS wants a multiple of 256 KiB.
CHUNK_BYTES = 8 << 20
_MOST_STARTS = 5


def copy_file(source: Location, target: Location) -> None:
    """Atomic: `target` appears complete, or not at all."""
    if isinstance(source, Path) and isinstance(target, BucketPath):
        upload(source, target)
    elif isinstance(source, BucketPath) and isinstance(target, BucketPath):
        _copy_between_buckets(source, target)
    elif isinstance(source, BucketPath) and isinstance(target, Path):
        download(existing_blob(source), target)
    elif isinstance(source, Path) and isinstance(target, Path):
        partial = _partial(target)
        shutil.copyfile(source, partial)
        before_write()
        partial.replace(target)


def _copy_between_buckets(source: BucketPath, target: BucketPath) -> None:
    if source.scheme == target.scheme:
        _until_kept(lambda: target.store.copy_from(source.bucket, source.key, target.key), target)
        return
    with scratch_directory() as scratch:
        download(existing_blob(source), scratch / "file")
        upload(scratch / "file", target)


def existing_blob(path: BucketPath) -> Blob:
    if blob := path.blob():
        return blob
    raise FileNotFoundError(2, "No such object", str(path))


def read_chunks(blob: Blob) -> Iterator[bytes]:
    """The content of just this generation. Raises after the last chunk if it came damaged."""
    try:
        yield from blob.path.store.read_chunks(blob, CHUNK_BYTES)
    except DamagedError:
        raise RunFailedError(
            f"{blob.path} was damaged or replaced while it was read.", "Run the command again."
        ) from None


def download(blob: Blob, target: Path) -> None:
    """The copy's modification time is set to the object's `change`."""
    partial = _partial(target)
    try:
        with partial.open("wb") as file:
            file.writelines(read_chunks(blob))
            file.flush()
            os.fsync(file.fileno())
        os.utime(partial, ns=(blob.change, blob.change))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def upload(source: Path, target: BucketPath) -> None:
    """Of a file that is still growing, what it holds now."""
    with source.open("rb") as file:
        size, checksum, digest = 0, 0, hashlib.sha256()
        while chunk := file.read(CHUNK_BYTES):
            size += len(chunk)
            checksum = google_crc32c.extend(checksum, chunk)
            digest.update(chunk)
        if not size:
            target.write_bytes(b"")
            return
        content = Content(file, size, checksum, digest.hexdigest())
        try:
            _until_kept(lambda: target.store.upload(target.key, content, CHUNK_BYTES), target)
        except DamagedError:
            raise RunFailedError(
                f"{source} was changed while it was uploaded.", "Run the command again."
            ) from None


def _until_kept(send: Callable[[], None], target: BucketPath) -> None:
    for _ in range(_MOST_STARTS):
        with suppress(UploadDroppedError):
            return send()
    raise _ContactLostError(
        f"The bucket dropped the upload of {target} {_MOST_STARTS} times.",
        "Run the command again.",
    )


def _partial(target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{uuid.uuid4().hex}.partial")
