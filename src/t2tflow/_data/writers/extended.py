"""A table that was read, with the values of its new columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row, Table

Value = str | float | None


@dataclass(frozen=True)
class Extended:
    file: InputFile
    table: Table
    new_columns: Mapping[str, type[str | float]]
    rows: Iterator[tuple[Row, Sequence[Value]]]
    """Each row of the table, in order. It can be read once."""
    notes: list[str] = field(default_factory=list)
    """Of what a writer had to change."""

    @property
    def header(self) -> list[str] | None:
        """None for a grid that came without one."""
        table = self.table
        if table.form.header:
            return [*table.columns, *self.new_columns]
        return None if table.form.separator or table.form.sheet else self.keys

    @property
    def keys(self) -> list[str]:
        """For formats in which each column needs a name of its own."""
        names = list(self.table.columns)
        if names == [""]:
            return ["input", *self.new_columns]
        own = (
            name if name and name not in names[:place] else f"{name or 'column'}_{place + 1}"
            for place, name in enumerate(names)
        )
        return [*own, *self.new_columns]

    def cells(self) -> Iterator[tuple[list[str], Sequence[Value], list[str]]]:
        """For each row: its cells, its new values, and the cells that it has beyond the columns."""
        width, form = len(self.table.columns), self.table.form
        has_endings = self.table.unit == "line" and not form.records
        for row, values in self.rows:
            if not row.cells and (row.fault or row.aside):
                continue
            cells = list(row.cells)
            if cells and has_endings:
                last = 0 if not form.separator else -1
                cells[last] = cells[last].rstrip("\r\n")
            beyond = cells[width:] if "".join(cells[width:]).strip() else []
            yield [*cells, *[""] * width][:width], values, beyond
