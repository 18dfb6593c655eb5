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
from t2tflow._storage.store import (
    ChecksumError,
    UploadContent,
    UploadDroppedError,
    check_write_guards,
)
from t2tflow.errors import RunFailedError, _ContactLostError

# GCS wants a multiple of 256 KiB.
CHUNK_BYTES = 8 << 20
_MAX_UPLOAD_ATTEMPTS = 5


def copy_file(source: Location, target: Location) -> None:
    """Copy a file between any two locations. `target` appears complete, or not at all."""
    if isinstance(source, Path) and isinstance(target, BucketPath):
        upload(source, target)
    elif isinstance(source, BucketPath) and isinstance(target, BucketPath):
        _copy_between_buckets(source, target)
    elif isinstance(source, BucketPath) and isinstance(target, Path):
        download(require_blob(source), target)
    elif isinstance(source, Path) and isinstance(target, Path):
        partial = _prepare_partial_path(target)
        shutil.copyfile(source, partial)
        check_write_guards()
        partial.replace(target)


def _copy_between_buckets(source: BucketPath, target: BucketPath) -> None:
    """Copy an object on the server within one service, or else through a local file."""
    if source.scheme == target.scheme:
        _retry_dropped_upload(
            lambda: target.store.copy_from(source.bucket, source.key, target.key), target
        )
        return
    with scratch_directory() as scratch:
        download(require_blob(source), scratch / "file")
        upload(scratch / "file", target)


def require_blob(path: BucketPath) -> Blob:
    """Return the metadata of the object at `path`, or raise `FileNotFoundError`."""
    if blob := path.blob():
        return blob
    raise FileNotFoundError(2, "No such object", str(path))


def read_chunks(blob: Blob) -> Iterator[bytes]:
    """Yield the content of exactly the generation that `blob` names, in chunks.

    Raises `RunFailedError` after the last chunk if the content does not match its checksum.
    """
    try:
        yield from blob.path.store.read_chunks(blob, CHUNK_BYTES)
    except ChecksumError:
        raise RunFailedError(
            f"{blob.path} was damaged or replaced while it was read.", "Run the command again."
        ) from None


def download(blob: Blob, target: Path) -> None:
    """Download an object atomically, and set the copy's modification time to its change token."""
    partial = _prepare_partial_path(target)
    try:
        with partial.open("wb") as file:
            file.writelines(read_chunks(blob))
            file.flush()
            os.fsync(file.fileno())
        os.utime(partial, ns=(blob.change_token, blob.change_token))
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def upload(source: Path, target: BucketPath) -> None:
    """Upload a file with its checksums. If the file is still growing, upload what it has now."""
    with source.open("rb") as file:
        size = 0
        checksum = 0
        digest = hashlib.sha256()
        while chunk := file.read(CHUNK_BYTES):
            size += len(chunk)
            checksum = google_crc32c.extend(checksum, chunk)
            digest.update(chunk)
        if not size:
            target.write_bytes(b"")
            return
        content = UploadContent(file, size, checksum, digest.hexdigest())
        try:
            _retry_dropped_upload(
                lambda: target.store.upload(target.key, content, CHUNK_BYTES), target
            )
        except ChecksumError:
            raise RunFailedError(
                f"{source} was changed while it was uploaded.", "Run the command again."
            ) from None


def _retry_dropped_upload(send: Callable[[], None], target: BucketPath) -> None:
    """Call `send`, and restart it a few times if the store drops the upload."""
    for _ in range(_MAX_UPLOAD_ATTEMPTS):
        with suppress(UploadDroppedError):
            return send()
    raise _ContactLostError(
        f"The bucket dropped the upload of {target} {_MAX_UPLOAD_ATTEMPTS} times.",
        "Run the command again.",
    )


def _prepare_partial_path(target: Path) -> Path:
    """Create the parent directory of `target`, and return a unique temporary path in it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{uuid.uuid4().hex}.partial")
