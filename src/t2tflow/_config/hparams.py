"""Parses and merges hparams strings in T2T's format: name=value,name=value."""

import re


def split_at_commas(text: str) -> list[str]:
    """Split a comma-separated list, keeping a bracketed value such as `a=[1,2]` in one part."""
    parts = (part.strip() for part in re.findall(r"(?:\[[^\]]*\]|[^,])+", text))
    return [part for part in parts if part]


def merge_hparams(*hparams: str) -> str:
    """Merge hparams strings into one, in which a later value replaces an earlier one.

    The strings cannot simply be concatenated, because T2T rejects a repeated name.
    """
    parts = (part for text in hparams for part in split_at_commas(text))
    part_by_name = {part.partition("=")[0].strip(): part for part in parts}
    return ",".join(part_by_name.values())


def parse_hparams(hparams: str) -> dict[str, str]:
    """Parse an hparams string into a mapping from names to their values as text."""
    parts = (part.partition("=") for part in split_at_commas(hparams))
    return {name.strip(): value.strip() for name, _, value in parts}


def is_true(text: str) -> bool:
    """Return True if `text` is one of the spellings of a true flag or hparam."""
    return text.lower() in ("true", "t", "1")
