"""CSV and TSV, in UTF-8 with the mark by which Excel knows that."""

import codecs
import csv
from typing import IO

from t2tflow._diagnostics.spreadsheet import as_text, without_call, without_formula
from t2tflow._readers.separators import NO_SEPARATOR
from t2tflow._writers.extended import Extended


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
