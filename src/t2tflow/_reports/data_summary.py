"""What datagen found: as figures, in words, and as warnings."""

import itertools
from collections.abc import Mapping

from t2tflow._config.filters import filtered_in_words
from t2tflow._config.statistics import DatasetStatistics
from t2tflow.results import DataSummary

_MOST_CLASSES, _FEWEST_OF_A_CLASS = 8, 3
# Shares of the examples, from which a finding is a warning.
_LOST_SHARE = _OVERLAP_SHARE = 0.05


def summarize(statistics: DatasetStatistics, max_length: int | None, *, cuts: bool) -> DataSummary:
    """With `cuts`, a long example loses its end, and is not dropped."""
    profile = statistics.profile
    sides = {name: counts for name, counts in profile.lengths.items() if name != "longer"}
    longer = profile.lengths.get("longer", {})
    too_long = sum(n for length, n in longer.items() if max_length and length > max_length)
    return DataSummary(
        examples=statistics.examples,
        **profile.model_dump(include={"skipped", "overlap", "duplicates", "classes"}),
        median_tokens={name: _median(counts) for name, counts in sides.items()},
        most_tokens={name: max(counts) for name, counts in sides.items()},
        max_length=max_length if longer else None,
        dropped=0 if cuts else too_long,
        cut=too_long if cuts else 0,
        corpora=profile.corpora or None,
        filtered=profile.filtered or None,
    )


def _median(counts: Mapping[int, int]) -> int:
    lengths, total = sorted(counts), sum(counts.values())
    reached = zip(lengths, itertools.accumulate(map(counts.__getitem__, lengths)), strict=True)
    return next(length for length, so_far in reached if 2 * so_far >= total)


def _balance(classes: Mapping[str, int]) -> str:
    ranked, total = sorted(classes, key=lambda name: -classes[name]), sum(classes.values())
    parts = [f"{name!r} {classes[name]:,} ({classes[name] / total:.0%})" for name in ranked]
    if len(parts) > _MOST_CLASSES:
        parts[_MOST_CLASSES - 2 : -2] = ["…"]
    return f"{len(classes):,} classes: {', '.join(parts)}"


def in_words(data: DataSummary) -> dict[str, str]:
    train, held_out = data.examples["train"], data.examples["eval"]
    lengths = (
        f"{name} have a median of {median:,} tokens and at most {data.most_tokens[name]:,}"
        for name, median in data.median_tokens.items()
    )
    fate = f"{'cuts' if data.cut else 'drops'} {data.cut or data.dropped:,} training examples"
    fate = fate if data.cut or data.dropped else "leaves all training examples whole"
    words = {
        "examples": f"{train:,} training and {held_out:,} evaluation examples"
        + f", and {data.skipped:,} skipped" * bool(data.skipped),
        "corpora": f"the corpora have {', '.join(f'{n:,}' for n in data.corpora)} training examples"
        if data.corpora
        else "",
        "filters": f"--drop took out {filtered_in_words(data.filtered)}" if data.filtered else "",
        "lengths": "; ".join(lengths),
        "classes": _balance(data.classes) if data.classes else "",
        "duplicates": f"{data.duplicates:,} training examples are duplicates",
        "overlap": f"{data.overlap:,} evaluation inputs overlap with the training data",
        "too long": f"max_length {data.max_length} {fate}" if data.max_length else "",
    }
    return {name: text for name, text in words.items() if text}


def concerns(data: DataSummary) -> list[str]:
    found = []
    if data.dropped > _LOST_SHARE * data.examples["train"]:
        found.append(
            f"Training will leave out {data.dropped:,} of {data.examples['train']:,} examples "
            f"that have over {data.max_length} tokens. Raise max_length with --hparams."
        )
    if data.overlap > _OVERLAP_SHARE * data.examples["eval"]:
        found.append(
            f"{data.overlap:,} of {data.examples['eval']:,} evaluation inputs are in the training "
            "data too, so the scores will flatter the model."
        )
    if rare := [name for name, count in data.classes.items() if count < _FEWEST_OF_A_CLASS]:
        found.append(
            f"These labels have under {_FEWEST_OF_A_CLASS} training examples, and may be slips: "
            + ", ".join(map(repr, rare[:_MOST_CLASSES]))
            + (", …" if rare[_MOST_CLASSES:] else ".")
        )
    return found
