"""Excel's workbooks: .xlsx a row at a time, and the small old .xls at once."""

import functools
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.header import has_names, named_columns, with_header
from t2tflow._data.readers.input_file import ZIP, InputFile, reading_as, seekable
from t2tflow._data.readers.limits import check_unpacked_size
from t2tflow._data.readers.merged_cells import Merge, filled_down
from t2tflow._data.readers.table import (
    Form,
    Row,
    Rows,
    Table,
    as_text,
    bounded_row,
    name_key,
    sample_of,
)
from t2tflow._storage.digests import size_and_change
from t2tflow.errors import InputError

_KIND, _OLD_EXCEL = "an Excel workbook", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"
# A control character, or the underscore of text that only looks like such an escape.
_ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


def _shown(value: object, number_format: str | None) -> str:
    """A number keeps the zeros that its format shows, as in 007 and 1.50."""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and re.fullmatch(r"0+(\.0+)?", number_format or ""):
        decimals = len(str(number_format).partition(".")[2])
        if round(value, decimals) == value:
            return f"{value:0{len(str(number_format))}.{decimals}f}"
    return as_text(value)


def _xlsx_rows(path: Path, sheet: Any) -> Iterator[Row]:
    with reading_as(_KIND, path):
        # Some programs record a wrong size, at which the reader would stop.
        sheet.reset_dimensions()
        for number, cells in enumerate(sheet.iter_rows(), 1):
            texts = [
                _shown(c.value, None if c.data_type == "s" else c.number_format) for c in cells
            ]
            yield bounded_row(number, texts, path)


def _xlsx_sheet(path: Path, sheet: Any) -> Rows:
    from t2tflow._data.readers.workbook import merges_of

    @functools.cache
    def merges() -> list[Merge]:
        with reading_as(_KIND, path):
            return merges_of(sheet)

    return lambda: filled_down(_xlsx_rows(path, sheet), merges())


# Opening one reads all its strings, and a command looks at it more than once.
@functools.lru_cache(1)
def _xlsx_sheets(path: Path, *_state: int) -> dict[str, tuple[Rows, bool]]:
    from t2tflow._data.readers.workbook import open_workbook

    warnings.filterwarnings("ignore", module="openpyxl")
    with reading_as(_KIND, path):
        archive = zipfile.ZipFile(file := seekable(path))
        if "mimetype" in archive.namelist():
            raise InputError(f"{path} is an OpenDocument file.", "Save it as .xlsx or CSV.")
        check_unpacked_size(path, sum(part.file_size for part in archive.infolist()))
        book = open_workbook(file)
    return {
        sheet.title: (_xlsx_sheet(path, sheet), sheet.sheet_state == "visible")
        for sheet in book.worksheets
    }


def _xls_sheets(path: Path) -> dict[str, tuple[Rows, bool]]:
    import xlrd

    with reading_as(_KIND, path), seekable(path) as file:
        book = xlrd.open_workbook(
            file_contents=file.read(), formatting_info=True, logfile=io.StringIO()
        )

    def text(cell: Any) -> str:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return as_text(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code.get(cell.value, ""))
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        value = bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value
        return _shown(value, style and style.format_str)

    def rows(sheet: Any) -> Iterator[Row]:
        stored = (Row(n, list(map(text, cells))) for n, cells in enumerate(sheet.get_rows(), 1))
        merges = (Merge(top + 1, bottom, left) for top, bottom, left, _ in sheet.merged_cells)
        return filled_down(stored, sorted(merges))

    return {s.name: (functools.partial(rows, s), not s.visibility) for s in book.sheets()}


def read(file: InputFile, own: OwnData) -> Table | None:
    path = file.path
    if file.head.startswith(ZIP):
        sheets = _xlsx_sheets(path, path.stat().st_ino, *size_and_change(path))
    elif file.head.startswith(_OLD_EXCEL):
        sheets = _xls_sheets(path)
    else:
        return None
    if own.sheet:
        names = [name for name in sheets if name_key(name) == name_key(own.sheet)]
    else:
        names = _with_data({name: rows for name, (rows, shows) in sheets.items() if shows}, own)
    if len(names) != 1:
        fault = f"has no sheet named {own.sheet!r}" if own.sheet else "has several sheets with data"
        listed = ", ".join(map(repr, names or sheets))
        raise InputError(f"{path} {fault}.", f"Give --sheet with one of {listed}.")
    layout, form = [f"the sheet {names[0]!r}"], Form(sheet=names[0])
    return with_header(Table(path, [], sheets[names[0]][0], "row", layout=layout, form=form), own)


def _with_data(sheets: dict[str, Rows], own: OwnData) -> list[str]:
    """Those that are left once each test has ruled out empty sheets, notes and other tables."""
    if len(sheets) < 2:
        return list(sheets)
    wanted = named_columns(own)
    tops = {name: sample_of(rows, 40) for name, rows in sheets.items()}
    tests: tuple[Callable[[list[Row]], bool], ...] = (
        lambda top: any(has_names(row, wanted) for row in top),
        lambda top: len(top) > 2,
        lambda top: len(top) > 10 or sum(sum(map(bool, row.cells)) > 1 for row in top) > 2,
    )
    for fits in tests:
        tops = {name: top for name, top in tops.items() if fits(top)} or tops
    return list(tops) if any(tops.values()) else list(tops)[:1]
