"""A merged cell's value belongs to each of its rows, though a sheet stores it only in the first."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from t2tflow._data.readers.table import Row


class Merge(NamedTuple):
    top: int
    bottom: int
    place: int
    """Of its first column, from 0. A title across the table stays one cell."""


def filled_down(rows: Iterable[Row], merges: Iterable[Merge]) -> Iterator[Row]:
    """`merges` are sorted. A row with nothing of its own stays empty, or it would be a copy."""
    waiting = iter(merges)
    coming = next(waiting, None)
    running: list[tuple[Merge, str]] = []
    for row in rows:
        running = [(merge, text) for merge, text in running if merge.bottom >= row.number]
        if running and not row.is_empty():
            cells = list(row.cells)
            for merge, text in running:
                cells += [""] * (merge.place + 1 - len(cells))
                cells[merge.place] = text
            row = row._replace(cells=cells)
        while coming and coming.top <= row.number:
            running.append((coming, row.cell(coming.place)))
            coming = next(waiting, None)
        yield row
