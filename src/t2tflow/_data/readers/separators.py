"""Detects the character that separates a text file's columns, if the file has columns."""

import csv
import itertools
import re
from collections import Counter
from typing import NamedTuple

from t2tflow._config.recipe import UserData
from t2tflow._data.readers import table
from t2tflow._data.readers.header import requested_column_names
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import normalize_name
from t2tflow.errors import InputError

# Excel reads a first line such as `sep=;` as the name of the separator.
EXCEL_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*')
# The separator of a single-column table. It never matches, because text cannot contain a NUL.
NO_SEPARATOR = "\0"
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv")
_SEPARATORS = "\t,;|"
_SAMPLED_LINES = 1000
_SAMPLED_CHARACTERS = 1 << 20
_MAX_TITLE_LINES = 30
# The share of lines that must have equally many cells, in a known table and in any other file.
_MIN_SHARE_IN_TABLE = 0.5
_MIN_SHARE_IN_ANY_FILE = 0.9


class _SeparatorFit(NamedTuple):
    """The evidence that one character is a file's separator."""

    has_header: bool
    """Whether one of the first rows has known or requested column names."""
    share: float
    """The share of rows that have the most common number of cells."""
    has_labels: bool
    """Whether the last column holds a few short values that repeat."""
    rank: tuple[bool, float, bool]
    """Orders the candidates. A title may contain one, so only a clear header counts at the top."""


def sample_lines(file: InputFile) -> list[str]:
    """Return the file's first lines, up to a limit on their number and total length."""
    lines = []
    size = 0
    for line in itertools.islice(file.lines(any_ending=True), _SAMPLED_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLED_CHARACTERS:
            break
    return lines


def _consistent_share(rows: list[list[str]]) -> float:
    """Return the share of rows below any title that have the most common width above one cell."""
    # Titles stand above the first row that has several cells.
    widths = list(itertools.dropwhile(lambda width: width < 2, map(len, rows)))
    counts = Counter(width for width in widths if width > 1)
    has_title = len(rows) - len(widths) <= _MAX_TITLE_LINES and len(widths) > 1
    return max(counts.values(), default=0) / max(1, len(widths if has_title else rows))


def _consistent_share_below_titles(rows: list[list[str]]) -> float:
    """Return the same share as `_consistent_share`, but skip all rows that might be a title."""
    lower = rows[min(_MAX_TITLE_LINES, len(rows) // 2) :]
    counts = Counter(len(row) for row in lower if len(row) > 1)
    return max(counts.values(), default=0) / max(1, len(lower))


def _measure_fit(lines: list[str], separator: str, wanted: set[str]) -> _SeparatorFit:
    """Split the lines at `separator`, and measure how much the result looks like a table."""
    records = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [row for row in records if "".join(row).strip()]
    splits = [line.split(separator) for line in lines if line.strip()] if separator == "\t" else []
    first = next((row for row in rows[:_MAX_TITLE_LINES] if len(row) > 1), [])

    # The number of recognized column names in the first wide row, and in each of the top rows.
    known_names = [
        sum(
            table.is_known_column_name(key) or key in wanted
            for key in map(normalize_name, row[:100])
        )
        for row in (
            [cell for cell in row if len(cell) < 100] for row in (first, *rows[:_MAX_TITLE_LINES])
        )
    ]
    last_cells = {row[-1] for row in rows if len(row) > 1}
    has_labels = 1 < len(last_cells) <= len(rows) / 5 and all(
        re.fullmatch(r"[\w +-]{0,30}", cell) for cell in last_cells
    )
    lower = max(_consistent_share_below_titles(rows), _consistent_share_below_titles(splits))
    # In prose, and so in a title, a space follows each comma.
    unspaced_lines = sum(bool(re.search(f"{re.escape(separator)}(?! )", line)) for line in lines)
    is_unspaced = 2 * unspaced_lines > len(rows)
    return _SeparatorFit(
        has_header=known_names[0] > 0 or max(known_names) > 1,
        share=max(_consistent_share(rows), _consistent_share(splits)),
        has_labels=has_labels,
        rank=(
            max(known_names) > 1 and lower >= _MIN_SHARE_IN_TABLE and is_unspaced,
            lower,
            has_labels,
        ),
    )


def find_separator(file: InputFile, user_data: UserData) -> str | None:
    """Return the file's separator, `NO_SEPARATOR` for one column, or None for plain lines.

    Raises `InputError` if --separator does not occur in the file, or if two separators fit equally
    well.
    """
    lines = sample_lines(file)
    if user_data.separator and lines and not any(user_data.separator in line for line in lines):
        raise InputError(
            f"No line of {file.path} has the --separator {user_data.separator!r}.", "Correct it."
        )
    hint = EXCEL_SEPARATOR_HINT.fullmatch(lines[0] if lines else "")
    if given := user_data.separator or (hint and hint[1]):
        return given
    has_suffix = file.suffix in _TABLE_SUFFIXES
    is_table = (
        has_suffix
        or user_data.input_column
        or user_data.target_column
        or user_data.header_line is not None
    )
    if not is_table and user_data.no_code_task and not user_data.no_code_task.takes:
        return None

    def is_plausible(separator: str, fit: _SeparatorFit) -> bool:
        if is_table:
            return fit.share >= _MIN_SHARE_IN_TABLE or (has_suffix and fit.has_header)
        # Sentences have commas too, so any separator but a tab needs more evidence.
        return fit.share >= _MIN_SHARE_IN_ANY_FILE and (
            separator == "\t" or fit.has_header or fit.has_labels
        )

    tried = {
        candidate: _measure_fit(lines, candidate, requested_column_names(user_data))
        for candidate in _SEPARATORS
    }
    fits = {candidate: fit for candidate, fit in tried.items() if is_plausible(candidate, fit)}
    first = normalize_name(next((line for line in lines if line.strip()), "")[:100].strip('"\n'))
    is_one_column = table.is_known_column_name(first) or first == normalize_name(
        user_data.input_column or "\0"
    )
    if not fits or (is_one_column and not any(fit.has_header for fit in fits.values())):
        return NO_SEPARATOR if is_table else None

    # The file is a table, but the evidence may have come from a title, so widen the candidates.
    fits = {
        candidate: fit
        for candidate, fit in tried.items()
        if candidate in fits or fit.share >= _MIN_SHARE_IN_ANY_FILE
    }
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
