"""Tells which side of some pairs a text resembles, to catch files that are the wrong way round."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

# A language shows in this many of its most frequent words.
FREQUENT_WORDS = 100
# A text resembles a side if this share of its words is typical of that side alone.
_MIN_TYPICAL_SHARE = 0.15
# It must also have this many times as many of those words as of the other side's.
_MIN_RATIO = 4


def resembled_side(
    texts: Iterable[str], pairs: Sequence[tuple[str, str]]
) -> Literal["inputs", "targets"] | None:
    """Return the side of `pairs` whose language `texts` are clearly in, or None.

    Sides in the same language have the same frequent words, so no text resembles only one.
    """
    inputs, targets = (_frequent_words(pair[side] for pair in pairs) for side in (0, 1))
    counts = _count_words(texts)
    of_inputs = sum(counts[word] for word in inputs - targets)
    of_targets = sum(counts[word] for word in targets - inputs)
    fewer, more = sorted((of_inputs, of_targets))
    if more <= max(_MIN_RATIO * fewer, _MIN_TYPICAL_SHARE * counts.total()):
        return None
    return "inputs" if of_inputs > of_targets else "targets"


def _frequent_words(texts: Iterable[str]) -> set[str]:
    return {word for word, _ in _count_words(texts).most_common(FREQUENT_WORDS)}


def _count_words(texts: Iterable[str]) -> Counter[str]:
    return Counter(word for text in texts for word in re.findall(r"[^\W\d]+", text.lower()))
