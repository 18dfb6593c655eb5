"""Parquet, a batch of rows at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.input_file import InputFile, reading_as, seekable
from t2tflow._data.readers.json_records import chat_table
from t2tflow._data.readers.limits import check_unpacked_size, most_unpacked_bytes
from t2tflow._data.readers.table import Form, Row, Table, as_text, bounded_row
from t2tflow.errors import InputError

_BATCH_ROWS, _USUAL_RATIO = 128, 30
_PLAIN_TYPE = re.compile(r"(dictionary<values=)?((large_)?string|bool|u?int\d|float|double)")


def _flat(table: Any) -> Any:
    """A struct's fields become columns named `outer.inner`."""
    while (flatter := table.flatten()).schema != table.schema:
        table = flatter
    return table


def _cells(column: Any, labels: list[str]) -> list[str]:
    from pyarrow import types

    kind = column.type
    if types.is_nested(kind):
        is_list = hasattr(kind, "value_type") and not types.is_floating(kind.value_type)
        return list(map(as_text, column.to_pylist())) if is_list else [""] * len(column)
    # Python would show these with more digits than they have, or not at all.
    if types.is_float32(kind) or getattr(kind, "unit", "") == "ns":
        return [
            text if text not in (None, "nan") else "" for text in column.cast("string").to_pylist()
        ]
    if labels:
        return [labels[n] if n in range(len(labels)) else "" for n in column.to_pylist()]
    return list(map(as_text, column.to_pylist()))


def _class_names(schema: Any, column: str) -> list[str]:
    """Hugging Face stores a label as a number, and the names beside the table."""
    with suppress(LookupError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return list(map(str, features[column]["names"]))
    return []


def _may_be_chat(kind: Any) -> bool:
    return bool(re.match(r"\w*list<\w+: struct<.*\b(role|from): ", str(kind)))


def read(file: InputFile, own: OwnData) -> Table | None:
    return _table(file.path, own) if file.head.startswith(b"PAR1\x15") else None


def _table(path: Path, own: OwnData) -> Table:
    # Imported here, since it is large and most files are text.
    import pyarrow.parquet

    with reading_as("Parquet", path):
        file = pyarrow.parquet.ParquetFile(seekable(path), buffer_size=1 << 16, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        check_unpacked_size(path, size := sum(group.total_byte_size for group in groups))
        columns = _flat(file.schema_arrow.empty_table()).column_names
    if any(name.endswith(".bytes") for name in columns):
        raise InputError(
            f"{path} holds pictures or other files.", "Save pictures in a folder for each class."
        )
    labels = [_class_names(file.schema_arrow, name) for name in columns]
    # One huge value that every row shares is stored, and counted above, only once.
    batch_rows = _BATCH_ROWS if size < _USUAL_RATIO * path.stat().st_size else 1

    def batches(convert: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        decoded, most = 0, most_unpacked_bytes(path)
        with reading_as("Parquet", path):
            for batch in file.iter_batches(batch_rows, use_threads=False):
                check_unpacked_size(path, decoded := decoded + batch.nbytes, most)
                yield from convert(pyarrow.Table.from_batches([batch]))

    def rows() -> Iterator[Row]:
        cells = batches(lambda table: zip(*map(_cells, _flat(table).columns, labels), strict=True))
        return (bounded_row(number, row, path) for number, row in enumerate(cells, 1))

    # Other columns may be of types that Python has no values for.
    chats = [field.name for field in file.schema_arrow if _may_be_chat(field.type)]

    def records() -> Iterator[tuple[int, object]]:
        plain = [field.name for field in file.schema_arrow if _PLAIN_TYPE.match(str(field.type))]
        return enumerate(batches(lambda table: table.select(chats + plain).to_pylist()), 1)

    doubts: list[str] = []
    chat = chat_table(path, records, own, "row", doubts) if chats else None
    form = Form(is_parquet=True)
    return chat or Table(path, columns, rows, "row", doubts, has_lists=True, form=form)
