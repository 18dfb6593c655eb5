"""CSV and TSV, in UTF-8 with the mark by which Excel knows that.

JSON Lines, or an array of objects.

Parquet, a batch of rows at a time.
"""

import codecs
import csv
import itertools
import json
from collections.abc import Iterator
from typing import IO, Any

from t2tflow._data.readers.input_file import seekable
from t2tflow._data.readers.json_records import Number
from t2tflow._data.readers.separators import NO_SEPARATOR
from t2tflow._data.writers.extended import Extended
from t2tflow._diagnostics.spreadsheet import as_text, without_call, without_formula
from t2tflow.errors import InputError


def write_csv(extended: Extended, file: IO[bytes]) -> None:
    is_alike = extended.file.suffix == ".csv" or extended.table.form.separator != "\t"
    _write(extended, file, _separator_of(extended) if is_alike else ",")


def write_tsv(extended: Extended, file: IO[bytes]) -> None:
    _write(extended, file, "\t")


def write_alike(extended: Extended, file: IO[bytes]) -> None:
    _write(extended, file, _separator_of(extended))


def _separator_of(extended: Extended) -> str:
    return extended.table.form.separator.replace(NO_SEPARATOR, "") or ","


def _write(extended: Extended, file: IO[bytes], separator: str) -> None:
    form, text = extended.table.form, codecs.getwriter("utf-8-sig")(file)
    is_bare = form.quotes_are_text and form.separator == separator
    writer, guarded = csv.writer(text, delimiter=separator), 0
    guard = without_call if form.separator else without_formula

    def put(cells: list[str]) -> None:
        if is_bare:
            text.write(separator.join(cell.replace(separator, " ") for cell in cells) + "\n")
        else:
            writer.writerow(cells)

    if header := extended.header:
        put(list(map(guard, header)))
    for cells, values, beyond in extended.cells():
        # The user's own numbers and dates are meant as such. An answer is text.
        new = (as_text(v) if isinstance(v, str) else "" if v is None else str(v) for v in values)
        row = [*map(guard, cells), *new, *map(guard, beyond)]
        before = (*cells, *values, *beyond)
        guarded += sum(isinstance(a, str) and a != b for a, b in zip(before, row, strict=True))
        put(row)
    if guarded:
        extended.notes.append(
            f"An apostrophe stands before {guarded:,} cell{'s' * (guarded > 1)}, which a "
            "spreadsheet would not keep as text. .xlsx, .jsonl and .parquet need none."
        )


# JSON may hold these as they are, and some readers end a line at them.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def write_lines(extended: Extended, file: IO[bytes]) -> None:
    for record in _records(extended):
        file.write(f"{record}\n".encode(errors="backslashreplace"))


def write_array(extended: Extended, file: IO[bytes]) -> None:
    file.write(b"[")
    for number, record in enumerate(_records(extended, only_json=True)):
        file.write(f"{',' * bool(number)}\n{record}".encode(errors="backslashreplace"))
    file.write(b"\n]\n")


def _spelt(value: object) -> str:
    """Numbers stay as they were written."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_spelt(k)}: {_spelt(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, Number):
        return value
    return json.dumps(value, ensure_ascii=False).translate(_LINE_ENDS)


def _records(extended: Extended, *, only_json: bool = False) -> Iterator[str]:
    table, keys = extended.table, extended.keys
    if table.form.records is None:
        for cells, values, _ in extended.cells():
            if any(cells):
                yield _spelt(dict(zip(keys, (*cells, *values), strict=True)))
        return
    lines = (line.strip() for line in extended.file.lines() if line.strip())
    for (number, record), (_, values) in zip(table.form.records(), extended.rows, strict=True):
        line = next(lines) if table.unit == "line" else None
        if not isinstance(record, dict):
            yield _spelt(record) if line is None else _spelt(line) if only_json else line
            continue
        if taken := record.keys() & extended.new_columns.keys():
            raise InputError(
                f"{table.unit.capitalize()} {number:,} of {table.path} has a field {min(taken)!r}.",
                "Give another name with --answer-column.",
            )
        yield _spelt(record | dict(zip(extended.new_columns, values, strict=True)))


_BATCH_ROWS = 8192


def write(extended: Extended, file: IO[bytes]) -> None:
    # Imported here, since it is large and most files are text.
    import pyarrow.parquet

    kinds = {str: pyarrow.string(), float: pyarrow.float64()}
    new = [pyarrow.field(name, kinds[kind]) for name, kind in extended.new_columns.items()]
    if extended.table.form.is_parquet:
        source = pyarrow.parquet.ParquetFile(seekable(extended.file.path))
        schema = pyarrow.schema([*source.schema_arrow, *new], source.schema_arrow.metadata)
        batches = _own_batches(extended, source)
    else:
        old = [pyarrow.field(name, kinds[str]) for name in extended.keys[: -len(new)]]
        schema, batches = pyarrow.schema(old + new), _batches_of_text(extended)
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        for columns in batches:
            writer.write_batch(pyarrow.record_batch(columns, schema=schema))


def _own_batches(extended: Extended, source: Any) -> Iterator[list[Any]]:
    for batch in source.iter_batches(_BATCH_ROWS):
        values = [values for _, values in itertools.islice(extended.rows, batch.num_rows)]
        yield [*batch.columns, *map(list, zip(*values, strict=True))]


def _batches_of_text(extended: Extended) -> Iterator[list[Any]]:
    rows = ((*cells, *values) for cells, values, _ in extended.cells() if any(cells))
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        yield list(map(list, zip(*batch, strict=True)))
