"""The base of every stored record."""

import json
from typing import ClassVar, Self

from pydantic import BaseModel

from t2tflow._records import migrations
from t2tflow._storage import Location
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError


class Record(BaseModel):
    """A JSON file that t2tflow writes, and that every later release has to read."""

    file_name: ClassVar[str]
    """The name of the file, or a pattern where a directory has many."""
    format_version: int = 1
    """The version of this kind of record. Raising it needs an entry in `migrations.MIGRATIONS`."""

    def write(self, path: Location) -> None:
        """Write the record to `path` atomically."""
        write_atomically(path, self.model_dump_json(indent=1) + "\n")

    @classmethod
    def read(cls, path: Location) -> Self | None:
        """Return the record at `path` in the current format, or None if there is no such file.

        Raises:
            InputError: If the record is damaged, or was written by a newer t2tflow.
        """
        try:
            stored = json.loads(path.read_bytes())
            version = cls.model_fields["format_version"].default
            if stored["format_version"] > version:
                raise InputError(
                    f"{path} was written by a newer t2tflow, in format {stored['format_version']}.",
                    "Upgrade t2tflow.",
                )
            if stored["format_version"] < version:
                migrations.upgrade(stored, path, cls.file_name, version)
            return cls.model_validate(stored)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"The record {path} is damaged.", "Restore it from a copy, or move it away."
            ) from None
