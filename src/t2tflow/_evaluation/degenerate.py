"""Recognizes predictions that are useless whatever their score: empty, all alike, or endless."""

from collections import Counter
from collections.abc import Sequence

from t2tflow._inference.predictions import Candidate, Flag, flags_of

# Fewer predictions can all be alike by chance.
_MIN_PREDICTIONS = 5
# A fault makes the output degenerate if the predictions have it this much more often than the
# references, as a share of all examples.
_MIN_EXCESS_SHARE = 0.5


def describe_degeneracy(predictions: Sequence[Candidate], references: Sequence[str]) -> str | None:
    """Return a clause that says how most of `predictions` are degenerate, or else None."""
    total = len(predictions)
    if total < _MIN_PREDICTIONS:
        return None
    texts = Counter(prediction.text.strip() for prediction in predictions)
    expected = Counter(reference.strip() for reference in references)
    text, count = texts.most_common(1)[0]
    endless = sum(
        not {Flag.LOOP, Flag.TRUNCATED}.isdisjoint(flags_of(prediction))
        for prediction in predictions
    )

    if texts[""] - expected[""] > _MIN_EXCESS_SHARE * total:
        return f"{texts['']:,} of {total:,} predictions are empty"
    is_constant = count == total and len(expected) > 1
    if is_constant or count - expected[text] > _MIN_EXCESS_SHARE * total:
        return f"{count:,} of {total:,} predictions are the same"
    if endless > _MIN_EXCESS_SHARE * total:
        return f"{endless:,} of {total:,} predictions never end, or had a loop that was cut out"
    return None
