"""Finds a table's header among its first rows, below any title, or finds that it has none.

Points out a table's first and last rows where they are unlike the rest, as notes and totals are.

They stay examples: only their author knows.
"""

import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers import table
from t2tflow._data.readers.table import Row, Table, name_key, sample_of
from t2tflow.errors import InputError

_EDGE_ROWS, _INNER_ROWS, _FEWEST_ROWS, _FEWEST_FOR_LENGTH, _SHORT = 8, 200, 6, 30, 24
_FIGURE = re.compile(r"[-+$€£]?\d[\d.,:/ T%+Z-]*")


def _traits(row: Row, *, with_length: bool) -> set[tuple[int, bool]]:
    """Which cells are numbers or dates, and whether all are short."""
    cells = [(place, cell.strip()) for place, cell in enumerate(row.cells) if cell.strip()]
    traits = {(place, bool(_FIGURE.fullmatch(cell))) for place, cell in cells}
    is_short = all(len(cell) <= _SHORT and len(cell.split()) < 4 for _, cell in cells)
    return traits | {(-1, is_short)} if with_length and is_short else traits


def _odd(rows: list[Row], gaps: list[int]) -> list[Row]:
    edge = min(_EDGE_ROWS, len(rows) // 3)
    with_length = len(rows) >= _FEWEST_FOR_LENGTH
    top, inner, bottom = (
        {trait for row in part for trait in _traits(row, with_length=with_length)}
        for part in (rows[:edge], rows[edge:-edge], rows[-edge:])
    )
    usual = inner | (top & bottom if len(rows) < _FEWEST_FOR_LENGTH else set())
    used = {place for place, _ in usual} | {-1}
    # One empty row near the end sets off what follows it.
    end = gaps[0] if gaps and gaps[0] > rows[-edge - 1].number else rows[-1].number
    return [
        row
        for row in rows[:edge] + rows[-edge:]
        if row.number > end
        or any(place in used for place, _ in _traits(row, with_length=with_length) - usual)
    ]


def watching_margins(table: Table, rows: Iterator[Row]) -> Iterator[Row]:
    """The same rows. At their end, the table has its doubt."""
    first: list[Row] = []
    last: deque[Row] = deque(maxlen=_INNER_ROWS)
    gaps: list[int] = []
    for row in rows:
        yield row
        if row.is_empty():
            gaps = gaps or [row.number] * bool(first)
        # A row with one cell is skipped, and named then.
        elif not row.fault and not row.aside and len(row.cells) - row.cells.count("") > 1:
            (first if len(first) < _INNER_ROWS else last).append(row)
    seen = [*first, *last]
    if len(seen) >= _FEWEST_ROWS and (odd := _odd(seen, gaps)):
        numbers = ", ".join(str(row.number) for row in odd)
        shown = ", ".join(filter(None, map(str.strip, odd[0].cells)))[:80]
        table.doubt(
            f"Read {table.unit}{'s' * (len(odd) > 1)} {numbers} of {table.path.name} as examples, "
            f"though unlike the others: {shown!r}. Remove a note or a total, and give "
            "--header-line for a header."
        )


HEADER_AGAIN, RULE = "with the header again", "with a rule below the header"
_SAMPLED_ROWS, _TOP_ROWS, _FEWEST_VALUES, _WORDS_OF_A_NAME = 1000, 30, 6, 3
# More rows of the table's own width than this are data, and no title.
_WIDE_TITLE_ROWS = 6
_NOT_A_NAME = re.compile(r"(?s).*\w\w[.!\u3002\uff01]|(\S+\s+){7}.*|[-+]?\d+[.,]\d+")
_RULE = re.compile(r"[\s:+|]*+[-=]{3}[-=\s:+|]*")


def named_columns(own: OwnData) -> set[str]:
    given = (own.input_column, own.target_column)
    return {name_key(name) for name in given if name and not name.isdecimal()}


def _shown(row: Row) -> str:
    return repr(", ".join(filter(None, map(str.strip, row.cells)))[:200])


def with_header(grid: Table, own: OwnData, *, cells_may_shift: bool = False) -> Table:
    """From all rows of a file or sheet to its named columns, and the rows below their names."""
    sample = sample_of(grid.rows, _SAMPLED_ROWS + (own.header_line or 0))
    if not sample:
        return grid
    width = Counter(map(_extent, reversed(sample))).most_common(1)[0][0]
    search = _Search(grid, sample, width)
    header = search.find(own)
    if own.header_line is None:
        search.account_for(header)
    columns = list(header.cells) if header else [""] * width
    # Trailing separators name no column.
    while len(columns) > width and not columns[-1]:
        columns.pop()
    if header and _lacks_first_name(header, width):
        columns.insert(0, "")

    def rows() -> Iterator[Row]:
        most_cells = len(columns) if cells_may_shift else None
        return watching_margins(grid, _below(grid, header, most_cells))

    place = f"the header in {grid.unit} {header.number:,}" if header else "no header"
    form = replace(grid.form, header=header.number if header else 0)
    return replace(grid, columns=columns, rows=rows, layout=[*grid.layout, place], form=form)


def _names(row: Row) -> dict[int, str]:
    return {place: name_key(cell) for place, cell in enumerate(row.cells) if cell.strip()}


def _moves_names(header: dict[int, str], row: dict[int, str]) -> bool:
    """Whether a row is mostly the header's names, not all in their places. Numbers are data."""
    known = {key for key in row.values() if key in header.values() and not key.isdecimal()}
    is_header = len(known) > max(1, len(row) / 2)
    return is_header and any(key in known and header.get(n) != key for n, key in row.items())


def _below(grid: Table, header: Row | None, most_cells: int | None) -> Iterator[Row]:
    first = header.number + 1 if header else 0
    spellings = {cell.casefold() for cell in header.cells if cell} if header else set()

    def repeats_header(row: Row) -> bool:
        """As in files that were joined. The first test is the quick one."""
        if not header or spellings.isdisjoint(map(str.casefold, map(str.strip, row.cells))):
            return False
        ours, theirs = _names(header), _names(row)
        if ours != theirs and _moves_names(ours, theirs):
            raise InputError(
                f"{grid.unit.capitalize()} {row.number:,} of {grid.path} is a second header, with "
                f"the columns in other places than in {grid.unit} {header.number:,}: {_shown(row)}",
                "Save each table as a file of its own, or put their columns in one order.",
            )
        return list(ours.values()) == list(theirs.values())

    for row in itertools.dropwhile(lambda row: row.number < first, grid.rows()):
        if repeats_header(row):
            yield row._replace(aside=HEADER_AGAIN)
        elif row.number == first and _RULE.fullmatch("".join(row.cells)):
            yield row._replace(aside=RULE)
        elif most_cells is not None and not row.fault and "".join(row.cells[most_cells:]).strip():
            yield row._replace(fault="has more cells than columns")
        else:
            yield row


def has_names(row: Row, wanted: set[str]) -> bool:
    keys = set(map(name_key, row.cells))
    return all(name in keys or set(map(str.strip, name.split("+"))) <= keys for name in wanted)


def _extent(row: Row) -> int:
    return max(place for place, cell in enumerate(row.cells, 1) if cell)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _usual_names(row: Row) -> int:
    return sum(table.is_usual(name_key(cell)) for cell in row.cells)


def _lacks_first_name(row: Row, width: int) -> bool:
    """R writes no name for its column of row names."""
    return len(row.cells) == width - 1 > 1 and _usual_names(row) > 1


@dataclass
class _Search:
    grid: Table
    sample: list[Row]
    width: int

    def _place(self, number: int) -> str:
        return f"{self.grid.unit} {number:,} of {self.grid.path}"

    def find(self, own: OwnData) -> Row | None:
        if own.header_line is not None:
            found = next((row for row in self.sample if row.number == own.header_line), None)
            if own.header_line and not found:
                raise InputError(
                    f"The header, {self._place(own.header_line)}, is empty.",
                    "Correct --header-line.",
                )
            return found
        wanted, top = named_columns(own), self.sample[:_TOP_ROWS]
        wide = self._wide(top) or top
        for row in wide if wanted else ():
            if has_names(row, wanted):
                return row
        for row in wide[: _WIDE_TITLE_ROWS + 1]:
            if _usual_names(row) > 1 and not self._recurs(row):
                return row
        # A title may be as wide as the table, if an empty row sets it off.
        numbers = {row.number for row in top}
        later = [row for row in wide[1 : _WIDE_TITLE_ROWS + 1] if row.number - 1 not in numbers]
        for row in (*reversed(later), wide[0]):
            if self._is_header(row) and not (row in later and self._recurs(wide[0])):
                self._refuse_rivals(row, wide)
                return row
        return self._in_doubt(wide[0], needs_names=bool(wanted))

    def _refuse_rivals(self, header: Row, wide: list[Row]) -> None:
        """Rows below it that also lack a label, where all further rows have one that recurs."""
        below = [row for row in wide if row.number > header.number][:_WIDE_TITLE_ROWS]

        def is_rival(row: Row) -> bool:
            is_terse = all(len(cell.split()) <= _WORDS_OF_A_NAME for cell in row.cells)
            return is_terse and _filled(row) > 1 and self._is_header(row)

        rivals = list(itertools.takewhile(is_rival, below))
        if not rivals or _usual_names(header) > 1:
            return
        for _, values in self._columns_below(rivals[-1]):
            if len(values) >= _FEWEST_VALUES and min(Counter(values).values()) > 1:
                listed = "".join(f"\n  {row.number}: {_shown(row)}" for row in (header, *rivals))
                raise InputError(
                    f"It is not plain which {self.grid.unit} of {self.grid.path} is the header:"
                    + listed,
                    f"Give its number, as in --header-line {rivals[-1].number}.",
                )

    def account_for(self, header: Row | None) -> None:
        """Says what was passed over, and what was decided without proof."""
        grid, name = self.grid, self.grid.path.name
        if header is None:
            first = (self._wide(self.sample[:_TOP_ROWS]) or self.sample)[0]
            is_sentence = [_NOT_A_NAME.fullmatch(c) or c[-1] == "。" for c in first.cells if c]
            if not all(is_sentence) and not self._recurs(first):
                grid.doubt(
                    f"Took {grid.unit} {first.number:,} of {name} for an example: {_shown(first)}. "
                    f"If it is the header, give --header-line {first.number}."
                )
            return
        rows = itertools.takewhile(lambda row: row.number < header.number, grid.rows())
        if above := [row for row in rows if not row.is_empty()]:
            span = f"s {above[0].number:,} to" * (len(above) > 1) + f" {above[-1].number:,}"
            grid.doubt(
                f"Passed over {grid.unit}{span} of {name}, above the header: {_shown(above[0])}. "
                f"If the header is not {grid.unit} {header.number:,}, give --header-line."
            )
        elif _usual_names(header) < min(2, _filled(header)) and not self._heads_numbers(header):
            grid.doubt(
                f"Took {grid.unit} {header.number:,} of {name} for the header: {_shown(header)}. "
                "If it is an example, give --header-line 0, and if it is a title, the header's."
            )

    def _heads_numbers(self, row: Row) -> bool:
        return any(
            not cell.isdecimal() and all(map(str.isdecimal, values))
            for cell, values in self._columns_below(row)
        )

    def _wide(self, rows: list[Row]) -> list[Row]:
        """A title has fewer cells than the table's rows. An index column may lack its name."""
        usual = Counter(map(_filled, reversed(self.sample))).most_common(1)[0][0]
        return [
            row
            for row in rows
            if _filled(row) >= min(2, usual)
            if usual < 3 or _extent(row) >= self.width or _lacks_first_name(row, self.width)
        ]

    def _columns_below(self, row: Row) -> Iterator[tuple[str, list[str]]]:
        same = [cell.casefold() for cell in row.cells]
        later = itertools.dropwhile(lambda other: other.number <= row.number, self.sample)
        below = [other for other in later if [cell.casefold() for cell in other.cells] != same]
        for place, cell in enumerate(row.cells):
            if cell and (values := [value for other in below if (value := other.cell(place))]):
                yield cell, values

    def _recurs(self, row: Row) -> bool:
        """Whether a cell is one of its column's labels."""
        return any(
            cell in values and (not table.is_usual(name_key(cell)) or _usual_names(row) < 2)
            for cell, values in self._columns_below(row)
        )

    def _is_header(self, row: Row) -> bool:
        # What pandas calls columns that have no names.
        if len(row.cells) > 1 and list(row.cells) == list(map(str, range(len(row.cells)))):
            return not all(map(str.isdecimal, self.sample[-1].cells))
        if self._recurs(row):
            return False
        has_sentence = any(map(_NOT_A_NAME.fullmatch, row.cells))
        if self._heads_numbers(row):
            return True
        for cell, values in self._columns_below(row):
            # Of many labels, a rare one may stand in the first row.
            heads_labels = len(set(values)) <= len(values) / (20 if has_sentence else 3)
            is_label_name = table.LABEL.fullmatch(name_key(cell))
            if is_label_name or (heads_labels and len(set(values)) <= 10):
                return True
            if heads_labels and not has_sentence:
                return True
        return _usual_names(row) > 0 and not has_sentence

    def _in_doubt(self, row: Row, *, needs_names: bool) -> Row | None:
        if _filled(row) == 1 or self._recurs(row) or any(map(_NOT_A_NAME.fullmatch, row.cells)):
            return None
        shown = _shown(row)
        for cell, values in self._columns_below(row):
            words = sorted(len(value.split()) for value in values)
            if len(values) > 2 and words[len(words) // 10] > len(cell.split()) + 1:
                return row
        if needs_names:
            return row
        raise InputError(
            f"It is not plain whether {self._place(row.number)} is a header or an example: {shown}",
            f"Give --header-line {row.number} if it is the header, or --header-line 0 for none.",
        )
