"""A workbook, in which each new text is a cell of the type text."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

from t2tflow._data.readers.input_file import ZIP, reading_as, seekable
from t2tflow._data.writers.extended import Extended, Value
from t2tflow.errors import InputError

_MOST_ROWS, _CELL_CHARACTERS = 1 << 20, 32_767
# XML cannot hold these, and Excel reads what looks like its escape for them as one.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_SHOWN_AS_WRITTEN = re.compile(
    r"0|(?=.{1,11}$)-?(0\.(?!0{4})[0-9]*[1-9]|[1-9][0-9]*(\.[0-9]*[1-9])?)"
)
_MACROS = re.compile(rb"<[^<>]*vbaProject[^<>]*/>")
_OTHER_KINDS = re.compile(rb"application/vnd\.[\w.-]*(macroEnabled|template)\.main\+xml")
_XLSX = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet.main+xml"
_ELSEWHERE = "Write .csv, .jsonl or .parquet."


def write(extended: Extended, file: IO[bytes]) -> None:
    if is_from_workbook(extended):
        _extend_workbook(extended, file)
    else:
        _new_workbook(extended).save(file)


def is_from_workbook(extended: Extended) -> bool:
    return bool(extended.table.form.sheet and extended.file.head.startswith(ZIP))


def check_has_all_values(extended: Extended) -> None:
    """Refuse to convert a sheet with a formula that no spreadsheet program has calculated."""
    with _opened(extended) as (_, _, sheet):
        for formula in sheet.iterfind("{*}sheetData/{*}row/{*}c/{*}f"):
            cell = formula.getparent()
            if not cell.findtext("{*}v") and cell.get("t") != "str":
                raise InputError(
                    f"The formula in cell {cell.get('r', '')} of {extended.file.path} has no "
                    "stored value, and would come back empty.",
                    "Write .xlsx, which keeps formulas, or save the file with a spreadsheet "
                    "program first.",
                )


def _escaped(text: str) -> str:
    text = _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(text) > _CELL_CHARACTERS:
        raise InputError(
            f"A cell of Excel's holds {_CELL_CHARACTERS:,} characters, and this text has more: "
            f"{text[:40]!r}.",
            _ELSEWHERE,
        )
    return text


@contextmanager
def _opened(extended: Extended) -> Iterator[tuple[ZipFile, str, Any]]:
    """Yield the workbook's archive, the name of the table's sheet in it, and that sheet's XML."""
    from lxml import etree

    from t2tflow._data.readers.workbook import open_workbook

    path = extended.file.path
    with seekable(path) as source, ZipFile(source) as archive:
        with reading_as("an Excel workbook", path):
            name = open_workbook(source)[extended.table.form.sheet]._worksheet_path
            parser = etree.XMLParser(resolve_entities=False, huge_tree=True)
            sheet = etree.fromstring(archive.read(name), parser)
        yield archive, name, sheet


def _extend_workbook(extended: Extended, file: IO[bytes]) -> None:
    """Copy the workbook part by part, with new cells in one sheet.

    openpyxl would lose either the formulas or their values, and all charts.
    """
    from lxml import etree

    with _opened(extended) as (archive, name, sheet), ZipFile(file, "w", ZIP_DEFLATED) as copy:
        _add_columns(sheet, extended)
        for part in archive.namelist():
            content = archive.read(part)
            if part == name:
                content = etree.tostring(sheet, encoding="UTF-8", standalone=True)
            elif part == "[Content_Types].xml" or part.endswith("workbook.xml.rels"):
                # Excel opens no .xlsx that has macros, or that calls itself a template.
                content = _OTHER_KINDS.sub(_XLSX, _MACROS.sub(b"", content))
            if "vbaProject" not in part:
                copy.writestr(part, content)
        if any("vbaProject" in part for part in archive.namelist()):
            extended.notes.append("The workbook's macros are left out, since .xlsx holds none.")


def _numbered(elements: Iterable[Any], number_of: Callable[[str], int]) -> dict[int, Any]:
    """Return rows or cells by their number. One that states none follows the one before."""
    found, number = {}, 0
    for element in elements:
        number = number_of(element.get("r")) if element.get("r") else number + 1
        found[number] = element
    return found


def _add_columns(sheet: Any, extended: Extended) -> None:
    from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

    def cells_of(row: Any) -> dict[int, Any]:
        return _numbered(row.iterfind("{*}c"), lambda name: coordinate_to_tuple(name)[1])

    rows = _numbered(sheet.iterfind("{*}sheetData/{*}row"), int)
    used = {column for row in rows.values() for column, cell in cells_of(row).items() if len(cell)}
    used |= {range_boundaries(m.get("ref"))[2] for m in sheet.iterfind(".//{*}mergeCell")}
    first, header = max(used) + 1, extended.table.form.header
    names = [(header, list(extended.new_columns))] if header else []
    for number, values in chain(names, ((row.number, values) for row, values in extended.rows)):
        new = {
            column: value for column, value in enumerate(values, first) if value not in (None, "")
        }
        if not new:
            continue
        if number not in rows:
            # The file leaves out a row that holds nothing but the rest of a merged cell.
            above = rows[max(other for other in rows if other < number)]
            above.addnext(rows.setdefault(number, above.makeelement(above.tag, r=str(number))))
        row = rows[number]
        cells = cells_of(row) | {column: _cell(row, value) for column, value in new.items()}
        row.attrib.pop("spans", None)
        row[:] = [cells[column] for column in sorted(cells)]
        for column, cell in cells.items():
            cell.set("r", f"{get_column_letter(column)}{number}")
    for dimension in sheet.iterfind("{*}dimension"):
        last = get_column_letter(first + len(extended.new_columns) - 1)
        dimension.set("ref", f"A1:{last}{max(rows)}")


def _cell(row: Any, value: Value) -> Any:
    from lxml.etree import SubElement

    namespace = row.tag.removesuffix("row")
    cell = row.makeelement(f"{namespace}c")
    if isinstance(value, str):
        cell.set("t", "inlineStr")
        text = SubElement(SubElement(cell, f"{namespace}is"), f"{namespace}t")
        text.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")
        text.text = _escaped(value)
    elif value is not None and math.isfinite(value):
        SubElement(cell, f"{namespace}v").text = repr(value)
    return cell


def _filled(cell: Any, value: Value) -> Any:
    cell.value = (_escaped(value) or None) if isinstance(value, str) else value
    if isinstance(cell.value, str):
        # openpyxl takes a text that begins with = for a formula. Excel does so once it is edited.
        cell.data_type, cell.number_format = "s", "@"
    return cell


def _typed(cell: str) -> Value:
    """Return a cell of the user's as a number if Excel would show that just as it is written."""
    return float(cell) if _SHOWN_AS_WRITTEN.fullmatch(cell) else cell


def _new_workbook(extended: Extended) -> Any:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("answers")
    try:
        if header := extended.header:
            sheet.append([_filled(WriteOnlyCell(sheet), name) for name in header])
        for number, (cells, values, beyond) in enumerate(extended.cells(), 1 + bool(header)):
            if number > _MOST_ROWS:
                raise InputError(f"A sheet holds at most {_MOST_ROWS:,} rows.", _ELSEWHERE)
            sheet.append(
                [
                    _filled(WriteOnlyCell(sheet), v)
                    for v in (*map(_typed, cells), *values, *map(_typed, beyond))
                ]
            )
    except BaseException:
        # Its half-written XML would complain when it is collected.
        sheet.close()
        raise
    return book
