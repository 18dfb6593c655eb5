"""The filters that `--drop` names."""

from collections.abc import Iterable, Mapping

DUPLICATES, COPIES, RATIO, IN_EVALUATION = "duplicates", "copies", "length-ratio", "in-evaluation"
# What each drops, in words.
FILTERS = {
    COPIES: "with the same text on both sides",
    RATIO: "with sides of very different lengths",
    IN_EVALUATION: "that are in the evaluation data",
    DUPLICATES: "duplicates",
}
OF_PAIRS = (COPIES, RATIO)
_USUAL_RATIO = 2.0


def parse_filters(given: Iterable[str]) -> dict[str, float]:
    """From each name to its limit, which only the ratio has. Raises ValueError."""
    limits = {}
    for text in given:
        name, has_limit, limit = (part.strip() for part in text.partition("="))
        if (name := name.replace("_", "-").lower()) not in FILTERS or (has_limit and name != RATIO):
            raise ValueError(f"{text!r} is none of {', '.join(FILTERS)}, or {RATIO}=NUMBER")
        if has_limit and not (limit.replace(".", "", 1).isdecimal() and float(limit) > 1):
            raise ValueError(f"the ratio in {text!r} has to be a number above 1, such as 1.5")
        limits[name] = float(limit or _USUAL_RATIO)
    return {name: limits[name] for name in FILTERS if name in limits}


def filtered_in_words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {FILTERS[name]}" for name, count in counts.items())
