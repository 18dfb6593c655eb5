"""What t2tflow needs of a kind of bucket.

Repeats a request to a bucket until it is answered, or a deadline passes.

Lets a process that may have been replaced ask, before each write, whether it has been.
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
"""What a condition names: GCS's generation, or S3's ETag. 0 stands for no object."""


@dataclass(frozen=True)
class Entry:
    """What a store says of one object."""

    key: str
    size: int
    generation: Generation
    change: int
    """Grows with time, and differs whenever the content does. It fits a modification time."""
    checksum: str | None
    """The store's own. The same bytes, uploaded in the same way, give the same one."""
    sha256: str | None
    """Known for the files that t2tflow uploaded, though not from a listing of S3."""
    is_transcoded: bool = False
    """Stored gzipped and served plain, so that neither its size nor its checksum applies."""


@dataclass(frozen=True)
class Page:
    entries: list[Entry]
    prefixes: list[str]


@dataclass(frozen=True)
class Content:
    """The first `size` bytes of a file, which may be growing."""

    file: IO[bytes]
    size: int
    crc32c: int
    sha256: str

    def piece(self, start: int, most: int) -> bytes:
        self.file.seek(start)
        return self.file.read(min(most, self.size - start))


class UploadDroppedError(Exception):
    """The store has forgotten an upload that was under way."""


class DamagedError(Exception):
    """Bytes do not have the checksum that they should."""


def content_type(key: str) -> str:
    return "text/html; charset=utf-8" if key.endswith(".html") else "text/plain"


def no_such_bucket(bucket: str, command: str) -> InputError:
    return InputError(
        f"There is no bucket named {bucket}.", f"Check its name, or create it: {command}"
    )


class Store(ABC):
    """One bucket.

    A missing object is a `FileNotFoundError`, and a condition that fails a `FileExistsError`.
    Each write is atomic.
    """

    title: ClassVar[str]
    can_delete_conditionally: ClassVar[bool]

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    @abstractmethod
    def entry(self, key: str) -> tuple[Entry, float]:
        """With its age by the store's own clock, so that machines need not agree on the time."""

    @abstractmethod
    def pages(self, prefix: str, *, flat: bool = True, most: int | None = None) -> Iterator[Page]:
        """Any page may be empty. Unless `flat`, what lies in a directory is given as its prefix."""

    @abstractmethod
    def read(self, key: str) -> bytes: ...

    @abstractmethod
    def read_range(self, entry: Entry, start: int, stop: int) -> bytes:
        """Of just this generation."""

    @abstractmethod
    def read_chunks(self, entry: Entry, chunk_bytes: int) -> Iterator[bytes]:
        """Of just this generation. A `DamagedError` comes after the last one."""

    @abstractmethod
    def write(self, key: str, data: bytes, if_generation: Generation | None) -> None: ...

    @abstractmethod
    def upload(self, key: str, content: Content, chunk_bytes: int) -> None:
        """May raise `UploadDroppedError` or `DamagedError`, and then nothing has appeared."""

    @abstractmethod
    def copy_from(self, bucket: str, source: str, key: str) -> None:
        """From a bucket of the same kind. May raise `UploadDroppedError`."""

    @abstractmethod
    def delete(self, key: str, if_generation: Generation | None) -> None: ...


_checks: list[Callable[[], object]] = []


def put_up(check: Callable[[], object]) -> None:
    """`check` may read, and does not return if this process must not write."""
    _checks.append(check)


def before_write() -> None:
    for check in _checks:
        check()


PATIENCE_SECONDS = 120.0
# Before any request has been answered, silence more likely means that there is no network.
FIRST_PATIENCE_SECONDS = 20.0
SILENCE_SECONDS = 60.0

Answer = TypeVar("Answer")


def is_in_a_pod() -> bool:
    """Its network and its credentials may come up some time after it does."""
    return "KUBERNETES_SERVICE_HOST" in os.environ


def brief(error: object) -> str:
    """Without query strings and passwords: an upload's address is a credential."""
    text = re.sub(r"\?\S+|(?<=//)[^/\s]+@", "", str(error).strip().rpartition("\n")[2])
    return text[:300] or type(error).__name__


class _TransientError(Exception):
    pass


class PatientClient(ABC):
    _has_answered = False

    @abstractmethod
    def _is_transient(self, error: Exception, seconds: float) -> bool:
        """`seconds` have passed since the first attempt."""

    @abstractmethod
    def _refusal(self, error: Exception, place: str) -> Exception:
        """What the caller gets for an error that will not pass."""

    def _describe(self, error: Exception) -> str:
        return brief(error)

    def _patiently(
        self, request: Callable[[], Answer], place: str, *, writes: bool, once: bool = False
    ) -> Answer:
        is_expected = self._has_answered or is_in_a_pod()
        patience = 0 if once else PATIENCE_SECONDS if is_expected else FIRST_PATIENCE_SECONDS
        started = time.monotonic()

        def attempt() -> Answer:
            # At each attempt: a process may have been replaced during the outage that it waits out.
            if writes:
                before_write()
            try:
                answer = request()
            except Exception as error:
                if self._is_transient(error, time.monotonic() - started):
                    raise _TransientError(self._describe(error)) from None
                refusal = self._refusal(error, place)
                self._has_answered |= isinstance(refusal, FileNotFoundError | FileExistsError)
                raise refusal from None
            self._has_answered = True
            return answer

        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(_TransientError),
                wait=tenacity.wait_exponential(0.1, max=5) + tenacity.wait_random(0, 0.1),
                stop=tenacity.stop_after_delay(patience),
                reraise=True,
            )(attempt)
        except _TransientError as error:
            raise _ContactLostError(
                f"{place} has not answered for {patience:g} s: {error}",
                "Check the network. The same command then goes on.",
            ) from None
