"""Writers for CSV, TSV, JSON Lines, JSON arrays and Parquet.

CSV and TSV are written in UTF-8 with a byte-order mark, by which Excel recognizes the encoding.
"""

import codecs
import csv
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

from t2tflow._data.readers.input_file import open_seekable
from t2tflow._data.readers.json_records import JsonNumber
from t2tflow._data.readers.separators import NO_SEPARATOR
from t2tflow._data.writers.extended import ExtendedTable, Value
from t2tflow._diagnostics.spreadsheet import escape_cell, escape_formula, escape_function_call
from t2tflow.errors import InputError

# JSON allows these characters unescaped, but some readers treat them as line breaks.
_LINE_BREAK_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
_PARQUET_BATCH_ROWS = 8192


def write_csv(extended: ExtendedTable, file: IO[bytes]) -> None:
    """Write CSV with the input's separator, or with commas if the input was a TSV file."""
    keeps_separator = extended.file.suffix == ".csv" or extended.table.storage.separator != "\t"
    _write_delimited(extended, file, _input_separator(extended) if keeps_separator else ",")


def write_tsv(extended: ExtendedTable, file: IO[bytes]) -> None:
    _write_delimited(extended, file, "\t")


def write_with_input_separator(extended: ExtendedTable, file: IO[bytes]) -> None:
    _write_delimited(extended, file, _input_separator(extended))


def _input_separator(extended: ExtendedTable) -> str:
    """Return the input file's separator, or a comma if it had none."""
    return extended.table.storage.separator.replace(NO_SEPARATOR, "") or ","


def _write_delimited(extended: ExtendedTable, file: IO[bytes], separator: str) -> None:
    """Write delimited text, with an apostrophe before cells that a spreadsheet would evaluate."""
    storage = extended.table.storage
    text = codecs.getwriter("utf-8-sig")(file)
    is_unquoted = storage.quotes_are_text and storage.separator == separator
    writer = csv.writer(text, delimiter=separator)
    escape = escape_function_call if storage.separator else escape_formula

    def write_row(cells: list[str]) -> None:
        if is_unquoted:
            text.write(separator.join(cell.replace(separator, " ") for cell in cells) + "\n")
        else:
            writer.writerow(cells)

    if header := extended.header:
        write_row(list(map(escape, header)))
    escaped_cells = 0
    for cells, values, overflow in extended.cells():
        # The user's own numbers and dates are meant as such, whereas a prediction is text.
        row = [*map(escape, cells), *map(_format_new_value, values), *map(escape, overflow)]
        before = (*cells, *values, *overflow)
        escaped_cells += sum(
            isinstance(old, str) and old != new for old, new in zip(before, row, strict=True)
        )
        write_row(row)

    if escaped_cells:
        noun = "cells" if escaped_cells > 1 else "cell"
        extended.notes.append(
            f"An apostrophe stands before {escaped_cells:,} {noun}, which a "
            "spreadsheet would not keep as text. .xlsx, .jsonl and .parquet need none."
        )


def _format_new_value(value: Value) -> str:
    """Return a new column's value as a cell. A string is escaped so that it stays text."""
    if isinstance(value, str):
        return escape_cell(value)
    return "" if value is None else str(value)


def write_json_lines(extended: ExtendedTable, file: IO[bytes]) -> None:
    for record in _iter_json_records(extended):
        file.write(f"{record}\n".encode(errors="backslashreplace"))


def write_json_array(extended: ExtendedTable, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, record in enumerate(_iter_json_records(extended, only_json=True)):
        comma = "," if number else ""
        file.write(f"{comma}\n{record}".encode(errors="backslashreplace"))
    file.write(b"\n]\n")


def _to_json(value: object) -> str:
    """Return a value as JSON, with numbers exactly as they were written in the input."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_to_json(k)}: {_to_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_to_json, value))}]"
    if isinstance(value, JsonNumber):
        return value
    return json.dumps(value, ensure_ascii=False).translate(_LINE_BREAK_ESCAPES)


def _iter_json_records(extended: ExtendedTable, *, only_json: bool = False) -> Iterator[str]:
    """Yield each output record as JSON text, with the new fields added.

    An input line that is not a JSON object is passed through, as a JSON string if `only_json` is
    set. Raises `InputError` if a record already has a field with a new column's name.
    """
    table = extended.table
    keys = extended.keys
    if table.storage.records is None:
        for cells, values, _ in extended.cells():
            if any(cells):
                yield _to_json(dict(zip(keys, (*cells, *values), strict=True)))
        return

    lines = (line.strip() for line in extended.file.lines() if line.strip())
    for (number, record), (_, values) in zip(table.storage.records(), extended.rows, strict=True):
        line = next(lines) if table.unit == "line" else None
        if not isinstance(record, dict):
            if line is None:
                yield _to_json(record)
            else:
                yield _to_json(line) if only_json else line
            continue
        if clashes := record.keys() & extended.new_columns.keys():
            raise InputError(
                f"{table.unit.capitalize()} {number:,} of {table.path} has a field "
                f"{min(clashes)!r}.",
                "Give another name with --answer-column.",
            )
        yield _to_json(record | dict(zip(extended.new_columns, values, strict=True)))


def write_parquet(extended: ExtendedTable, file: IO[bytes]) -> None:
    """Write Parquet, a batch of rows at a time. A Parquet input keeps its column types."""
    # Imported here, since it is large and most files are text.
    import pyarrow.parquet

    arrow_types = {str: pyarrow.string(), float: pyarrow.float64()}
    new = [pyarrow.field(name, arrow_types[kind]) for name, kind in extended.new_columns.items()]
    if extended.table.storage.is_parquet:
        source = pyarrow.parquet.ParquetFile(open_seekable(extended.file.path))
        schema = pyarrow.schema([*source.schema_arrow, *new], source.schema_arrow.metadata)
        batches = _extend_parquet_batches(extended, source)
    else:
        old = [pyarrow.field(name, arrow_types[str]) for name in extended.keys[: -len(new)]]
        schema = pyarrow.schema(old + new)
        batches = _text_batches(extended)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for columns in batches:
            writer.write_batch(pyarrow.record_batch(columns, schema=schema))


def _extend_parquet_batches(extended: ExtendedTable, source: Any) -> Iterator[list[Any]]:
    """Yield the columns of each batch of the input Parquet file, followed by the new columns."""
    for batch in source.iter_batches(_PARQUET_BATCH_ROWS):
        values = [values for _, values in itertools.islice(extended.rows, batch.num_rows)]
        yield [*batch.columns, *map(list, zip(*values, strict=True))]


def _text_batches(extended: ExtendedTable) -> Iterator[list[Any]]:
    """Yield batches of columns for an input that is not Parquet, with its cells as strings."""
    rows = ((*cells, *values) for cells, values, _ in extended.cells() if any(cells))
    while batch := list(itertools.islice(rows, _PARQUET_BATCH_ROWS)):
        yield list(map(list, zip(*batch, strict=True)))
