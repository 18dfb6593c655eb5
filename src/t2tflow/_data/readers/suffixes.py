"""The file names that mark a file of inputs to predict as a table, and not as plain lines."""

from pathlib import PurePath

from t2tflow._storage import Location

GRID_SUFFIXES = {".csv", ".tsv", ".tab", ".psv", ".xlsx", ".xlsm", ".xls", ".parquet"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_TRANSLATION_SUFFIXES = {".po", ".pot", ".mo", ".tmx", ".xlf", ".xliff", ".tbx", ".ts"}
TABLE_SUFFIXES = GRID_SUFFIXES | JSON_SUFFIXES | _TRANSLATION_SUFFIXES | {".xml", ".sgm"}
COMPRESSED_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip"}


def format_suffixes(path: Location | None) -> set[str]:
    """Return a file's last suffix, and for a compressed file the one before it too."""
    suffixes = PurePath(path.name.lower()).suffixes if path else []
    is_compressed = bool(suffixes) and suffixes[-1] in COMPRESSED_SUFFIXES
    return set(suffixes[-2:] if is_compressed else suffixes[-1:])
