"""The filters that `--drop` applies to training examples."""

from collections.abc import Iterable, Mapping

DUPLICATES = "duplicates"
COPIES = "copies"
LENGTH_RATIO = "length-ratio"
IN_EVALUATION = "in-evaluation"
# Maps each filter to a description of the examples that it drops.
FILTERS = {
    COPIES: "with the same text on both sides",
    LENGTH_RATIO: "with sides of very different lengths",
    IN_EVALUATION: "that are in the evaluation data",
    DUPLICATES: "duplicates",
}
# These filters compare an input with its target, so they need pairs of texts.
PAIR_FILTERS = (COPIES, LENGTH_RATIO)
_DEFAULT_LENGTH_RATIO = 2.0


def parse_filters(given: Iterable[str]) -> dict[str, float]:
    """Parse values of `--drop` into a mapping from filter names to limits, in a fixed order.

    Only the limit of `length-ratio` has a meaning.

    Raises:
        ValueError: If a filter is unknown, or its limit is invalid.
    """
    limits = {}
    for text in given:
        name, has_limit, limit = (part.strip() for part in text.partition("="))
        name = name.replace("_", "-").lower()
        if name not in FILTERS or (has_limit and name != LENGTH_RATIO):
            raise ValueError(f"{text!r} is none of {', '.join(FILTERS)}, or {LENGTH_RATIO}=NUMBER")
        if has_limit and not (limit.replace(".", "", 1).isdecimal() and float(limit) > 1):
            raise ValueError(f"the ratio in {text!r} has to be a number above 1, such as 1.5")
        limits[name] = float(limit or _DEFAULT_LENGTH_RATIO)
    return {name: limits[name] for name in FILTERS if name in limits}


def describe_filter_counts(counts: Mapping[str, int]) -> str:
    """Return a phrase that says how many examples each filter dropped."""
    return ", ".join(f"{count:,} {FILTERS[name]}" for name, count in counts.items())
