"""CSV, TSV and their like."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.header import with_header
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.limits import MOST_CHARACTERS, MOST_COLUMNS, too_long, too_wide
from t2tflow._data.readers.separators import EXCELS_HINT, NO_SEPARATOR, find_separator, head_of
from t2tflow._data.readers.table import Form, Row, Table
from t2tflow.errors import InputError

_MOST_SHOWN = 5


def read(file: InputFile, own: OwnData) -> Table | None:
    csv.field_size_limit(MOST_CHARACTERS)
    separator = find_separator(file, own)
    if separator is None:
        return None
    reader = _Reader(file, separator, is_told=own.quotes is not None)
    obeys_quotes = own.quotes != "text"
    if own.quotes is None and separator in ("\t", NO_SEPARATOR):
        obeys_quotes = reader.is_quoted()
    layout = [f"{separator!r} between cells"] * (separator != NO_SEPARATOR)
    layout += ["quotation marks as text"] * (not obeys_quotes)
    rows = reader.quoted_rows if obeys_quotes else reader.split_rows
    form = Form(separator, quotes_are_text=not obeys_quotes)
    grid = Table(file.path, [], rows, doubts=reader.doubts, layout=layout, form=form)
    return with_header(grid, own, cells_may_shift=True)


class _Reader:
    def __init__(self, file: InputFile, separator: str, *, is_told: bool) -> None:
        self._file, self._separator, self.doubts = file, separator, list(file.doubts)
        self._is_told = is_told
        self._merged: list[tuple[int, int]] = []

    def _lines(self) -> Iterator[str]:
        for number, line in enumerate(self._file.lines(any_ending=True), 1):
            yield "\n" if number == 1 and EXCELS_HINT.fullmatch(line) else line

    def _records(self, lines: Iterable[str], **dialect: Any) -> Any:
        return csv.reader(
            lines, delimiter=self._separator, skipinitialspace=True, strict=True, **dialect
        )

    def _row(self, number: int, cells: list[str]) -> Row:
        if len(cells) > MOST_COLUMNS:
            raise too_wide(f"Line {number:,} of {self._file.path}")
        return Row(number, cells)

    def _parsed(self) -> Iterator[tuple[int, list[str], list[str] | csv.Error]]:
        """Each record's first line, its lines, and its cells or their fault."""
        taken: list[str] = []

        def noting() -> Iterator[str]:
            for line in self._lines():
                taken.append(line)
                yield line

        records = self._records(noting())
        while True:
            number, taken = records.line_num + 1, []
            try:
                cells = next(records)
            except StopIteration:
                return
            except csv.Error as error:
                if "field limit" in str(error):
                    raise too_long(f"The cell from line {number:,} of {self._file.path}") from None
                cells = error
            yield number, taken, cells

    @cached_property
    def _shape_of_rows(self) -> tuple[int, re.Pattern[str]]:
        """The usual number of separators in a row, and what one looks like."""
        head = [line for line in head_of(self._file) if line.strip()]
        records = csv.reader(head, delimiter=self._separator, skipinitialspace=True)
        count = Counter(map(len, records)).most_common(1)[0][0] - 1
        # In prose a space follows a comma, and in most tables none follows a separator.
        tight = re.compile(f"{re.escape(self._separator)}(?! )")
        is_tight = 2 * sum(len(tight.findall(line)) >= count for line in head) > len(head)
        is_prose = is_tight and self._separator != "\t"
        return count, tight if is_prose else re.compile(re.escape(self._separator))

    def _swallows_rows(self, lines: list[str]) -> bool:
        """One stray quote may have closed another, around lines that are complete rows."""
        if len(lines) < 2:
            return False
        count, separator = self._shape_of_rows
        return sum(len(separator.findall(line)) >= count for line in lines if line.strip()) > 1

    def _spans(self, spans: list[tuple[int, int]]) -> str:
        shown = [f"{first:,} to {first + count - 1:,}" for first, count in spans[:_MOST_SHOWN]]
        more = " and more" * (len(spans) > _MOST_SHOWN)
        return f"lines {', '.join(shown)}{more} of {self._file.path.name}"

    def is_quoted(self) -> bool:
        """Spreadsheets quote the cells of a TSV file. Most programs just write the text."""
        head = [line for line in head_of(self._file) if line.strip()]
        cells = [cell.strip() for line in head for cell in line.split(self._separator, 99)]
        if 2 * sum(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells) > len(head):
            return True
        spans: list[tuple[int, int]] = []
        for number, lines, parsed in self._parsed():
            if isinstance(parsed, csv.Error):
                return False
            if self._separator != NO_SEPARATOR and self._swallows_rows(lines):
                spans = [*spans[:_MOST_SHOWN], (number, len(lines))]
        if spans:
            self.doubts.append(
                f"Quotation marks enclose {self._spans(spans)}, which are read as rows, with the "
                "marks as text. If they are one cell, give --quotes csv."
            )
        return not spans

    def split_rows(self) -> Iterator[Row]:
        for number, line in enumerate(self._lines(), 1):
            yield self._row(number, line.split(self._separator, MOST_COLUMNS))

    def quoted_rows(self) -> Iterator[Row]:
        for number, lines, cells in self._parsed():
            if not isinstance(cells, csv.Error):
                if not self._is_told and self._swallows_rows(lines):
                    self._note_merged(number, len(lines))
                yield self._row(number, cells)
            elif len(lines) == 1:
                yield self._mended(number, lines[0])
            else:
                raise InputError(
                    f"A quotation mark in line {number:,} of {self._file.path} opens a cell that "
                    "is never properly closed.",
                    "Mend that line. If quotation marks are just text here, give --quotes text.",
                )

    def _note_merged(self, number: int, count: int) -> None:
        """One warning, which grows as more is read."""
        if len(self._merged) > _MOST_SHOWN or (number, count) in self._merged:
            return
        self._merged.append((number, count))
        start = "Quotation marks make one row of"
        self.doubts[:] = [doubt for doubt in self.doubts if not doubt.startswith(start)]
        self.doubts.append(
            f"{start} {self._spans(self._merged)}, which look like rows of their own. "
            "If they are, give --quotes text, and if not, --quotes csv."
        )

    def _mended(self, number: int, line: str) -> Row:
        """A line with spaces after a closing quote, R's backslashes, or quotes that are text."""
        tight = re.sub(rf'" +(?={re.escape(self._separator)}|$)', '"', line)
        for text in (tight, line.replace('\\"', '""')):
            with suppress(csv.Error):
                return self._row(number, next(self._records([text])))
        cells = line.split(self._separator, MOST_COLUMNS)
        if any(re.fullmatch(r'(?s)".*"', cell.strip()) or cell.count('"') % 2 for cell in cells):
            return Row(number, cells, "has a stray quotation mark (see --quotes)")
        return self._row(number, cells)
