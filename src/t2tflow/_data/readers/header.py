"""Finds a table's header among its first rows, below any title, or finds that it has none."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from t2tflow._config.recipe import UserData
from t2tflow._data.readers import table
from t2tflow._data.readers.table import Row, Table, normalize_name, sample_rows
from t2tflow.errors import InputError

# Values of `Row.ignore_reason`.
REPEATED_HEADER = "with the header again"
HEADER_RULE = "with a rule below the header"

_SAMPLED_ROWS = 1000
# The header is looked for in this many rows at the top.
_TOP_ROWS = 30
# A column needs this many values before their repetition suggests labels.
_MIN_LABEL_VALUES = 6
_MAX_WORDS_IN_NAME = 3
# More full-width rows than this are data, not a title.
_MAX_WIDE_TITLE_ROWS = 6
# A sentence, a long phrase or a decimal number.
_NOT_A_NAME = re.compile(r"(?s).*\w\w[.!\u3002\uff01]|(\S+\s+){7}.*|[-+]?\d+[.,]\d+")
# A line such as `---|---` below a header.
_RULE = re.compile(r"[\s:+|]*+[-=]{3}[-=\s:+|]*")


def requested_column_names(user_data: UserData) -> set[str]:
    """Return the normalized column names that the options give. Column numbers are left out."""
    given = (user_data.input_column, user_data.target_column)
    return {normalize_name(name) for name in given if name and not name.isdecimal()}


def _quote_row(row: Row) -> str:
    """Return the start of a row, quoted for a message."""
    return repr(", ".join(filter(None, map(str.strip, row.cells)))[:200])


def apply_header(grid: Table, user_data: UserData, *, cells_may_shift: bool = False) -> Table:
    """Turn a raw grid of rows into a table with named columns and only the rows below the header.

    With `cells_may_shift`, a row that has more cells than there are columns counts as malformed.
    Raises `InputError` if the header is ambiguous.
    """
    sample = sample_rows(grid.rows, _SAMPLED_ROWS + (user_data.header_line or 0))
    if not sample:
        return grid
    width = Counter(map(_used_width, reversed(sample))).most_common(1)[0][0]
    search = _HeaderSearch(grid, sample, width)
    header = search.find(user_data)
    if user_data.header_line is None:
        search.warn_about_choice(header)

    columns = list(header.cells) if header else [""] * width
    # Trailing separators name no column.
    while len(columns) > width and not columns[-1]:
        columns.pop()
    if header and _lacks_first_name(header, width):
        columns.insert(0, "")

    def rows() -> Iterator[Row]:
        max_cells = len(columns) if cells_may_shift else None
        return _iter_data_rows(grid, header, max_cells)

    description = f"the header in {grid.unit} {header.number:,}" if header else "no header"
    storage = replace(grid.storage, header=header.number if header else 0)
    return replace(
        grid, columns=columns, rows=rows, layout=[*grid.layout, description], storage=storage
    )


def _names_by_index(row: Row) -> dict[int, str]:
    """Return the normalized text of each non-empty cell, by its index."""
    return {index: normalize_name(cell) for index, cell in enumerate(row.cells) if cell.strip()}


def _is_reordered_header(header: dict[int, str], row: dict[int, str]) -> bool:
    """Return True if a row mostly repeats the header's names, but in other positions.

    Numbers count as data, not as names.
    """
    known = {key for key in row.values() if key in header.values() and not key.isdecimal()}
    is_header = len(known) > max(1, len(row) / 2)
    return is_header and any(key in known and header.get(n) != key for n, key in row.items())


def _iter_data_rows(grid: Table, header: Row | None, max_cells: int | None) -> Iterator[Row]:
    """Yield the rows below the header, and mark repeated headers, rules and over-wide rows."""
    first = header.number + 1 if header else 0
    header_cells = {cell.casefold() for cell in header.cells if cell} if header else set()

    def repeats_header(row: Row) -> bool:
        """Return True if the row repeats the header, as in concatenated files.

        Raises `InputError` if it repeats the names in other positions.
        """
        # This quick test rules out nearly every row.
        if not header or header_cells.isdisjoint(map(str.casefold, map(str.strip, row.cells))):
            return False
        header_names, row_names = _names_by_index(header), _names_by_index(row)
        if header_names != row_names and _is_reordered_header(header_names, row_names):
            raise InputError(
                f"{grid.unit.capitalize()} {row.number:,} of {grid.path} is a second header, with "
                f"the columns in other places than in {grid.unit} {header.number:,}: "
                f"{_quote_row(row)}",
                "Save each table as a file of its own, or put their columns in one order.",
            )
        return list(header_names.values()) == list(row_names.values())

    for row in itertools.dropwhile(lambda row: row.number < first, grid.rows()):
        if repeats_header(row):
            yield row._replace(ignore_reason=REPEATED_HEADER)
        elif row.number == first and _RULE.fullmatch("".join(row.cells)):
            yield row._replace(ignore_reason=HEADER_RULE)
        elif (
            max_cells is not None and not row.skip_reason and "".join(row.cells[max_cells:]).strip()
        ):
            yield row._replace(skip_reason="has more cells than columns")
        else:
            yield row


def has_column_names(row: Row, wanted: set[str]) -> bool:
    """Return True if the row has every wanted name, or each part of a name such as `a+b`."""
    keys = set(map(normalize_name, row.cells))
    return all(name in keys or set(map(str.strip, name.split("+"))) <= keys for name in wanted)


def _used_width(row: Row) -> int:
    """Return the number of cells up to and including the last non-empty one."""
    return max(index for index, cell in enumerate(row.cells, 1) if cell)


def _count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _count_known_names(row: Row) -> int:
    """Return how many of the row's cells are common column names."""
    return sum(table.is_known_column_name(normalize_name(cell)) for cell in row.cells)


def _lacks_first_name(row: Row, width: int) -> bool:
    """Return True if the row is a header that is one name short, as R writes with row names."""
    return len(row.cells) == width - 1 > 1 and _count_known_names(row) > 1


@dataclass
class _HeaderSearch:
    """The search for a header in a sample of rows, which are usually `width` cells wide."""

    grid: Table
    sample: list[Row]
    width: int

    def _row_location(self, number: int) -> str:
        return f"{self.grid.unit} {number:,} of {self.grid.path}"

    def find(self, user_data: UserData) -> Row | None:
        """Return the header row, or None if there is none. Raise `InputError` if ambiguous."""
        if user_data.header_line is not None:
            found = next((row for row in self.sample if row.number == user_data.header_line), None)
            if user_data.header_line and not found:
                raise InputError(
                    f"The header, {self._row_location(user_data.header_line)}, is empty.",
                    "Correct --header-line.",
                )
            return found

        wanted = requested_column_names(user_data)
        top = self.sample[:_TOP_ROWS]
        wide = self._full_width_rows(top) or top
        if wanted:
            for row in wide:
                if has_column_names(row, wanted):
                    return row
        for row in wide[: _MAX_WIDE_TITLE_ROWS + 1]:
            if _count_known_names(row) > 1 and not self._has_recurring_value(row):
                return row
        # A title may be as wide as the table, if an empty row sets it off.
        numbers = {row.number for row in top}
        later = [row for row in wide[1 : _MAX_WIDE_TITLE_ROWS + 1] if row.number - 1 not in numbers]
        for row in (*reversed(later), wide[0]):
            if self._is_header(row) and not (row in later and self._has_recurring_value(wide[0])):
                self._check_no_rival_header(row, wide)
                return row
        return self._resolve_ambiguous(wide[0], needs_names=bool(wanted))

    def _check_no_rival_header(self, header: Row, wide: list[Row]) -> None:
        """Raise `InputError` if the rows just below `header` could equally be the header.

        That is so if they also lack a label, while every later row has a label that recurs.
        """
        below = [row for row in wide if row.number > header.number][:_MAX_WIDE_TITLE_ROWS]

        def is_rival(row: Row) -> bool:
            is_short = all(len(cell.split()) <= _MAX_WORDS_IN_NAME for cell in row.cells)
            return is_short and _count_filled(row) > 1 and self._is_header(row)

        rivals = list(itertools.takewhile(is_rival, below))
        if not rivals or _count_known_names(header) > 1:
            return
        for _, values in self._columns_below(rivals[-1]):
            if len(values) >= _MIN_LABEL_VALUES and min(Counter(values).values()) > 1:
                listed = "".join(
                    f"\n  {row.number}: {_quote_row(row)}" for row in (header, *rivals)
                )
                raise InputError(
                    f"Cannot tell which {self.grid.unit} of {self.grid.path} is the header:"
                    + listed,
                    f"Give its number, as in --header-line {rivals[-1].number}.",
                )

    def warn_about_choice(self, header: Row | None) -> None:
        """Warn about ignored rows above the header, and about a choice that was only a guess."""
        grid = self.grid
        name = grid.path.name
        if header is None:
            first = (self._full_width_rows(self.sample[:_TOP_ROWS]) or self.sample)[0]
            is_sentence = [_NOT_A_NAME.fullmatch(c) or c[-1] == "。" for c in first.cells if c]
            if not all(is_sentence) and not self._has_recurring_value(first):
                grid.add_warning(
                    f"Took {grid.unit} {first.number:,} of {name} for an example: "
                    f"{_quote_row(first)}. "
                    f"If it is the header, give --header-line {first.number}."
                )
            return

        rows = itertools.takewhile(lambda row: row.number < header.number, grid.rows())
        if above := [row for row in rows if not row.is_empty()]:
            if len(above) > 1:
                span = f"{grid.unit}s {above[0].number:,} to {above[-1].number:,}"
            else:
                span = f"{grid.unit} {above[0].number:,}"
            grid.add_warning(
                f"Ignored {span} of {name}, above the header: {_quote_row(above[0])}. "
                f"If the header is not {grid.unit} {header.number:,}, give --header-line."
            )
            return

        if not _count_known_names(header) and not self._is_above_numbers(header):
            grid.add_warning(
                f"Took {grid.unit} {header.number:,} of {name} for the header: "
                f"{_quote_row(header)}. "
                "If it is an example, give --header-line 0. If it is a title, give the number of "
                "the real header."
            )

    def _is_above_numbers(self, row: Row) -> bool:
        """Return True if a cell of the row is text while all values below it are whole numbers."""
        return any(
            not cell.isdecimal() and all(map(str.isdecimal, values))
            for cell, values in self._columns_below(row)
        )

    def _full_width_rows(self, rows: list[Row]) -> list[Row]:
        """Return the rows that are as wide as the table, which a title is not.

        A header whose index column has no name counts as wide enough.
        """
        usual = Counter(map(_count_filled, reversed(self.sample))).most_common(1)[0][0]
        return [
            row
            for row in rows
            if _count_filled(row) >= min(2, usual)
            if usual < 3 or _used_width(row) >= self.width or _lacks_first_name(row, self.width)
        ]

    def _columns_below(self, row: Row) -> Iterator[tuple[str, list[str]]]:
        """Yield each non-empty cell of the row with the sampled values below it.

        Rows that repeat `row` are left out.
        """
        same = [cell.casefold() for cell in row.cells]
        later = itertools.dropwhile(lambda other: other.number <= row.number, self.sample)
        below = [other for other in later if [cell.casefold() for cell in other.cells] != same]
        for index, cell in enumerate(row.cells):
            if cell and (values := [value for other in below if (value := other.cell(index))]):
                yield cell, values

    def _has_recurring_value(self, row: Row) -> bool:
        """Return True if a cell of the row recurs in its column, which suggests it is a label."""
        return any(
            cell in values
            and (
                not table.is_known_column_name(normalize_name(cell)) or _count_known_names(row) < 2
            )
            for cell, values in self._columns_below(row)
        )

    def _is_header(self, row: Row) -> bool:
        """Return True if the row's cells look like names for the values below them."""
        # What pandas calls columns that have no names.
        if len(row.cells) > 1 and list(row.cells) == list(map(str, range(len(row.cells)))):
            return not all(map(str.isdecimal, self.sample[-1].cells))
        if self._has_recurring_value(row):
            return False
        has_sentence = any(map(_NOT_A_NAME.fullmatch, row.cells))
        if self._is_above_numbers(row):
            return True
        for cell, values in self._columns_below(row):
            # Of many labels, a rare one may be in the first row.
            heads_labels = len(set(values)) <= len(values) / (20 if has_sentence else 3)
            is_label_name = table.LABEL_NAMES.fullmatch(normalize_name(cell))
            if is_label_name or (heads_labels and len(set(values)) <= 10):
                return True
            if heads_labels and not has_sentence:
                return True
        return _count_known_names(row) > 0 and not has_sentence

    def _resolve_ambiguous(self, row: Row, *, needs_names: bool) -> Row | None:
        """Decide about a row without clear evidence: return it as the header, or None for data.

        `needs_names` says that the options name columns. Raises `InputError` if nothing decides.
        """
        if (
            _count_filled(row) == 1
            or self._has_recurring_value(row)
            or any(map(_NOT_A_NAME.fullmatch, row.cells))
        ):
            return None
        shown = _quote_row(row)
        for cell, values in self._columns_below(row):
            words = sorted(len(value.split()) for value in values)
            if len(values) > 2 and words[len(words) // 10] > len(cell.split()) + 1:
                return row
        if needs_names:
            return row
        raise InputError(
            f"Cannot tell whether {self._row_location(row.number)} is a header or an example: "
            f"{shown}",
            f"Give --header-line {row.number} if it is the header, or --header-line 0 for none.",
        )
