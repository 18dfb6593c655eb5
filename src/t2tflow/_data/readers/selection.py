"""The usual filters for a dirty corpus. Each example is put down to the first that drops it.

The share of the examples that is kept for evaluation.
"""

import hashlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from t2tflow._config.filters import COPIES, DUPLICATES, IN_EVALUATION, RATIO, parse_filters
from t2tflow._data.examples import identity_of, is_among
from t2tflow._data.readers.limits import USED_CHARACTERS
from t2tflow._data.readers.reading import Example
from t2tflow.errors import InputError

Examples = Callable[[], Iterable[Example]]
# So that a short phrase, whose length says little, is not dropped.
_BYTES_OF_LEEWAY = 10


def _key(text: str) -> bytes:
    return identity_of(text.casefold())


def _hash(*texts: str) -> int:
    data = b"\0".join(map(_key, texts))
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())


def _question(example: Example) -> int:
    return _hash(example.digest or example.inputs or example.targets)


def _ratio(example: Example) -> float:
    """In bytes of UTF-8, which suit scripts with and without spaces alike."""
    sizes = [len(text.encode(errors="replace")) + _BYTES_OF_LEEWAY for text in example[:2]]
    return max(sizes) / min(sizes)


class Filters:
    """It keeps eight bytes for each example, and none of their text."""

    def __init__(self, given: list[str], training: Examples, evaluation: Examples) -> None:
        self._limits = parse_filters(given)
        self.dropped = Counter(dict.fromkeys(self._limits, 0))
        self._held_out = np.unique(np.fromiter(map(_question, evaluation()), np.uint64))
        self._is_first: Iterator[bool] = iter(())
        if DUPLICATES in self._limits:
            hashes = array("Q", (_hash(e.digest or e.inputs, e.targets) for e in training()))
            is_first = np.zeros(len(hashes), bool)
            is_first[np.unique(np.frombuffer(hashes, np.uint64), return_index=True)[1]] = True
            self._is_first = iter(is_first)

    def keeps(self, example: Example) -> bool:
        """Ask it of each training example once, in their order."""
        limits, is_first = self._limits, next(self._is_first, True)
        if COPIES in limits and _key(example.inputs) == _key(example.targets):
            fault = COPIES
        elif RATIO in limits and _ratio(example) > limits[RATIO]:
            fault = RATIO
        elif IN_EVALUATION in limits and is_among(self._held_out, _question(example)):
            fault = IN_EVALUATION
        elif not is_first:
            fault = DUPLICATES
        else:
            return True
        self.dropped[fault] += 1
        return False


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
