"""One module for each file format. A new format is a new module, and a line in `_FORMATS`.

A format's `read(file, own)` returns a `Table`, or None if the file is of another format.
"""

import re

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.formats import (
    delimited,
    excel,
    gettext,
    json_lines,
    parquet,
    plain_text,
    translation_xml,
)
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Table
from t2tflow.errors import InputError

# The first that knows the file reads it, and plain text takes any file.
_BINARY_FORMATS = (
    excel.read,
    parquet.read,
    gettext.read_mo,
)
_FORMATS = (
    *_BINARY_FORMATS,
    gettext.read_po,
    translation_xml.read_tmx,
    translation_xml.read_xliff,
    translation_xml.read_tbx,
    translation_xml.read_qt_linguist,
    translation_xml.read_wmt,
    json_lines.read,
    plain_text.read_fasttext,
    plain_text.read_marked_up,
    plain_text.read_triple_bars,
    delimited.read,
    plain_text.read_plain_text,
)
_TABLE_SUFFIXES = (".parquet", ".xlsx", ".xls", ".csv", ".tsv")
_IMPOSTOR = re.compile(rb"(?i)version https://git-lfs\.|\s*<(!doctype|html|table|\?xml)[\s>]")


def open_table(file: InputFile, own: OwnData) -> Table:
    if file.suffix in _TABLE_SUFFIXES and _IMPOSTOR.match(file.head) and not own.separator:
        raise InputError(
            f"{file.path} is a web page or a Git LFS pointer, and not what its name says.",
            "Fetch the real file, or save it as CSV. If it is a table, give its --separator.",
        )
    formats = (
        (*_BINARY_FORMATS, plain_text.read_plain_text) if own.separator == "none" else _FORMATS
    )
    return next(filter(None, (read(file, own) for read in formats)))
