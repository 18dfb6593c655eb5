"""A table that was read, with the values of its new columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row, Table

Value = str | float | None


@dataclass(frozen=True)
class ExtendedTable:
    """A table that was read, together with the values to write in its new columns."""

    file: InputFile
    table: Table
    new_columns: Mapping[str, type[str | float]]
    rows: Iterator[tuple[Row, Sequence[Value]]]
    """Each row of the table, in order, with its new values. This can be iterated only once."""
    notes: list[str] = field(default_factory=list)
    """Messages for the user about what a writer had to change."""

    @property
    def header(self) -> list[str] | None:
        """The header row to write, or None for a delimited file or sheet that had no header."""
        table = self.table
        if table.storage.header:
            return [*table.columns, *self.new_columns]
        return None if table.storage.separator or table.storage.sheet else self.keys

    @property
    def keys(self) -> list[str]:
        """A unique, non-empty name for every column, for formats that need one."""
        names = list(self.table.columns)
        if names == [""]:
            return ["input", *self.new_columns]
        unique = (
            name if name and name not in names[:index] else f"{name or 'column'}_{index + 1}"
            for index, name in enumerate(names)
        )
        return [*unique, *self.new_columns]

    def cells(self) -> Iterator[tuple[list[str], Sequence[Value], list[str]]]:
        """Yield each row's original cells, its new values, and any cells beyond the last column.

        The original cells are padded to the table's width. Unusable rows without cells are left
        out.
        """
        width = len(self.table.columns)
        storage = self.table.storage
        has_line_endings = self.table.unit == "line" and not storage.records
        for row, values in self.rows:
            if not row.cells and (row.skip_reason or row.ignore_reason):
                continue
            cells = list(row.cells)
            if cells and has_line_endings:
                last = 0 if not storage.separator else -1
                cells[last] = cells[last].rstrip("\r\n")
            overflow = cells[width:] if "".join(cells[width:]).strip() else []
            yield [*cells, *[""] * width][:width], values, overflow
