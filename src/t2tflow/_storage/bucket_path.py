"""A `gs://` or `s3://` address with the part of the `pathlib.Path` interface that t2tflow uses.

`BucketPath` is deliberately not `os.PathLike`, so passing one to code that expects a local file
fails at once. universal-pathlib does not fit: it treats a denied request as a missing file, and its
`mkdir` creates buckets.
"""

import fnmatch
import functools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath

from t2tflow._storage.gcs import Gcs
from t2tflow._storage.s3 import S3
from t2tflow._storage.store import Generation, ObjectInfo, Store
from t2tflow.errors import InputError

STORES: dict[str, type[Store]] = {"gs": Gcs, "s3": S3}
PREFIXES = tuple(f"{scheme}://" for scheme in STORES)
_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")


@dataclass(frozen=True, kw_only=True)
class Blob(ObjectInfo):
    """An object's metadata together with its address."""

    path: "BucketPath"


@functools.total_ordering
class BucketPath:
    """The address of an object or a directory in a bucket. Most methods mirror `pathlib.Path`.

    `key` is the path inside the bucket, without leading or trailing slashes. A directory exists
    only as the common prefix of the objects below it.
    """

    def __init__(self, bucket: str, key: str = "", scheme: str = "gs") -> None:
        self.bucket = bucket
        self.key = key
        self.scheme = scheme

    @classmethod
    def parse(cls, address: str) -> "BucketPath":
        """Parse an address such as `gs://bucket/path`, and raise `InputError` if it is invalid."""
        scheme, _, rest = address.partition("://")
        bucket, _, key = rest.partition("/")
        parts = [part for part in key.split("/") if part]
        if not _BUCKET_NAME.fullmatch(bucket) or {".", ".."} & set(parts):
            raise InputError(
                f"{address} is not an address on {STORES[scheme].title}.",
                f"Write {scheme}://BUCKET/PATH, with a bucket's name of 3 or more characters in "
                "lower case, and no . or .. in the path.",
            )
        return cls(bucket, "/".join(parts), scheme)

    @property
    def store(self) -> Store:
        """The `Store` that sends requests to this path's bucket."""
        return STORES[self.scheme](self.bucket)

    def with_key(self, key: str) -> "BucketPath":
        """Return the address of `key` in the same bucket."""
        return BucketPath(self.bucket, key, self.scheme)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".removesuffix("/")

    def __repr__(self) -> str:
        return f"BucketPath({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BucketPath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __lt__(self, other: object) -> bool:
        return str(self) < str(other)

    def __truediv__(self, name: str | PurePath) -> "BucketPath":
        return self._with_posix_path(self._posix_path / name)

    @property
    def _posix_path(self) -> PurePosixPath:
        """The key as an absolute POSIX path, which provides the operations on names."""
        return PurePosixPath("/", self.key)

    def _with_posix_path(self, path: PurePosixPath) -> "BucketPath":
        """Return the address in the same bucket whose key is the POSIX path `path`."""
        return self.with_key(str(path).lstrip("/"))

    @property
    def name(self) -> str:
        return self._posix_path.name

    @property
    def stem(self) -> str:
        return self._posix_path.stem

    @property
    def parent(self) -> "BucketPath":
        return self._with_posix_path(self._posix_path.parent)

    def with_name(self, name: str) -> "BucketPath":
        return self.parent / name

    def relative_to(self, other: object) -> PurePosixPath:
        if not isinstance(other, BucketPath) or other.with_key("") != self.with_key(""):
            raise ValueError(f"{self} is not under {other}")
        return self._posix_path.relative_to(other._posix_path)

    def match(self, pattern: str) -> bool:
        return self._posix_path.match(pattern)

    def blob(self) -> Blob | None:
        """Return the metadata of the object at this address, or None if there is no such object."""
        found = self.blob_with_age()
        return found[0] if found else None

    def blob_with_age(self) -> tuple[Blob, float] | None:
        """Return the object's metadata and its age in seconds, or None if it is missing."""
        with suppress(FileNotFoundError):
            if self.key:
                entry, age = self.store.stat(self.key)
                return Blob(**vars(entry), path=self), age
        return None

    def _listing_prefix(self, name_prefix: str = "") -> str:
        """Return the key prefix for listing the entries whose names start with `name_prefix`."""
        return f"{self.key}/{name_prefix}".lstrip("/")

    def blobs_under(self) -> list[Blob]:
        """Return every object below this directory, at any depth.

        Keys with an empty, `.` or `..` component are skipped, since no local file could match them.
        """
        return [
            Blob(**vars(entry), path=self.with_key(entry.key))
            for page in self.store.list_pages(self._listing_prefix())
            for entry in page.entries
            if not {"", ".", ".."} & set(entry.key.split("/"))
        ]

    def _children(self, name_prefix: str = "") -> list["BucketPath"]:
        """Return this directory's files and subdirectories whose names start with `name_prefix`."""
        keys = {
            key.removesuffix("/")
            for page in self.store.list_pages(self._listing_prefix(name_prefix), recursive=False)
            for key in (*page.prefixes, *(entry.key for entry in page.entries))
        }
        valid_keys = (
            key for key in keys - {self.key} if key.rpartition("/")[2] not in ("", ".", "..")
        )
        return list(map(self.with_key, sorted(valid_keys)))

    def list_directories_and_files(self) -> tuple[set[str], set[str]]:
        """Return the names of this directory's subdirectories and files, from one listing."""
        prefix = self._listing_prefix()
        pages = list(self.store.list_pages(prefix, recursive=False))
        subdirectories = {
            key.removeprefix(prefix).rstrip("/") for page in pages for key in page.prefixes
        }
        files = {entry.key.removeprefix(prefix) for page in pages for entry in page.entries}
        return subdirectories - {"", ".", ".."}, files - {""}

    def iterdir(self) -> Iterator["BucketPath"]:
        return iter(self._children())

    def glob(self, pattern: str) -> Iterator["BucketPath"]:
        """Yield the files and directories that match `pattern`. `**` matches only one level."""
        first, _, rest = pattern.partition("/")
        literal_prefix = re.split(r"[*?[]", first)[0]
        if rest and literal_prefix == first:
            yield from (self / first).glob(rest)
            return
        for child in self._children(literal_prefix):
            if fnmatch.fnmatchcase(child.name, first):
                yield from child.glob(rest) if rest else [child]

    def is_file(self) -> bool:
        return self.blob() is not None

    def is_dir(self) -> bool:
        return any(
            page.entries for page in self.store.list_pages(self._listing_prefix(), max_results=1)
        )

    def is_symlink(self) -> bool:
        return False

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def mkdir(self, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing, since a bucket has no directories to create."""

    def read_bytes(self) -> bytes:
        if not self.key:
            raise FileNotFoundError(2, "No such object", str(self))
        return self.store.read(self.key)

    def read_text(self, errors: str = "strict") -> str:
        return self.read_bytes().decode(errors=errors)

    def write_bytes(self, data: bytes, *, if_generation: Generation | None = None) -> None:
        """Write the object atomically.

        With `if_generation`, raise `FileExistsError` unless the object has that generation. The
        generation 0 requires that the object does not exist yet.
        """
        self.store.write(self.key, data, if_generation)

    def unlink(self, missing_ok: bool = True, *, if_generation: Generation | None = None) -> None:
        """Delete the object. With `if_generation`, only if the object has that generation.

        A missing object is never an error, whatever `missing_ok` says, because the retry of a
        delete that succeeded finds nothing.
        """
        with suppress(FileNotFoundError):
            self.store.delete(self.key, if_generation)
