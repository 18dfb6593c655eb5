"""A directory of search indexes, each of which is a numbered version.

A version is a copy of an export, with an index of that model's vectors in a folder inside it. The
two thus appear in one step, and are copied, served and deleted together.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import JsonValue

from t2tflow._config.outputs import Similarity
from t2tflow._records.exports import (
    MANIFEST,
    complete_versions,
    list_export_files,
    numbered_versions,
)
from t2tflow._records.model_scores import ModelScore
from t2tflow._records.record import Record
from t2tflow._records.serving_dir import model_id
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow._storage.removal import remove_files
from t2tflow._storage.staging import remove_cached_copies
from t2tflow.errors import InputError

INDEX = "index"
# Each of these has an entry for every row of the collection that has a text.
VECTORS = f"{INDEX}/vectors.npy"
ENTRIES = f"{INDEX}/entries.npy"
TEXTS = f"{INDEX}/texts.bin"
NEIGHBOURS = f"{INDEX}/vectors.faiss"
INDEX_FILES = (VECTORS, ENTRIES, TEXTS, NEIGHBOURS)
# An entry's row in the collection, the hash of its text, and where that text lies in `TEXTS`.
ENTRY_FIELDS = [("row", "<u8"), ("hash", "<u8"), ("start", "<u8"), ("end", "<u8")]

_REBUILD_REMEDY = "Run `t2tflow index` again."


class IndexRecord(Record):
    """What an index holds, and the model that its vectors are from."""

    file_name = f"{INDEX}/index.json"
    model: str
    """The `model_id` of the export that the index lies in."""
    features: dict[str, JsonValue]
    """The model's extra features, as the documents got them."""
    similarity: Similarity
    """With "cosine", the stored vectors have a length of 1."""
    collection: str
    """A digest of the texts and their rows."""
    rows: int
    candidates: int
    """How many of the approximate nearest neighbours a search scores exactly."""
    scores: list[ModelScore] = []
    """The model's scores, since its copy in the index cannot be traced to its run."""
    sha256: dict[str, str]
    """The digest of each of `INDEX_FILES`."""


def has_index(export: Location) -> bool:
    """Return True if `export` is a version of an index, whole or not."""
    return any((export / INDEX).glob("*"))


def read_intact_index(version: Location, copy: Path) -> IndexRecord:
    """Return the record of a version's index, after checking the files of its local `copy`.

    Raises `InputError` if the index is damaged, or is another model's than the one beside it.
    """
    record = IndexRecord.read(copy / IndexRecord.file_name)
    if record is None:
        raise InputError(f"The index in {version} lacks {IndexRecord.file_name}.", _REBUILD_REMEDY)
    if record.model != model_id(copy):
        raise InputError(f"The index in {version} was made with another model.", _REBUILD_REMEDY)
    for name in INDEX_FILES:
        if not (copy / name).is_file() or file_digest(copy / name) != record.sha256.get(name):
            raise InputError(f"In {version}, {name} is missing or altered.", _REBUILD_REMEDY)
    return record


@dataclass(frozen=True)
class IndexDir:
    """The directory that `t2tflow index` writes to, and that a server watches."""

    path: Location

    @property
    def records(self) -> Location:
        """The subdirectory for the lock, for unfinished work, and for the logs of the command."""
        return self.path / "t2tflow"

    @property
    def lock(self) -> Location:
        return self.records / "index.lock"

    def versions(self) -> list[Location]:
        """Return the complete versions, newest first."""
        return list(complete_versions(self.path))

    def next_version(self) -> Location:
        """Return the path that a new version gets."""
        numbers = (int(entry.name) for entry in numbered_versions(self.path))
        return self.path / str(max(numbers, default=0) + 1)

    def check_usable(self, option: str) -> None:
        """Raise `InputError` if the directory is a model's, or holds models without an index."""
        is_model = (self.path / MANIFEST).is_file() or any(self.records.glob("*.json"))
        if is_model or not all(map(has_index, self.versions())):
            raise InputError(
                f"{option} {self.path} holds a run or a model, and an index needs a directory of "
                "its own.",
                "Choose another.",
            )

    def remove_all_but(self, keep: int) -> None:
        """Delete the files that t2tflow wrote for all versions but the newest `keep`."""
        for version in set(numbered_versions(self.path)).difference(self.versions()[:keep]):
            with suppress(InputError):
                if IndexRecord.read(version / IndexRecord.file_name):
                    files = list_export_files(version)
                    files += [version / name for name in (*INDEX_FILES, IndexRecord.file_name)]
                    remove_files(self.path, files)
                    remove_cached_copies(files)
