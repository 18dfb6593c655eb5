"""Copies the value of a merged spreadsheet cell to every row that the cell spans.

A sheet stores the value only in the first of these rows.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from t2tflow._data.readers.table import Row


class MergedRange(NamedTuple):
    """A merged cell that spans the rows `top` to `bottom`, both included and counted from 1."""

    top: int
    bottom: int
    column: int
    """The index of its first column. Only that one is filled, so a wide title stays one cell."""


def fill_merged_cells(rows: Iterable[Row], merges: Iterable[MergedRange]) -> Iterator[Row]:
    """Yield the rows with each merged cell's value filled in. `merges` must be sorted.

    A row with no values of its own stays empty, because it would otherwise be a duplicate.
    """
    remaining = iter(merges)
    next_merge = next(remaining, None)
    active: list[tuple[MergedRange, str]] = []
    for row in rows:
        active = [(merge, text) for merge, text in active if merge.bottom >= row.number]
        if active and not row.is_empty():
            cells = list(row.cells)
            for merge, text in active:
                cells += [""] * (merge.column + 1 - len(cells))
                cells[merge.column] = text
            row = row._replace(cells=cells)
        while next_merge and next_merge.top <= row.number:
            active.append((next_merge, row.cell(next_merge.column)))
            next_merge = next(remaining, None)
        yield row
