"""Limits on what is read, which keep a bad file from filling memory.

Each limit is far above what real data needs.
"""

from pathlib import Path

from t2tflow.errors import InputError

MAX_CHARACTERS = 16_000_000
"""The maximum length of a line or a cell."""
MAX_EXAMPLE_CHARACTERS = 100_000
"""Text beyond this length is not used. It is far more than any model attends to."""
MAX_COLUMNS = 16_384
MAX_CLASSES = 20_000
MAX_LANGUAGES = 1000
MAX_PIXELS = 250_000_000
# Text compresses 3 to 20 times, so only a small file may expand by an arbitrary ratio.
_ALWAYS_ALLOWED_BYTES = 256 << 20
_MAX_COMPRESSION_RATIO = 100


def too_long_error(location: str) -> InputError:
    """Return the error for the line or cell at `location` that exceeds `MAX_CHARACTERS`."""
    return InputError(
        f"{location} is longer than the limit of {MAX_CHARACTERS:,} characters.",
        "Put each example on a line or in a row of its own.",
    )


def too_many_columns_error(location: str) -> InputError:
    """Return the error for the row at `location` that has more than `MAX_COLUMNS` cells."""
    return InputError(
        f"{location} has more cells than the limit of {MAX_COLUMNS:,}.", "Check the --separator."
    )


def max_decompressed_bytes(path: Path) -> int:
    """Return the size to which the file may decompress before it counts as a decompression bomb."""
    return max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size)


def check_decompressed_size(path: Path, size: int, max_bytes: int | None = None) -> None:
    """Raise `InputError` if `size` decompressed bytes are too many for the file.

    Pass `max_bytes` in a loop, so that the file's limit is not computed on every call.
    """
    if size > (max_bytes or max_decompressed_bytes(path)):
        raise InputError(
            f"{path} unpacks to over {_ALWAYS_ALLOWED_BYTES >> 20} MiB and over "
            f"{_MAX_COMPRESSION_RATIO} times its size, which is the limit.",
            "If that really is your data, give it uncompressed, as text, CSV or JSON Lines.",
        )
