"""Writes down the public surface and the shape of the stored records, for the tests to hold to.

It only adds: a name that users may rely on is never taken out, and a format is never rewritten.
"""

import importlib
import inspect
import json
import pkgutil
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from prefect import Task
from pydantic import BaseModel

from t2tflow import _records, errors, flows, params, results, role, serving, tasks
from t2tflow._cli import parser
from t2tflow._records.record import Record
from t2tflow._storage.digests import value_digest

HOME = Path(__file__).parents[1] / "tests" / "fixtures" / "promises"
SURFACE, FORMATS = HOME / "surface.txt", HOME / "formats.json"


def _members(public: object) -> list[str]:
    if isinstance(public, type) and issubclass(public, BaseModel):
        return list(public.model_fields)
    if inspect.isfunction(function := public.fn if isinstance(public, Task) else public):
        return [name for name in inspect.signature(function).parameters if name[0] != "_"]
    if isinstance(public, type):
        return [name for name in vars(public) if not name.startswith("_")]
    return []


def surface() -> set[tuple[str, str]]:
    """Each public name, with the module, class, function or command that has it."""
    found = set()
    for module in (errors, flows, params, results, role, serving, tasks):
        for name in module.__all__:
            found.add((name, module.__name__))
            found |= {(member, name) for member in _members(getattr(module, name))}
    for verb, command in parser._build()[1].items():
        found |= {(option, verb) for option in command._option_string_actions}
    return found


def promised_surface() -> set[tuple[str, str]]:
    lines = (line.split() for line in SURFACE.read_text().splitlines())
    return {(name, owner) for name, *owners in lines for owner in owners}


def _kinds_of(base: type[Record]) -> Iterator[type[Record]]:
    for kind in base.__subclasses__():
        if kind.__module__.startswith(_records.__name__):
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


def promised_formats() -> dict[str, str]:
    return dict(json.loads(FORMATS.read_text()))


if __name__ == "__main__":
    by_name = groupby(sorted(surface() | promised_surface()), key=lambda pair: pair[0])
    rows = [" ".join([name, *(owner for _, owner in pairs)]) for name, pairs in by_name]
    SURFACE.write_text("\n".join(rows) + "\n")
    FORMATS.write_text(json.dumps(formats() | promised_formats(), indent=1, sort_keys=True) + "\n")
