"""Write example files as common tools do, and read them back as t2tflow does."""

import csv
import io

import openpyxl

from t2tflow._data.readers.reading import ExampleReader
from t2tflow._run.planning.user_data import resolve_user_data
from t2tflow.params import Params


def settled(*files, **options):
    """Return the resolved user data configuration for these training files."""
    return resolve_user_data(Params(train_data=list(files), **options), None, offline=False)


def read_all(*files, **options):
    """Return the files' examples as (input, target) pairs, and the reader's warnings."""
    reading = ExampleReader(settled(*files, **options), training=True)
    return [example[:2] for example in reading], reading.tally.warnings()


def read(*files, **options):
    """Return the files' examples as (input, target) pairs."""
    return read_all(*files, **options)[0]


def saved(path, content):
    """Write text or bytes to `path`, creating its parent directories, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_csv(rows, **dialect):
    """Return `rows` as CSV text."""
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_xlsx(**sheets):
    """Return the bytes of an Excel workbook with one sheet for each keyword argument."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
    book.save(file)
    return file.getvalue()
