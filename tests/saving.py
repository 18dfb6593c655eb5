"""Writes examples as people's programs do, and reads them back as t2tflow does."""

import csv
import io

import openpyxl

from t2tflow._data.readers.reading import ExampleReader
from t2tflow._run.planning.user_data import resolve_user_data
from t2tflow.params import Params


def settled(*files, **options):
    return resolve_user_data(Params(train_data=list(files), **options), None, offline=False)


def read_all(*files, **options):
    """The examples as pairs, and the warnings."""
    reading = ExampleReader(settled(*files, **options), training=True)
    return [example[:2] for example in reading], reading.tally.warnings()


def read(*files, **options):
    return read_all(*files, **options)[0]


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_xlsx(**sheets):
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
