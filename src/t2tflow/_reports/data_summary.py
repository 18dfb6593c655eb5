"""Summaries of a dataset's statistics: as numbers, as sentences and as warnings."""

import itertools
from collections.abc import Mapping

from t2tflow._config.filters import describe_filter_counts
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._config.text import UNLIMITED_LENGTH
from t2tflow.results import DataSummary

_MAX_LISTED_CLASSES = 8
# A label with fewer training examples may be a typo.
_MIN_EXAMPLES_PER_CLASS = 3
# A larger fraction of dropped examples causes a warning.
_MAX_DROPPED_FRACTION = 0.05


def summarize_dataset(
    statistics: DatasetStatistics, max_length: int | None, *, cuts: bool
) -> DataSummary:
    """Return the summary of a dataset that a run's result shows.

    Examples longer than `max_length` count as truncated if `cuts` is set, and as dropped otherwise.
    """
    profile = statistics.profile
    sides = {name: counts for name, counts in profile.lengths.items() if name != "longer"}
    longer = profile.lengths.get("longer", {})
    too_long = sum(n for length, n in longer.items() if max_length and length > max_length)
    return DataSummary(
        examples=statistics.examples,
        **profile.model_dump(include={"skipped", "overlap", "duplicates", "classes"}),
        median_tokens={name: _median(counts) for name, counts in sides.items()},
        most_tokens={name: max(counts) for name, counts in sides.items()},
        max_length=max_length if longer and max_length != UNLIMITED_LENGTH else None,
        dropped=0 if cuts else too_long,
        cut=too_long if cuts else 0,
        corpora=profile.corpora or None,
        filtered=profile.filtered or None,
    )


def _median(counts: Mapping[int, int]) -> int:
    """Return the median of a histogram that maps each length to its count."""
    lengths = sorted(counts)
    total = sum(counts.values())
    cumulative = zip(lengths, itertools.accumulate(map(counts.__getitem__, lengths)), strict=True)
    return next(length for length, so_far in cumulative if 2 * so_far >= total)


def _format_class_balance(classes: Mapping[str, int], total: int) -> str:
    """Return the classes' sizes and shares, largest first, eliding the middle of a long list."""
    ranked = sorted(classes, key=lambda name: -classes[name])
    parts = [f"{name!r} {classes[name]:,} ({classes[name] / total:.0%})" for name in ranked]
    if len(parts) > _MAX_LISTED_CLASSES:
        parts[_MAX_LISTED_CLASSES - 2 : -2] = ["…"]
    return f"{len(classes):,} classes: {', '.join(parts)}"


def describe_dataset(data: DataSummary) -> dict[str, str]:
    """Return a line of text for each aspect of a dataset that applies, keyed by a short label."""
    train = data.examples["train"]
    held_out = data.examples["eval"]
    lengths = (
        f"{name} have a median of {median:,} tokens and at most {data.most_tokens[name]:,}"
        for name, median in data.median_tokens.items()
    )
    if data.cut:
        effect = f"truncates {data.cut:,} training examples"
    elif data.dropped:
        effect = f"drops {data.dropped:,} training examples"
    else:
        effect = "leaves all training examples whole"

    examples = f"{train:,} training and {held_out:,} evaluation examples"
    if data.skipped:
        examples += f", and {data.skipped:,} skipped"

    corpus_sizes = " + ".join(f"{size:,}" for size in data.corpora or ())
    lines = {
        "examples": examples,
        "corpora": f"the corpora have {corpus_sizes} training examples" if corpus_sizes else "",
        "filters": f"--drop took out {describe_filter_counts(data.filtered)}"
        if data.filtered
        else "",
        "lengths": "; ".join(lengths),
        "classes": _format_class_balance(data.classes, train) if data.classes else "",
        "duplicates": f"duplicate training examples: {data.duplicates:,}",
        "overlap": f"evaluation examples that are in the training data: {data.overlap:,}",
        "too long": f"max_length {data.max_length} {effect}" if data.max_length else "",
    }
    return {name: text for name, text in lines.items() if text}


def dataset_warnings(data: DataSummary) -> list[str]:
    """Return warnings about long examples and rare labels."""
    warnings = []
    if data.dropped > _MAX_DROPPED_FRACTION * data.examples["train"]:
        warnings.append(
            f"Training will leave out {data.dropped:,} of {data.examples['train']:,} examples "
            f"that have over {data.max_length} tokens. Raise max_length with --hparams."
        )
    if data.cut and not data.classes:
        warnings.append(
            f"The model takes only the first {data.max_length:,} tokens of an input or a target, "
            f"and {data.cut:,} of {data.examples['train']:,} training examples have more."
        )
    elif data.cut:
        warnings.append(
            f"This model reads only the first {data.max_length:,} tokens of a text, and "
            f"{data.cut:,} of {data.examples['train']:,} training examples have more. "
            "The default classifier reads all of a text, in a new run."
        )

    # A label without any example is a parent's.
    if rare := [name for name, n in data.classes.items() if 0 < n < _MIN_EXAMPLES_PER_CLASS]:
        warnings.append(
            f"These labels have under {_MIN_EXAMPLES_PER_CLASS} training examples, "
            "and may be typos: "
            + ", ".join(map(repr, rare[:_MAX_LISTED_CLASSES]))
            + (", …" if len(rare) > _MAX_LISTED_CLASSES else ".")
        )
    return warnings
