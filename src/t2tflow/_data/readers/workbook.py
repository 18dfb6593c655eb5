"""Opens an .xlsx workbook with its table of strings on the disk. That holds all its text."""

import os
import re
import tempfile
from array import array
from typing import IO, Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import column_index_from_string
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from t2tflow._data.readers.merged_cells import Merge

_MERGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


class _StringTable:
    def __init__(self, xml: IO[bytes]) -> None:
        self._file, self._bounds = tempfile.TemporaryFile(), array("Q", [0])  # noqa: SIM115
        events = iterparse(xml, ("start", "end"))
        _, root = next(events)
        for event, element in events:
            if event == "end" and element.tag == f"{{{SHEET_MAIN_NS}}}si":
                self._file.write(Text.from_tree(element).content.encode())
                self._bounds.append(self._file.tell())
                root.clear()
        self._file.flush()

    def __getitem__(self, number: int) -> str:
        start, end = self._bounds[number : number + 2]
        return os.pread(self._file.fileno(), end - start, start).decode()


class _Reader(ExcelReader):  # type: ignore[misc]
    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName.lstrip("/")) as xml:
                self.shared_strings = _StringTable(xml)


def merges_of(sheet: Any) -> list[Merge]:
    """They follow the rows, and openpyxl tells of them only once it holds all the sheet."""
    merges, rest = [], b""
    with sheet._get_source() as xml:
        while chunk := xml.read(1 << 20):
            text, _, rest = (rest + chunk).rpartition(b">")
            for column, top, bottom in _MERGE.findall(text) if b"mergeCell" in text else ():
                if top != bottom:
                    place = column_index_from_string(column.decode()) - 1
                    merges.append(Merge(int(top), int(bottom), place))
    return sorted(merges)


def open_workbook(file: IO[bytes]) -> Any:
    reader = _Reader(file, read_only=True, data_only=True, keep_links=False)
    reader.read()
    return reader.wb
