"""The share of the examples that is kept for evaluation."""

import hashlib
from collections.abc import Iterable

from t2tflow._metrics.identity import identity_of
from t2tflow._readers.examples import Example
from t2tflow._readers.limits import USED_CHARACTERS
from t2tflow.errors import InputError


def _draw(example: Example) -> float:
    """A number in [0, 1) that depends on the input alone, so no input lands on both sides."""
    text = example.digest or (example.inputs or example.targets)[:USED_CHARACTERS]
    key = identity_of(text.lower())
    return int.from_bytes(hashlib.sha256(key).digest()[:6]) / 2**48


def is_held_out(example: Example, limit: float | None) -> bool:
    return limit is not None and _draw(example) <= limit


def holdout_limit(examples: Iterable[Example], share: float) -> float:
    """It splits examples in a way that survives reordering them or adding more."""
    lowest, highest = 1.0, 0.0
    for draw in map(_draw, examples):
        lowest, highest = min(lowest, draw), max(highest, draw)
        if lowest <= share < highest:
            return share
    if lowest >= highest:
        raise InputError(
            "The training data has only one distinct input, so none can be held out.",
            "Add examples, or give --eval-data.",
        )
    # A tiny corpus still gets an input on each side.
    return lowest
