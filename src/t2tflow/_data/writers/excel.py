"""Writes .xlsx workbooks, in which every new string is stored as a text cell."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from t2tflow._data.readers.input_file import ZIP_MAGIC, open_seekable, translate_read_errors
from t2tflow._data.writers.extended import ExtendedTable, Value
from t2tflow.errors import InputError

# Excel's limits.
_MAX_ROWS = 1 << 20
_MAX_CELL_CHARACTERS = 32_767
# Characters that XML cannot hold, and the underscore of text that looks like their escape.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# Numbers that Excel displays exactly as they are written.
_SHOWN_AS_WRITTEN = re.compile(
    r"0|(?=.{1,11}$)-?(0\.(?!0{4})[0-9]*[1-9]|[1-9][0-9]*(\.[0-9]*[1-9])?)"
)
_MACROS = re.compile(rb"<[^<>]*vbaProject[^<>]*/>")
_MACRO_OR_TEMPLATE_TYPE = re.compile(rb"application/vnd\.[\w.-]*(macroEnabled|template)\.main\+xml")
_XLSX_CONTENT_TYPE = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
_OTHER_FORMAT_REMEDY = "Write .csv, .jsonl or .parquet."


def write(extended: ExtendedTable, file: IO[bytes]) -> None:
    """Write an .xlsx file: a copy of the input workbook with new columns, or a new workbook."""
    if is_from_workbook(extended):
        _extend_workbook(extended, file)
    else:
        _new_workbook(extended).save(file)


def is_from_workbook(extended: ExtendedTable) -> bool:
    """Return True if the table was read from an .xlsx workbook."""
    return bool(extended.table.storage.sheet and extended.file.head.startswith(ZIP_MAGIC))


def check_formulas_have_values(extended: ExtendedTable) -> None:
    """Raise `InputError` if a formula has no stored value, which other formats would need."""
    with _open_sheet_xml(extended) as (_, _, sheet):
        for formula in sheet.iterfind("{*}sheetData/{*}row/{*}c/{*}f"):
            cell = formula.getparent()
            if not cell.findtext("{*}v") and cell.get("t") != "str":
                raise InputError(
                    f"The formula in cell {cell.get('r', '')} of {extended.file.path} has no "
                    "stored value, and would come back empty.",
                    "Write .xlsx, which keeps formulas, or save the file with a spreadsheet "
                    "program first.",
                )


def _escape_text(text: str) -> str:
    """Return the text with Excel's `_xHHHH_` escapes. Raise `InputError` if it is too long."""
    text = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _MAX_CELL_CHARACTERS:
        raise InputError(
            f"A cell of Excel's holds {_MAX_CELL_CHARACTERS:,} characters, and this text has more: "
            f"{text[:40]!r}.",
            _OTHER_FORMAT_REMEDY,
        )
    return text


@contextmanager
def _open_sheet_xml(extended: ExtendedTable) -> Iterator[tuple[ZipFile, str, Any]]:
    """Yield the workbook's archive, the name of the table's sheet in it, and that sheet's XML."""
    from lxml import etree

    from t2tflow._data.readers.workbook import open_workbook

    path = extended.file.path
    with open_seekable(path) as source, ZipFile(source) as archive:
        with translate_read_errors("an Excel workbook", path):
            name = open_workbook(source)[extended.table.storage.sheet]._worksheet_path
            parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
            sheet = etree.fromstring(archive.read(name), parser)
        yield archive, name, sheet


def _extend_workbook(extended: ExtendedTable, file: IO[bytes]) -> None:
    """Copy the workbook part by part, with new cells in one sheet.

    openpyxl would lose either the formulas or their values, and all charts.
    """
    from lxml import etree

    with (
        _open_sheet_xml(extended) as (archive, name, sheet),
        ZipFile(file, "w", ZIP_DEFLATED) as copy,
    ):
        _add_columns(sheet, extended)
        for part in archive.namelist():
            content = archive.read(part)
            if part == name:
                content = etree.tostring(sheet, encoding="UTF-8", standalone=True)
            elif part == "[Content_Types].xml" or part.endswith("workbook.xml.rels"):
                # Excel opens no .xlsx that has macros, or that calls itself a template.
                content = _MACRO_OR_TEMPLATE_TYPE.sub(_XLSX_CONTENT_TYPE, _MACROS.sub(b"", content))
            if "vbaProject" not in part:
                copy.writestr(part, content)
        if any("vbaProject" in part for part in archive.namelist()):
            extended.notes.append("The workbook's macros are left out, since .xlsx holds none.")


def _index_by_number(elements: Iterable[Any], parse_number: Callable[[str], int]) -> dict[int, Any]:
    """Return row or cell elements by number. One without a number follows the previous one."""
    found = {}
    number = 0
    for element in elements:
        number = parse_number(element.get("r")) if element.get("r") else number + 1
        found[number] = element
    return found


def _add_columns(sheet: Any, extended: ExtendedTable) -> None:
    """Add the new columns to the sheet's XML, to the right of every used or merged cell."""
    from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

    def cells_by_column(row: Any) -> dict[int, Any]:
        return _index_by_number(row.iterfind("{*}c"), lambda name: coordinate_to_tuple(name)[1])

    rows = _index_by_number(sheet.iterfind("{*}sheetData/{*}row"), int)
    used = {
        column
        for row in rows.values()
        for column, cell in cells_by_column(row).items()
        if len(cell)
    }
    used |= {range_boundaries(m.get("ref"))[2] for m in sheet.iterfind(".//{*}mergeCell")}
    first_new_column = max(used) + 1
    header = extended.table.storage.header
    names = [(header, list(extended.new_columns))] if header else []

    for number, values in chain(names, ((row.number, values) for row, values in extended.rows)):
        new = {
            column: value
            for column, value in enumerate(values, first_new_column)
            if value not in (None, "")
        }
        if not new:
            continue
        if number not in rows:
            # The file leaves out a row that holds nothing but the rest of a merged cell.
            above = rows[max(other for other in rows if other < number)]
            above.addnext(rows.setdefault(number, above.makeelement(above.tag, r=str(number))))
        row = rows[number]
        cells = cells_by_column(row) | {
            column: _make_cell_element(row, value) for column, value in new.items()
        }
        row.attrib.pop("spans", None)
        row[:] = [cells[column] for column in sorted(cells)]
        for column, cell in cells.items():
            cell.set("r", f"{get_column_letter(column)}{number}")

    for dimension in sheet.iterfind("{*}dimension"):
        last = get_column_letter(first_new_column + len(extended.new_columns) - 1)
        dimension.set("ref", f"A1:{last}{max(rows)}")


def _make_cell_element(row: Any, value: Value) -> Any:
    """Return a new XML cell element for the row, which holds the value as text or as a number."""
    from lxml.etree import SubElement

    namespace = row.tag.removesuffix("row")
    cell = row.makeelement(f"{namespace}c")
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        text = SubElement(SubElement(cell, f"{namespace}is"), f"{namespace}t")
        text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        text.text = _escape_text(value)
    elif value is not None and math.isfinite(value):
        SubElement(cell, f"{namespace}v").text = repr(value)
    return cell


def _set_cell_value(cell: Any, value: Value) -> Any:
    """Set an openpyxl cell's value, with strings forced to be text, and return the cell."""
    cell.value = (_escape_text(value) or None) if isinstance(value, str) else value
    if isinstance(cell.value, str):
        # openpyxl takes a text that begins with = for a formula. Excel does so once it is edited.
        cell.data_type, cell.number_format = "s", "@"
    return cell


def _number_or_text(cell: str) -> Value:
    """Return a cell's text as a number if Excel would display that number exactly as written."""
    return float(cell) if _SHOWN_AS_WRITTEN.fullmatch(cell) else cell


def _new_workbook(extended: ExtendedTable) -> Any:
    """Return a write-only openpyxl workbook with the table and its new columns in one sheet."""
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("answers")
    try:
        if header := extended.header:
            sheet.append([_set_cell_value(WriteOnlyCell(sheet), name) for name in header])
        first_row = 2 if header else 1
        for number, (cells, values, overflow) in enumerate(extended.cells(), first_row):
            if number > _MAX_ROWS:
                raise InputError(f"A sheet holds at most {_MAX_ROWS:,} rows.", _OTHER_FORMAT_REMEDY)
            row = (*map(_number_or_text, cells), *values, *map(_number_or_text, overflow))
            sheet.append([_set_cell_value(WriteOnlyCell(sheet), value) for value in row])
    except BaseException:
        # Otherwise the half-written sheet reports an error when it is garbage collected.
        sheet.close()
        raise
    return book
