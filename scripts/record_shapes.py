"""Pins the shape of each kind of stored record, so that a test notices when one changes.

Run it after adding a kind of record or raising a `format_version`. It only adds entries: the shape
of a format version that is already pinned is never rewritten.
"""

import importlib
import json
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from t2tflow import _records
from t2tflow._records.record import Record
from t2tflow._storage.digests import value_digest

PINNED = Path(__file__).parents[1] / "tests" / "fixtures" / "record_shapes.json"


def _kinds_of(base: type[Record]) -> Iterator[type[Record]]:
    for kind in base.__subclasses__():
        if kind.__module__.startswith("t2tflow."):
            yield from (kind, *_kinds_of(kind))


def shape(model: type[BaseModel]) -> list[str]:
    """A line for each field, however deep: its path, type and default, and no class's name."""
    schema = model.model_json_schema()

    def lines(path: str, about: dict[str, Any]) -> Iterator[str]:
        if "$ref" in about:
            about = schema["$defs"][about["$ref"].rpartition("/")[2]] | about
        inner = {f".{name}": part for name, part in about.get("properties", {}).items()}
        for key in ("anyOf", "prefixItems"):
            inner |= {f"[{key} {n}]": part for n, part in enumerate(about.get(key, ()))}
        for key in ("items", "additionalProperties"):
            inner |= {f"[{key}]": about[key]} if isinstance(about.get(key), dict) else {}
        yield f"{path} {[about.get(key) for key in ('type', 'format', 'enum', 'default')]}"
        for step, part in inner.items():
            yield from lines(path + step, part)

    return sorted(lines("", schema))


def record_kinds() -> dict[str, type[Record]]:
    """Return each kind of record under the name of its file."""
    for module in pkgutil.iter_modules(_records.__path__, f"{_records.__name__}."):
        importlib.import_module(module.name)
    importlib.import_module("t2tflow._data.examples")
    return {kind.file_name: kind for kind in _kinds_of(Record) if hasattr(kind, "file_name")}


def format_version(kind: type[Record]) -> int:
    return int(kind.model_fields["format_version"].default)


def formats() -> dict[str, str]:
    """From each record's file, with its format version, to a digest of its shape."""
    return {
        f"{name} {format_version(kind)}": value_digest(shape(kind))[:12]
        for name, kind in record_kinds().items()
    }


def pinned_formats() -> dict[str, str]:
    return dict(json.loads(PINNED.read_text()))


if __name__ == "__main__":
    PINNED.write_text(json.dumps(formats() | pinned_formats(), indent=1, sort_keys=True) + "\n")
