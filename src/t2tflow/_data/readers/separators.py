"""Finds the character that separates a text file's columns, if it has any."""

import csv
import itertools
import re
from collections import Counter
from typing import NamedTuple

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers import table
from t2tflow._data.readers.header import named_columns
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import name_key
from t2tflow.errors import InputError

EXCELS_HINT = re.compile(r'"?sep=(.)"?\s*')
# For a table of one column: text cannot hold it.
NO_SEPARATOR = "\0"
_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_SEPARATORS = "\t,;|"
_SAMPLED_LINES, _SAMPLED_CHARACTERS, _TITLE_LINES = 1000, 1 << 20, 30
# The share of lines with equally many cells: in what is known to be a table, and in any file.
_KNOWN_SHARE, _PLAIN_SHARE = 0.5, 0.9


class _Fit(NamedTuple):
    is_headed: bool
    share: float
    has_labels: bool
    rank: tuple[bool, float, bool]
    """Against other separators. A title may hold one, so only a plain header counts at the top."""


def head_of(file: InputFile) -> list[str]:
    lines, size = [], 0
    for line in itertools.islice(file.lines(any_ending=True), _SAMPLED_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLED_CHARACTERS:
            break
    return lines


def _even_share(rows: list[list[str]]) -> float:
    # Titles stand above the first row that has several cells.
    widths = list(itertools.dropwhile(lambda width: width < 2, map(len, rows)))
    counts = Counter(width for width in widths if width > 1)
    has_title = len(rows) - len(widths) <= _TITLE_LINES and len(widths) > 1
    return max(counts.values(), default=0) / max(1, len(widths if has_title else rows))


def _lower_share(rows: list[list[str]]) -> float:
    lower = rows[min(_TITLE_LINES, len(rows) // 2) :]
    counts = Counter(len(row) for row in lower if len(row) > 1)
    return max(counts.values(), default=0) / max(1, len(lower))


def _fit(lines: list[str], separator: str, wanted: set[str]) -> _Fit:
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [row for row in records if "".join(row).strip()]
    splits = [line.split(separator) for line in lines if line.strip()] if separator == "\t" else []
    first = next((row for row in rows[:_TITLE_LINES] if len(row) > 1), [])
    known = [
        sum(table.is_usual(key) or key in wanted for key in map(name_key, row[:100]))
        for row in (
            [cell for cell in row if len(cell) < 100] for row in (first, *rows[:_TITLE_LINES])
        )
    ]
    last_cells = {row[-1] for row in rows if len(row) > 1}
    has_labels = 1 < len(last_cells) <= len(rows) / 5 and all(
        re.fullmatch(r"[\w +-]{0,30}", cell) for cell in last_cells
    )
    lower = max(_lower_share(rows), _lower_share(splits))
    # In prose, and so in a title, a space follows each comma.
    is_tight = 2 * sum(bool(re.search(f"{re.escape(separator)}(?! )", x)) for x in lines) > len(
        rows
    )
    return _Fit(
        is_headed=known[0] > 0 or max(known) > 1,
        share=max(_even_share(rows), _even_share(splits)),
        has_labels=has_labels,
        rank=(max(known) > 1 and lower >= _KNOWN_SHARE and is_tight, lower, has_labels),
    )


def find_separator(file: InputFile, own: OwnData) -> str | None:
    """None for a file that is plain lines of text."""
    lines = head_of(file)
    if own.separator and lines and not any(own.separator in line for line in lines):
        raise InputError(
            f"No line of {file.path} has the --separator {own.separator!r}.", "Correct it."
        )
    hint = EXCELS_HINT.fullmatch(lines[0] if lines else "")
    if given := own.separator or (hint and hint[1]):
        return given
    has_suffix = file.suffix in _SUFFIXES
    is_table = has_suffix or own.input_column or own.target_column or own.header_line is not None
    if not is_table and own.kind and not own.kind.takes:
        return None

    def is_good(separator: str, fit: _Fit) -> bool:
        if is_table:
            return fit.share >= _KNOWN_SHARE or (has_suffix and fit.is_headed)
        # Sentences have commas too, so those need more to go by.
        return fit.share >= _PLAIN_SHARE and (separator == "\t" or fit.is_headed or fit.has_labels)

    tried = {s: _fit(lines, s, named_columns(own)) for s in _SEPARATORS}
    fits = {s: fit for s, fit in tried.items() if is_good(s, fit)}
    first = name_key(next((line for line in lines if line.strip()), "")[:100].strip('"\n'))
    is_one_column = table.is_usual(first) or first == name_key(own.input_column or "\0")
    if not fits or (is_one_column and not any(fit.is_headed for fit in fits.values())):
        return NO_SEPARATOR if is_table else None
    # It is a table, but what showed that may have been a title.
    fits = {s: fit for s, fit in tried.items() if s in fits or fit.share >= _PLAIN_SHARE}
    highest = max(fit.rank for fit in fits.values())
    best = [separator for separator, fit in fits.items() if fit.rank == highest]
    if len(best) > 1 and "\t" not in best:
        example = next(number for number, line in enumerate(lines, 1) if best[0] in line)
        raise InputError(
            f"{file.path} has as many {best[0]!r} as {best[1]!r} in each line, as in line "
            f"{example:,}, so either may separate its columns.",
            f"Give --separator {best[0]!r} or --separator {best[1]!r}.",
        )
    return best[0]
