"""A bucket on Google Cloud Storage, accessed through google-cloud-storage."""

import base64
from collections.abc import Callable, Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any

import google_crc32c

from t2tflow._storage.store import (
    READ_TIMEOUT_SECONDS,
    ChecksumError,
    Generation,
    ListingPage,
    ObjectInfo,
    Store,
    UploadContent,
    UploadDroppedError,
    content_type,
    missing_bucket_error,
)

if TYPE_CHECKING:
    from t2tflow._storage.gcs_client import GcsClient

# One timeout covers connecting and sending a request's whole body, which on a slow link takes long
# for a large upload. A small upload, such as a lock's, must notice a silent server soon.
_LARGE_UPLOAD_BYTES = 1 << 20
_LARGE_SEND_SECONDS = 1800.0


def _client() -> "GcsClient":
    # Google's libraries are slow to import, and most commands use no bucket.
    from t2tflow._storage.gcs_client import shared_client

    return shared_client()


def _encode_crc32c(crc32c: int) -> str:
    """Return a CRC32C checksum in GCS's format: four big-endian bytes in Base64."""
    return base64.b64encode(crc32c.to_bytes(4)).decode()


def _to_entry(resource: dict[str, Any]) -> ObjectInfo:
    """Convert an object resource of GCS's JSON API to an `ObjectInfo`."""
    return ObjectInfo(
        key=resource["name"],
        size=int(resource["size"]),
        generation=int(resource["generation"]),
        change_token=int(resource["generation"]),
        checksum=resource.get("crc32c"),
        sha256=(resource.get("metadata") or {}).get("sha256"),
        is_transcoded=resource.get("contentEncoding") == "gzip",
    )


class _ContentStream:
    """A readable stream that ends after `content.size` bytes, even if the file keeps growing."""

    def __init__(self, content: UploadContent) -> None:
        self._content = content
        content.file.seek(0)

    def tell(self) -> int:
        return self._content.file.tell()

    def read(self, size: int) -> bytes:
        return self._content.read_at(self.tell(), size)


class Gcs(Store):
    """The `Store` for `gs://` addresses."""

    title = "GCS"
    can_delete_conditionally = True

    def _blob(self, key: str, **options: Any) -> Any:
        """Return the library's handle for the object `key`, without sending a request."""
        return _client().storage.bucket(self.bucket).blob(key, **options)

    def _call(self, method: Callable[..., Any], *, writes: bool, **options: Any) -> Any:
        """Call a `Blob` method that sends one request, with our retries instead of its own."""
        request = partial(method, retry=None, timeout=READ_TIMEOUT_SECONDS, **options)
        return _client().call(self.bucket, request, writes=writes)

    def stat(self, key: str) -> tuple[ObjectInfo, float]:
        response = _client().get_metadata(self.bucket, self._blob(key).path)
        resource = response.json()
        server_time = parsedate_to_datetime(response.headers["Date"])
        age = server_time - datetime.fromisoformat(resource["updated"])
        return _to_entry(resource), age.total_seconds()

    def list_pages(
        self, prefix: str, *, recursive: bool = True, max_results: int | None = None
    ) -> Iterator[ListingPage]:
        query = {
            "prefix": prefix,
            "delimiter": None if recursive else "/",
            "maxResults": max_results,
        }
        while True:
            try:
                page = _client().get_metadata(self.bucket, f"/b/{self.bucket}/o", **query).json()
            except FileNotFoundError:
                command = f"gcloud storage buckets create gs://{self.bucket}"
                raise missing_bucket_error(self.bucket, command) from None
            entries = [_to_entry(resource) for resource in page.get("items", [])]
            yield ListingPage(entries, page.get("prefixes", []))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _download(self, key: str, generation: Generation | None = None, **span: int) -> bytes:
        """Download an object, or only the byte range that `span` gives as `start` and `end`."""
        blob = self._blob(key, generation=generation)
        # The library cannot verify a range, so `read_chunks` verifies the checksum.
        data: bytes = self._call(blob.download_as_bytes, writes=False, checksum=None, **span)
        return data

    def read(self, key: str) -> bytes:
        return self._download(key)

    def read_range(self, entry: ObjectInfo, start: int, stop: int) -> bytes:
        return self._download(entry.key, entry.generation, start=start, end=stop - 1)

    def read_chunks(self, entry: ObjectInfo, chunk_bytes: int) -> Iterator[bytes]:
        if entry.is_transcoded:
            yield self._download(entry.key, entry.generation)
            return
        checksum = 0
        for start in range(0, entry.size, chunk_bytes):
            chunk = self.read_range(entry, start, min(start + chunk_bytes, entry.size))
            checksum = google_crc32c.extend(checksum, chunk)
            yield chunk
        if entry.checksum and _encode_crc32c(checksum) != entry.checksum:
            raise ChecksumError

    def write(self, key: str, data: bytes, if_generation: Generation | None) -> None:
        blob = self._blob(key)
        blob.crc32c = _encode_crc32c(google_crc32c.value(data))
        blob.upload_from_string(
            data,
            content_type(key),
            if_generation_match=if_generation,
            **self._upload_options(len(data)),
        )

    def upload(self, key: str, content: UploadContent, chunk_bytes: int) -> None:
        blob = self._blob(key, chunk_size=chunk_bytes)
        blob.metadata = {"sha256": content.sha256}
        blob.crc32c = _encode_crc32c(content.crc32c)
        try:
            # Given a size, the library would ignore `chunk_bytes` for files of up to 8 MiB.
            blob.upload_from_file(_ContentStream(content), **self._upload_options(content.size))
        except ValueError:
            # The library cannot continue after GCS has stored only a part of a chunk.
            raise UploadDroppedError from None

    def _upload_options(self, size: int) -> dict[str, Any]:
        """Return the keyword arguments for the library's upload of `size` bytes."""
        send_seconds = _LARGE_SEND_SECONDS if size > _LARGE_UPLOAD_BYTES else READ_TIMEOUT_SECONDS
        return {
            # GCS refuses to finish an upload that does not match `blob.crc32c`. The library's own
            # check comes later, and deletes the object on a mismatch without the write guard.
            "checksum": None,
            "retry": _client().upload_retry(self.bucket),
            "timeout": (send_seconds, READ_TIMEOUT_SECONDS),
        }

    def copy_from(self, bucket: str, source: str, key: str) -> None:
        source_blob = Gcs(bucket)._blob(source)
        rewrite = self._blob(key).rewrite
        token = None
        while True:
            token, _, _ = self._call(rewrite, writes=True, source=source_blob, token=token)
            if token is None:
                return

    def delete(self, key: str, if_generation: Generation | None) -> None:
        self._call(self._blob(key).delete, writes=True, if_generation_match=if_generation)
