"""Opens .xlsx workbooks without loading them into memory.

A workbook keeps all its text in a table of shared strings, which is spooled to disk here.
"""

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

from t2tflow._data.readers.merged_cells import MergedRange

_MERGE_TAG = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")


class _StringTable:
    """A workbook's shared strings, kept in a temporary file and looked up by index."""

    def __init__(self, xml: IO[bytes]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = array("Q", [0])
        events = iterparse(xml, ("start", "end"))
        _, root = next(events)
        for event, element in events:
            if event == "end" and element.tag == f"{{{SHEET_MAIN_NS}}}si":
                self._file.write(Text.from_tree(element).content.encode())
                self._offsets.append(self._file.tell())
                root.clear()
        self._file.flush()

    def __getitem__(self, index: int) -> str:
        start, end = self._offsets[index : index + 2]
        return os.pread(self._file.fileno(), end - start, start).decode()


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    """openpyxl's reader, with the shared strings on disk instead of in a list."""

    def read_strings(self) -> None:
        if part := self.package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName.lstrip("/")) as xml:
                self.shared_strings = _StringTable(xml)


def read_merged_ranges(sheet: Any) -> list[MergedRange]:
    """Return the sheet's merged cells that span several rows, sorted.

    The XML is scanned directly: the ranges follow the rows, and openpyxl reports them only after it
    has loaded the whole sheet.
    """
    merges = []
    rest = b""
    with sheet._get_source() as xml:
        while chunk := xml.read(1 << 20):
            text, _, rest = (rest + chunk).rpartition(b">")
            if b"mergeCell" not in text:
                continue
            for letters, top, bottom in _MERGE_TAG.findall(text):
                if top != bottom:
                    column = column_index_from_string(letters.decode()) - 1
                    merges.append(MergedRange(int(top), int(bottom), column))
    return sorted(merges)


def open_workbook(file: IO[bytes]) -> Any:
    """Return a read-only openpyxl workbook in which formulas appear as their stored values."""
    reader = _WorkbookReader(file, read_only=True, data_only=True, keep_links=False)
    reader.read()
    return reader.wb
