"""The interface that GCS and S3 both implement, and the machinery that the two share.

That machinery is a client base class that retries a request until a deadline, and write guards,
which stop a process that has been replaced from writing any further.
"""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, ClassVar, TypeVar

import tenacity

from t2tflow.errors import InputError, _ContactLostError

Generation = int | str
"""A version of an object, for conditional writes: GCS's generation or S3's ETag.

The value 0 stands for "the object does not exist".
"""


@dataclass(frozen=True)
class ObjectInfo:
    """The metadata that a store reports for one object."""

    key: str
    size: int
    generation: Generation
    change_token: int
    """A number that grows with time and differs whenever the content does.

    It is in the range of a modification time in nanoseconds, and staged copies store it as theirs.
    """
    checksum: str | None
    """The store's own checksum. The same bytes, uploaded in the same way, give the same one."""
    sha256: str | None
    """The SHA-256 digest, if t2tflow uploaded the file. A listing of S3 does not include it."""
    is_transcoded: bool = False
    """True if it is stored gzipped but served plain, so `size` and `checksum` do not apply."""


@dataclass(frozen=True)
class ListingPage:
    """One page of a bucket listing: its objects, and the prefixes of its subdirectories."""

    entries: list[ObjectInfo]
    prefixes: list[str]


@dataclass(frozen=True)
class UploadContent:
    """The data to upload: the first `size` bytes of a file, which may still be growing."""

    file: IO[bytes]
    size: int
    crc32c: int
    sha256: str

    def read_at(self, start: int, max_bytes: int) -> bytes:
        """Return up to `max_bytes` bytes from offset `start`, and nothing beyond `size`."""
        self.file.seek(start)
        return self.file.read(min(max_bytes, self.size - start))


class UploadDroppedError(Exception):
    """The store has forgotten an upload that was in progress, so the upload must restart."""


class ChecksumError(Exception):
    """The transferred bytes do not match their expected checksum."""


def content_type(key: str) -> str:
    """Return the MIME type with which `Store.write` stores the object `key`."""
    return "text/html; charset=utf-8" if key.endswith(".html") else "text/plain"


def missing_bucket_error(bucket: str, create_command: str) -> InputError:
    """Return the error for a bucket that does not exist, with the command that would create it."""
    return InputError(
        f"There is no bucket named {bucket}.", f"Check its name, or create it: {create_command}"
    )


class Store(ABC):
    """The operations that t2tflow needs from one bucket.

    A missing object raises `FileNotFoundError`, and a failed condition raises `FileExistsError`.
    Each write is atomic.
    """

    title: ClassVar[str]
    """The name of the storage service, for messages."""
    can_delete_conditionally: ClassVar[bool]

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    @abstractmethod
    def stat(self, key: str) -> tuple[ObjectInfo, float]:
        """Return an object's metadata and its age in seconds.

        The age is measured by the store's own clock, so that machines need not agree on the time.
        """

    @abstractmethod
    def list_pages(
        self, prefix: str, *, recursive: bool = True, max_results: int | None = None
    ) -> Iterator[ListingPage]:
        """List the objects whose keys start with `prefix`, one page at a time.

        Any page may be empty, and none has more than `max_results` results. Unless `recursive`, a
        subdirectory is reported as a prefix instead of as its objects.
        """

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Return the whole content of the object `key`."""

    @abstractmethod
    def read_range(self, entry: ObjectInfo, start: int, stop: int) -> bytes:
        """Return the bytes from `start` up to `stop` of the generation that `entry` names."""

    @abstractmethod
    def read_chunks(self, entry: ObjectInfo, chunk_bytes: int) -> Iterator[bytes]:
        """Yield the content of exactly the generation that `entry` names, in chunks.

        Raises `ChecksumError` after the last chunk if the content does not match its checksum.
        """

    @abstractmethod
    def write(self, key: str, data: bytes, if_generation: Generation | None) -> None:
        """Write `data` to `key`. With `if_generation`, only if the object has that generation."""

    @abstractmethod
    def upload(self, key: str, content: UploadContent, chunk_bytes: int) -> None:
        """Upload a file's content to `key` in chunks of about `chunk_bytes`.

        If this raises `UploadDroppedError` or `ChecksumError`, no object has been created.
        """

    @abstractmethod
    def copy_from(self, bucket: str, source: str, key: str) -> None:
        """Copy the object `source` in `bucket`, a bucket of the same service, to `key` in this one.

        This may raise `UploadDroppedError`.
        """

    @abstractmethod
    def delete(self, key: str, if_generation: Generation | None) -> None:
        """Delete the object `key`. With `if_generation`, only if the object has that generation."""


_write_guards: list[Callable[[], object]] = []


def add_write_guard(guard: Callable[[], object]) -> None:
    """Register a function that runs before each write of this process.

    `guard` may read from storage. It must not return if this process is not allowed to write.
    """
    _write_guards.append(guard)


def check_write_guards() -> None:
    """Run all registered write guards. Call this immediately before changing shared storage."""
    for guard in _write_guards:
        guard()


# How long a request that fails with transient errors is retried.
RETRY_SECONDS = 120.0
# Until the store has responded once, a failure more likely means that there is no network.
FIRST_CONTACT_RETRY_SECONDS = 20.0
# How long one attempt waits for a silent server.
READ_TIMEOUT_SECONDS = 60.0

Response = TypeVar("Response")


def is_in_pod() -> bool:
    """Return True in a Kubernetes pod, whose network and credentials may come up late."""
    return "KUBERNETES_SERVICE_HOST" in os.environ


def sanitize_error(error: object) -> str:
    """Return the last line of an error's text, shortened and without query strings or passwords.

    Query strings are removed because the URL of an upload is itself a credential.
    """
    text = re.sub(r"\?\S+|(?<=//)[^/\s]+@", "", str(error).strip().rpartition("\n")[2])
    return text[:300] or type(error).__name__


class _TransientError(Exception):
    """A request failed in a way that a retry may fix."""


class RetryingClient(ABC):
    """A base class for storage clients that retry transient errors until a deadline."""

    _has_responded = False

    @abstractmethod
    def _is_transient(self, error: Exception, seconds: float) -> bool:
        """Return True if a retry may fix `error`. `seconds` have passed since the first attempt."""

    @abstractmethod
    def _translate_error(self, error: Exception, address: str) -> Exception:
        """Return the exception to raise for a permanent `error` from the bucket at `address`."""

    def _describe(self, error: Exception) -> str:
        """Return a short description of `error` that is safe to show to the user."""
        return sanitize_error(error)

    def _call_with_retries(
        self, request: Callable[[], Response], address: str, *, writes: bool, once: bool = False
    ) -> Response:
        """Return the result of `request`, retrying transient errors with exponential backoff.

        If `writes`, the write guards run before each attempt. With `once`, there is no retry.
        Raises `_ContactLostError` when the time is up, and the translated error if it is permanent.
        """
        if once:
            retry_seconds = 0.0
        elif self._has_responded or is_in_pod():
            retry_seconds = RETRY_SECONDS
        else:
            retry_seconds = FIRST_CONTACT_RETRY_SECONDS
        started = time.monotonic()

        def attempt() -> Response:
            # Check on every attempt, since this process may have been replaced during an outage.
            if writes:
                check_write_guards()
            try:
                response = request()
            except Exception as error:
                if self._is_transient(error, time.monotonic() - started):
                    raise _TransientError(self._describe(error)) from None
                translated = self._translate_error(error, address)
                self._has_responded |= isinstance(translated, FileNotFoundError | FileExistsError)
                raise translated from None
            self._has_responded = True
            return response

        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(_TransientError),
                wait=tenacity.wait_exponential(0.1, max=5) + tenacity.wait_random(0, 0.1),
                stop=tenacity.stop_after_delay(retry_seconds),
                reraise=True,
            )(attempt)
        except _TransientError as error:
            raise _ContactLostError(
                f"{address} has not responded for {retry_seconds:g} s: {error}",
                "Check the network. Then run the same command again to continue.",
            ) from None
