"""Selects training examples: the --drop filters, and the hold-out split for evaluation."""

import hashlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from t2tflow._config.filters import COPIES, DUPLICATES, IN_EVALUATION, LENGTH_RATIO, parse_filters
from t2tflow._data.examples import hash_identity, sorted_contains, text_identity
from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._data.readers.reading import Example
from t2tflow.errors import InputError

ExampleSource = Callable[[], Iterable[Example]]
# Added to both lengths, so that a short phrase, whose length says little, is not dropped.
_LENGTH_SMOOTHING_BYTES = 10


def _caseless_identity(text: str) -> bytes:
    """Return the text in a form that ignores case and the amount of whitespace."""
    return text_identity(text.casefold())


def _hash_texts(*texts: str) -> int:
    """Return a 64-bit hash of the texts that ignores case and the amount of whitespace."""
    return hash_identity(b"\0".join(map(_caseless_identity, texts)))


def _hash_input(example: Example) -> int:
    """Return a hash of the example's input: its image, its text, or a language model's text."""
    return _hash_texts(example.digest or example.inputs or example.targets)


def _length_ratio(example: Example) -> float:
    """Return the length of the longer side divided by that of the shorter one.

    Lengths are in UTF-8 bytes, which suit scripts with and without spaces alike.
    """
    sizes = [len(text.encode(errors="replace")) + _LENGTH_SMOOTHING_BYTES for text in example[:2]]
    return max(sizes) / min(sizes)


class Filters:
    """The --drop filters for a noisy corpus.

    `dropped` counts each dropped example under the first filter that rejects it. The filters store
    eight bytes for each example, and none of its text.
    """

    def __init__(
        self, filter_specs: list[str], training: ExampleSource, evaluation: ExampleSource
    ) -> None:
        self._limits = parse_filters(filter_specs)
        self.dropped = Counter(dict.fromkeys(self._limits, 0))
        self._held_out = np.unique(np.fromiter(map(_hash_input, evaluation()), np.uint64))
        self._is_first: Iterator[bool] = iter(())
        if DUPLICATES in self._limits:
            hashes = array("Q", (_hash_texts(e.digest or e.inputs, e.targets) for e in training()))
            is_first = np.zeros(len(hashes), bool)
            is_first[np.unique(np.frombuffer(hashes, np.uint64), return_index=True)[1]] = True
            self._is_first = iter(is_first)

    def keeps(self, example: Example) -> bool:
        """Return True if the example passes. Call this once per training example, in order."""
        limits = self._limits
        is_first = next(self._is_first, True)
        if COPIES in limits and _caseless_identity(example.inputs) == _caseless_identity(
            example.targets
        ):
            failed_filter = COPIES
        elif LENGTH_RATIO in limits and _length_ratio(example) > limits[LENGTH_RATIO]:
            failed_filter = LENGTH_RATIO
        elif IN_EVALUATION in limits and sorted_contains(self._held_out, _hash_input(example)):
            failed_filter = IN_EVALUATION
        elif not is_first:
            failed_filter = DUPLICATES
        else:
            return True
        self.dropped[failed_filter] += 1
        return False


def _split_position(example: Example) -> float:
    """Return a pseudo-random number in [0, 1) that depends only on the example's input.

    Equal inputs therefore always land in the same split.
    """
    text = example.digest or (example.inputs or example.targets)[:MAX_EXAMPLE_CHARACTERS]
    key = text_identity(text.lower())
    return int.from_bytes(hashlib.sha256(key).digest()[:6]) / 2**48


def is_held_out(example: Example, limit: float | None) -> bool:
    """Return True if the example belongs to the evaluation split. `None` holds out nothing."""
    return limit is not None and _split_position(example) <= limit


def holdout_limit(examples: Iterable[Example], share: float) -> float:
    """Return the `limit` for `is_held_out` that holds out about `share` of the examples.

    The split stays the same when examples are reordered or added. Raises `InputError` if there is
    only one distinct input.
    """
    lowest, highest = 1.0, 0.0
    for position in map(_split_position, examples):
        lowest, highest = min(lowest, position), max(highest, position)
        if lowest <= share < highest:
            return share
    if lowest >= highest:
        raise InputError(
            "The training data has only one distinct input, so none can be held out.",
            "Add examples, or give --eval-data.",
        )
    # A tiny corpus still gets an input in each split.
    return lowest
