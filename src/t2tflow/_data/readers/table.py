"""The table that every file format is read into: named columns and rows of text.

This module also converts typed values to text, and lists the column names that are commonly used.
"""

import datetime
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from t2tflow._data.readers.limits import MAX_CHARACTERS, too_long_error

# Values of `Row.ignore_reason`.
UNTRANSLATED = "without a translation"
UNFINISHED = "marked as fuzzy or unfinished"
OTHER_LANGUAGES = "in another pair of languages (see --input-column and --target-column)"
MARKED_BAD = "with a reply whose label marks it as bad"
UNCONFIRMED = "marked as unconfirmed, rejected or deprecated"
NEEDS_CONTEXT = "with a reply that follows earlier turns, a tool's result or an image"
NOTE_OR_TOTAL = "unlike the others, as a note, a total or a header is"
NOT_A_MATCH = "whose label or score says that the two texts do not match"
ERROR_VALUE = "with a spreadsheet's error value, such as #N/A"

_SAMPLED_CELL_CHARACTERS = 300
# The error values of Excel, Google Sheets and LibreOffice. In any language most end in ! or ?, so
# only the others are listed: those are the translations of #N/A.
_ERROR_VALUE = re.compile(
    r"#[¡¿]?[^\W\d][\w/. -]{1,24}[!?]|#{3,}|(Err|Fehler):\d{3}|#(N/[ABD]|N\.A\.|NV|Н/Д|I/T|YOK"  # noqa: RUF001
    r"|Δ/Υ|HIÁNYZIK|NENÍ_K_DISPOZICI|NEDOSTUPNÝ|GETTING_DATA)"  # noqa: RUF001
)


def is_error_value(text: str) -> bool:
    """Return True if a cell's text is what a spreadsheet shows for a formula that failed."""
    if not _ERROR_VALUE.fullmatch(text):
        return False
    is_hashtag = text[0] == "#" and text[1] != "#" and not text.isupper()
    return not is_hashtag


def normalize_cell(text: str) -> str:
    """Return the text in NFC, with Unix line endings and without surrounding whitespace."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text).strip()


class SeveralValues(str):
    """The cell for a list of several values, which has no single text and so is empty."""

    values: Sequence[object]

    def __new__(cls, values: Sequence[object]) -> Self:
        cell = super().__new__(cls)
        cell.values = values
        return cell


class Row(NamedTuple):
    """One row of a table, with its cells as they were read."""

    number: int
    """The row's position in the file, counted from 1 in the table's `unit`."""
    cells: Sequence[str]
    skip_reason: str = ""
    """Why the row is malformed and counts as skipped. It completes "line 3 ..."."""
    ignore_reason: str = ""
    """Why the row is not an example, although it is well formed. It completes "3 rows ..."."""
    context: str = ""
    """Text that belongs before the input, such as a chat's own system prompt."""

    def cell(self, index: int) -> str:
        """Return the normalized text of a cell, or "" if the row is too short to have it."""
        return normalize_cell(self.cells[index]) if index < len(self.cells) else ""

    def has_several_values(self, index: int) -> bool:
        """Return True if a cell stands for a list of several values."""
        return index < len(self.cells) and isinstance(self.cells[index], SeveralValues)

    def listed_values(self, index: int) -> list[str]:
        """Return the texts of a cell that stands for a list of several values, or else none."""
        cell = self.cells[index] if index < len(self.cells) else ""
        values = cell.values if isinstance(cell, SeveralValues) else ()
        return ["" if isinstance(v, dict) else normalize_cell(as_text(v)) for v in values]

    def is_empty(self) -> bool:
        """Return True if the row is blank. A malformed row never counts as blank."""
        return not self.skip_reason and not "".join(self.cells).strip()


RowSource = Callable[[], Iterator[Row]]


@dataclass(frozen=True)
class StorageFormat:
    """How a table was stored, in enough detail to write it back in the same format."""

    separator: str = ""
    quotes_are_text: bool = False
    sheet: str = ""
    header: int = 0
    """The number of the header's line or row, or 0 if there is no header."""
    records: Callable[[], Iterator[tuple[int, object]]] | None = None
    """For JSON, a function that yields the number and the parsed record behind each row."""
    is_parquet: bool = False

    @property
    def is_grid(self) -> bool:
        """Whether the table is a sheet or delimited text, which people edit in a spreadsheet."""
        return bool(self.separator or self.sheet)


@dataclass(frozen=True)
class Table:
    """A file's columns and rows, with what was detected while the file was opened."""

    path: Path
    columns: Sequence[str]
    """The column names. A column without a name has ""."""
    rows: RowSource
    """Each call returns a new iterator, which starts at the first row below the header."""
    unit: str = "line"
    """What messages call a row of this file, such as "line", "row" or "object"."""
    warnings: list[str] = field(default_factory=list)
    """Warnings about what had to be guessed. Reading the rows may add more."""
    layout: Sequence[str] = ()
    """The detected layout, as phrases that complete "Read a.csv with ..."."""
    languages: Sequence[str] = ()
    """In a translation file, each column's language, or "" if unknown. The source comes first."""
    storage: StorageFormat = StorageFormat()

    def add_warning(self, warning: str) -> None:
        """Add a warning unless it is already there, because the rows are read more than once."""
        if warning not in self.warnings:
            self.warnings.append(warning)


def length_checked_row(number: int, cells: Sequence[str], path: Path) -> Row:
    """Return a `Row`, or raise `InputError` if a cell is too long. For formats without lines."""
    if max(map(len, cells), default=0) > MAX_CHARACTERS:
        raise too_long_error(f"A cell in row {number:,} of {path}")
    return Row(number, cells)


def unicode_checked_row(number: int, cells: Sequence[str]) -> Row:
    """Return a `Row`, marked as malformed if it holds a lone surrogate, as JSON escapes allow."""
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return Row(number, (), "holds half of a surrogate pair")
    return Row(number, cells)


def sample_rows(rows: RowSource, count: int) -> list[Row]:
    """Return the first `count` usable, non-blank rows, with cells normalized and truncated."""
    usable = (row for row in rows() if not (row.skip_reason or row.ignore_reason or row.is_empty()))
    return [
        Row(
            row.number,
            [
                cell and normalize_cell(cell.strip()[:_SAMPLED_CELL_CHARACTERS])
                for cell in row.cells
            ],
        )
        for row in itertools.islice(usable, count)
    ]


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing or Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", folded).strip()


def as_text(value: object) -> str:
    """Return a typed cell value as its author would see it, or "" if it has no single text."""
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        if len(value) > 1:
            return SeveralValues(value)
        return as_text(value[0]) if value and not isinstance(value[0], dict) else ""
    # NaN is how pandas writes a missing value.
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    with suppress(UnicodeDecodeError):
        return value.decode() if isinstance(value, bytes) else str(value)
    return ""


def flatten_record(record: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each field's name and value, with the fields of nested records named `outer.inner`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from flatten_record(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _names_pattern(names: str) -> re.Pattern[str]:
    """Return a pattern for any of the space-separated names, also with "s" or " text" appended."""
    return re.compile(rf"({'|'.join(names.split())})s?( text)?")


# Common column names, in the form that `normalize_name` returns.
INPUT_NAMES = _names_pattern(
    "input source src text sentence review message content body question prompt tweet comment "
    "description document article utterance sms query original instruction headline"
)
LABEL_NAMES = _names_pattern("label class category sentiment intent topic tag polarity emotion")
LABEL_LIST_NAMES = re.compile(rf"{LABEL_NAMES.pattern}|categories|classes|genres|keywords")
QUERY_NAMES = _names_pattern("query question anchor title docstring")
DOCUMENT_NAMES = _names_pattern("document doc passage positive pos context answer code body")
FLAG = re.compile(r"(?i)(?P<is_set>1(\.0*)?|true|yes)|0(\.0*)?|false|no")
RELEVANCE_NAMES = re.compile(r"label|score|relevance|(is )?(relevant|duplicate|match)")
TARGET_NAMES = _names_pattern(
    "target tgt trg translation output answer response completion summary reference"
)
ANSWER_NAMES = _names_pattern("output answer result solution completion response translation digit")
CONTEXT_NAMES = re.compile(r"context|passage|history|system( prompt| message)?")
MEASUREMENT_NAMES = re.compile(
    r"(.* )?(price|cost|amount|salary|income|revenue|sales|count|quantity|score|age|weight|duration"
    r"|like|view|vote)s?(?!.* (cent(er|re)|code|id|class|category|group|type)$)( .*)?"
)
METADATA_NAMES = re.compile(
    r"(.* )?(id|uuid|url|date|time|timestamp)|index|idx|no\.?|nr\.?|#|row|split|created( at)?"
    r"|unnamed: \d+"
)
ROW_NUMBER_NAMES = re.compile(r"id|index|idx|unnamed: \d+|index level \d+")
_LANGUAGE_NAMES = _names_pattern(
    "en de fr es pt it nl ru zh ja english german french spanish portuguese italian dutch russian "
    "chinese japanese arabic hindi"
)


def is_known_column_name(key: str) -> bool:
    """Return True if a normalized name is a common one for an input, target, language or id."""
    return any(
        pattern.fullmatch(key)
        for pattern in (INPUT_NAMES, LABEL_NAMES, TARGET_NAMES, _LANGUAGE_NAMES)
    ) or key in ("id", "anchor")
