"""SHA-256 digests of files, values and Python packages, on a disk or in a bucket."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from t2tflow._storage import BucketPath, Location, parallel_map, relative_name
from t2tflow._storage.staging import original_location, stage_directory
from t2tflow._storage.transfer import read_chunks, require_blob


def file_digest(path: Location) -> str:
    """Return a file's SHA-256 digest. An object whose metadata has the digest is not downloaded."""
    if isinstance(path, Path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    blob = require_blob(path)
    if blob.sha256:
        return blob.sha256
    digest = hashlib.sha256()
    for chunk in read_chunks(blob):
        digest.update(chunk)
    return digest.hexdigest()


def value_digest(*values: object) -> str:
    """Return the SHA-256 digest of `values` as JSON, using `str` for non-JSON types."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def package_files(package: Path, is_wanted: Callable[[Path], bool]) -> list[Path]:
    """Return the files of a Python package, at any depth, for which `is_wanted` is True.

    The package may be an entire project, so virtual environments and run directories inside it are
    skipped, as are symlinked directories and those whose names cannot be imported.
    """
    files = []
    for entry in sorted(package.iterdir()):
        if entry.is_file() and is_wanted(entry):
            files.append(entry)
        elif entry.is_dir() and not entry.is_symlink() and entry.name.isidentifier():
            is_venv_or_run = (entry / "pyvenv.cfg").exists() or (entry / "t2tflow").is_dir()
            if not is_venv_or_run:
                files += package_files(entry, is_wanted)
    return files


def python_files(package: Path) -> list[Path]:
    """Return the `.py` files of a package, without those of environments and runs inside it."""
    return package_files(package, lambda file: file.suffix == ".py")


def code_digest(package: Location | None) -> str:
    """Return a digest of the Python files in `package` that does not depend on its location.

    Without a package, the digest is the empty string.
    """
    if package is None:
        return ""
    local = stage_directory(package)
    return value_digest({str(p.relative_to(local)): file_digest(p) for p in python_files(local)})


def size_and_change_token(path: Location) -> tuple[int, int]:
    """Return a file's size, and a number that differs after any write to the file."""
    if isinstance(path, BucketPath):
        blob = require_blob(path)
        return blob.size, blob.change_token

    stat = path.stat()
    if original_location(path) is not path:
        # A staged copy stores its object's change token as its modification time.
        return stat.st_size, stat.st_mtime_ns
    # Unlike the modification time, the inode's change time cannot be set back.
    return stat.st_size, stat.st_ctime_ns


class FileFingerprint(BaseModel):
    """A file's digest, with enough metadata to recognize an unchanged file without reading it."""

    sha256: str
    size: int
    changed_ns: int
    """The file's change token, as `size_and_change_token` returns it."""

    @classmethod
    def from_path(cls, path: Location) -> Self:
        """Return the fingerprint of the file at `path`."""
        size, change_token = size_and_change_token(path)
        return cls(sha256=file_digest(path), size=size, changed_ns=change_token)

    def matches(self, path: Location) -> bool:
        """Return True if the file at `path` can be read and still has this content.

        The file is hashed only if its metadata has changed.
        """
        try:
            size, change_token = size_and_change_token(path)
            if change_token == self.changed_ns and (
                size == self.size or isinstance(path, BucketPath)
            ):
                return True
            return size == self.size and file_digest(path) == self.sha256
        except OSError:
            return False


FileFingerprints = dict[str, FileFingerprint]


def fingerprint_files(directory: Location, paths: Sequence[Location]) -> FileFingerprints:
    """Return the fingerprints of `paths`, keyed by their paths relative to `directory`."""
    names = [str(relative_name(path, directory)) for path in paths]
    return dict(zip(names, parallel_map(FileFingerprint.from_path, paths), strict=True))


def fingerprints_match(directory: Location, fingerprints: FileFingerprints) -> bool:
    """Return True if every fingerprinted file in `directory` still has the same content."""
    return all(
        parallel_map(lambda name: fingerprints[name].matches(directory / name), fingerprints)
    )
