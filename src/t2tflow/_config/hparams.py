"""Hparams as T2T writes them: name=value,name=value."""

import re


def split_at_commas(text: str) -> list[str]:
    """The parts of a list, of which one may be a list in brackets itself."""
    parts = (part.strip() for part in re.findall(r"(?:\[[^\]]*\]|[^,])+", text))
    return [part for part in parts if part]


def joined(*hparams: str) -> str:
    """Later values replace earlier ones. T2T refuses a name that comes twice."""
    parts = (part for text in hparams for part in split_at_commas(text))
    return ",".join({part.partition("=")[0].strip(): part for part in parts}.values())


def as_mapping(hparams: str) -> dict[str, str]:
    parts = (part.partition("=") for part in split_at_commas(hparams))
    return {name.strip(): value.strip() for name, _, value in parts}


def is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "1")
