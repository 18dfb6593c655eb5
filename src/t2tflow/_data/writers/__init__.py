"""Writes a user's table back with new columns.

A writer is a function `write(extended, file)`. It preserves everything in a table that was read
from its own format. From any other format it gets only the cells, as text. To add a format, write
such a function and list it in `WRITERS`.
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
from t2tflow._data.writers.extended import ExtendedTable
from t2tflow.errors import InputError

Writer = Callable[[ExtendedTable, IO[bytes]], None]

WRITERS: dict[str, Writer] = {
    ".csv": formats.write_csv,
    ".tsv": formats.write_tsv,
    ".xlsx": excel.write,
    ".parquet": formats.write_parquet,
    ".jsonl": formats.write_json_lines,
    ".ndjson": formats.write_json_lines,
    ".json": formats.write_json_array,
}
_COMPRESSORS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}


def writer_for(name: str, table: Table) -> Writer:
    """Return the writer for an output file name, with compression if the name asks for it.

    A name that has the input's suffix, or no suffix, gets the input's format. Raises `InputError`
    if the format cannot be written.
    """
    output = PurePath(name.lower())
    source = PurePath(table.path.name.lower())
    compress = _COMPRESSORS.get(output.suffix)
    suffix = PurePath(output.stem).suffix if compress else output.suffix

    write = WRITERS.get(suffix)
    if write is None and (not suffix or suffix in source.suffixes):
        write = _input_format_writer(table, suffix)
    if write is None:
        raise InputError(
            f"t2tflow cannot write a table as {name}.",
            f"End --output in one of {', '.join(WRITERS)}, or in .txt for the predictions alone.",
        )
    if compress and write is excel.write:
        raise InputError(f"A workbook is compressed already, so {name} will not do.", "Use .xlsx.")

    def write_checked(extended: ExtendedTable, file: IO[bytes]) -> None:
        if write is not excel.write and excel.is_from_workbook(extended):
            excel.check_formulas_have_values(extended)
        with compress(file, "wb") if compress else nullcontext(file) as target:
            write(extended, target)

    return write_checked


def _input_format_writer(table: Table, suffix: str) -> Writer | None:
    """Return the writer for the format that the table was read from, or None if there is none."""
    storage = table.storage
    if storage.records:
        return formats.write_json_lines if table.unit == "line" else formats.write_json_array
    if storage.sheet:
        return None if suffix else excel.write
    if storage.is_parquet:
        return formats.write_parquet
    if storage.separator:
        return formats.write_with_input_separator
    return None
