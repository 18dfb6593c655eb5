"""The most that is read. Each is far above real data, and keeps a bad file from filling memory."""

from pathlib import Path

from t2tflow.errors import InputError

MOST_CHARACTERS = 16_000_000
"""In a line or a cell."""
USED_CHARACTERS = 100_000
"""Of one example: far more than any model attends to."""
MOST_COLUMNS = 16_384
MOST_CLASSES = 20_000
MOST_LANGUAGES = 1000
MOST_PIXELS = 250_000_000
# Text packs 3 to 20 times, so only a small file may unpack to any multiple of its size.
_ANY_RATIO_BYTES, _HIGHEST_RATIO = 256 << 20, 100


def too_long(place: str) -> InputError:
    return InputError(
        f"{place} is longer than the limit of {MOST_CHARACTERS:,} characters.",
        "Put each example on a line or in a row of its own.",
    )


def too_wide(place: str) -> InputError:
    return InputError(
        f"{place} has more cells than the limit of {MOST_COLUMNS:,}.", "Check the --separator."
    )


def most_unpacked_bytes(path: Path) -> int:
    return max(_ANY_RATIO_BYTES, _HIGHEST_RATIO * path.stat().st_size)


def check_unpacked_size(path: Path, size: int, most: int | None = None) -> None:
    if size > (most or most_unpacked_bytes(path)):
        raise InputError(
            f"{path} unpacks to over {_ANY_RATIO_BYTES >> 20} MiB and over {_HIGHEST_RATIO} times "
            "its size, which is the limit.",
            "If that really is your data, give it uncompressed, as text, CSV or JSON Lines.",
        )
