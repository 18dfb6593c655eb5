"""Writes a user's table back with new columns. A new format is a module, and a line in `WRITERS`.

A writer's `write(extended, file)` keeps all of a table that was read from its own format. Of
any other it has the cells, as text.
"""

import bz2
import gzip
import lzma
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import PurePath
from typing import IO, Any

from backports import zstd

from t2tflow._data.readers.table import Table
from t2tflow._data.writers import excel, formats
from t2tflow._data.writers.extended import Extended
from t2tflow.errors import InputError

Writer = Callable[[Extended, IO[bytes]], None]

WRITERS: dict[str, Writer] = {
    ".csv": formats.write_csv,
    ".tsv": formats.write_tsv,
    ".xlsx": excel.write,
    ".parquet": formats.write,
    ".jsonl": formats.write_lines,
    ".ndjson": formats.write_lines,
    ".json": formats.write_array,
}
_PACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}


def writer_for(name: str, table: Table) -> Writer:
    """By the file's name. One that has the input's suffix, or none, gets the input's format."""
    given, source = PurePath(name.lower()), PurePath(table.path.name.lower())
    pack = _PACKERS.get(given.suffix)
    suffix = PurePath(given.stem).suffix if pack else given.suffix
    keeps_format = not suffix or suffix in source.suffixes
    write = WRITERS.get(suffix) or (_own_writer(table, suffix) if keeps_format else None)
    if write is None:
        raise InputError(
            f"t2tflow cannot write a table as {name}.",
            f"End --output in one of {', '.join(WRITERS)}, or in .txt for the answers alone.",
        )
    if pack and write is excel.write:
        raise InputError(f"A workbook is compressed already, so {name} will not do.", "Use .xlsx.")

    def write_checked(extended: Extended, file: IO[bytes]) -> None:
        if write is not excel.write and excel.is_from_workbook(extended):
            excel.check_has_all_values(extended)
        with pack(file, "wb") if pack else nullcontext(file) as target:
            write(extended, target)

    return write_checked


def _own_writer(table: Table, suffix: str) -> Writer | None:
    form = table.form
    if form.records:
        return formats.write_lines if table.unit == "line" else formats.write_array
    if form.sheet:
        return None if suffix else excel.write
    return formats.write if form.is_parquet else formats.write_alike if form.separator else None
