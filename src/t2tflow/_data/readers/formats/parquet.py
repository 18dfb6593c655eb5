"""Reads Parquet files, a batch of rows at a time."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.input_file import InputFile, open_seekable, translate_read_errors
from t2tflow._data.readers.json_records import read_chat_table
from t2tflow._data.readers.limits import check_decompressed_size, max_decompressed_bytes
from t2tflow._data.readers.table import Row, StorageFormat, Table, as_text, length_checked_row
from t2tflow.errors import InputError

_BATCH_ROWS = 128
# A file that is compressed this well or better is read one row at a time.
_MAX_BATCHED_RATIO = 30
_SCALAR_TYPE = re.compile(r"(dictionary<values=)?((large_)?string|bool|u?int\d|float|double)")


def _flatten_structs(table: Any) -> Any:
    """Return an Arrow table in which each struct's fields are columns named `outer.inner`."""
    while (flatter := table.flatten()).schema != table.schema:
        table = flatter
    return table


def _column_as_text(column: Any, labels: list[str]) -> list[str]:
    """Return an Arrow column's values as text. Class ids are replaced by `labels`, if given."""
    from pyarrow import types

    arrow_type = column.type
    if types.is_nested(arrow_type):
        is_list = hasattr(arrow_type, "value_type") and not types.is_floating(arrow_type.value_type)
        if not is_list:
            return [""] * len(column)
        cells = column.to_pylist()
        if labels:
            cells = [[labels[n] for n in ids or () if n in range(len(labels))] for ids in cells]
        return list(map(as_text, cells))
    # Python would show these with more digits than they have, or not at all.
    if types.is_float32(arrow_type) or getattr(arrow_type, "unit", "") == "ns":
        return [
            text if text not in (None, "nan") else "" for text in column.cast("string").to_pylist()
        ]
    if labels:
        return [labels[n] if n in range(len(labels)) else "" for n in column.to_pylist()]
    return list(map(as_text, column.to_pylist()))


def _class_names(schema: Any, column: str) -> list[str]:
    """Return the class names that Hugging Face's metadata gives for a column of ids, if any."""
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        # The description of a list of ids wraps that of one id.
        feature = features[column][0] if isinstance(features[column], list) else features[column]
        return list(map(str, feature.get("feature", feature)["names"]))
    return []


def _may_be_chat(arrow_type: Any) -> bool:
    """Return True if an Arrow type is a list of structs that have a field such as `role`."""
    return bool(re.match(r"\w*list<\w+: struct<.*\b(role|from|author|speaker): ", str(arrow_type)))


def read(file: InputFile, user_data: UserData) -> Table | None:
    """Return a Parquet file as a table, or None for a file of another format."""
    return _open_parquet(file.path, user_data) if file.head.startswith(b"PAR1\x15") else None


def _open_parquet(path: Path, user_data: UserData) -> Table:
    """Return the file's chats as a table if it holds chats, and otherwise its flattened columns."""
    # Imported here, since it is large and most files are text.
    import pyarrow.parquet

    with translate_read_errors("Parquet", path):
        file = pyarrow.parquet.ParquetFile(
            open_seekable(path), buffer_size=1 << 16, pre_buffer=False
        )
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        check_decompressed_size(path, size)
        columns = _flatten_structs(file.schema_arrow.empty_table()).column_names
    if any(name.endswith(".bytes") for name in columns):
        raise InputError(
            f"{path} holds images or other files.", "Save images in a folder for each class."
        )
    labels = [_class_names(file.schema_arrow, name) for name in columns]
    # One huge value that every row shares is stored, and counted above, only once.
    batch_rows = _BATCH_ROWS if size < _MAX_BATCHED_RATIO * path.stat().st_size else 1

    def batches(convert: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        decoded = 0
        max_bytes = max_decompressed_bytes(path)
        with translate_read_errors("Parquet", path):
            for batch in file.iter_batches(batch_rows, use_threads=False):
                decoded += batch.nbytes
                check_decompressed_size(path, decoded, max_bytes)
                yield from convert(pyarrow.Table.from_batches([batch]))

    def rows() -> Iterator[Row]:
        cells = batches(
            lambda table: zip(
                *map(_column_as_text, _flatten_structs(table).columns, labels), strict=True
            )
        )
        return (length_checked_row(number, row, path) for number, row in enumerate(cells, 1))

    # Other columns may be of types that Python has no values for.
    chats = [field.name for field in file.schema_arrow if _may_be_chat(field.type)]

    def records() -> Iterator[tuple[int, object]]:
        scalars = [field.name for field in file.schema_arrow if _SCALAR_TYPE.match(str(field.type))]
        return enumerate(batches(lambda table: table.select(chats + scalars).to_pylist()), 1)

    warnings: list[str] = []
    chat = read_chat_table(path, records, user_data, "row", warnings) if chats else None
    storage = StorageFormat(is_parquet=True)
    return chat or Table(path, columns, rows, "row", warnings, storage=storage)
