"""JSON Lines, or one JSON document with an array of objects."""

import functools
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.json_records import DECODER, Records, chat_table, is_chat, records_of
from t2tflow._data.readers.structure import opens_as_json
from t2tflow._data.readers.table import Form, Row, Table, as_text, flattened, name_key, text_row

_OF_LINES = (".jsonl", ".ndjson")
_SUFFIXES = (*_OF_LINES, ".json")
_SAMPLED_RECORDS = 1000


def _parsed(line: str) -> object:
    with suppress(ValueError, RecursionError):
        return DECODER.decode(line.strip().removesuffix(","))
    return None


def _is_record(line: str) -> bool:
    return isinstance(value := _parsed(line), dict) or is_chat(value)


def _is_one_document(file: InputFile, records: int) -> bool:
    """`records` is the number of first lines that are one each."""
    first, *others = file.first_lines or [""]
    if first.startswith("{") and not others:
        # Of a very long line, only the beginning was seen.
        return file.suffix not in _OF_LINES or bool(records)
    is_open = re.match(r"\[|\{(.*[{[]|.*[^}],)?$", first) and not _is_record(first)
    return bool(is_open) or not records


def read(file: InputFile, own: OwnData) -> Table | None:
    first = file.first_lines
    count = sum(map(_is_record, first))
    is_named_so = file.suffix in _SUFFIXES or (not own.separator and opens_as_json(file))
    if not is_named_so and (not count or count < len(first) / 2):
        return None

    def lines() -> Iterator[tuple[int, object]]:
        return ((n, _parsed(line)) for n, line in enumerate(file.lines(), 1) if line.strip())

    def objects() -> Iterator[tuple[int, object]]:
        return enumerate(records_of(file), 1)

    records, unit = (objects, "object") if _is_one_document(file, count) else (lines, "line")
    return chat_table(file.path, records, own, unit, file.doubts) or _table(file, records, unit)


def _table(file: InputFile, records: Records, unit: str) -> Table:
    key_of = functools.lru_cache(1024)(name_key)
    columns: dict[str, str] = {}
    for _, record in itertools.islice(records(), _SAMPLED_RECORDS):
        for name, _ in flattened(record) if isinstance(record, dict) else ():
            columns.setdefault(key_of(name), name.strip())

    def row(number: int, record: object) -> Row:
        if not isinstance(record, dict):
            return Row(number, (), "is not a JSON object")
        values = {key_of(name): value for name, value in flattened(record)}
        cells = [as_text(values.get(key)) for key in columns]
        if record and not any(cells):
            return Row(number, (), "has no text in any column")
        return text_row(number, cells)

    def rows() -> Iterator[Row]:
        return itertools.starmap(row, records())

    names, form = list(columns.values()), Form(records=records)
    return Table(file.path, names, rows, unit, file.doubts, has_lists=True, form=form)
