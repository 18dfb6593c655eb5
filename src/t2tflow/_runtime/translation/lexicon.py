"""Learns which words translate each other, from how often they occur in the same pairs."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
from scipy.sparse import csr_array

from t2tflow._config.text import UNSEGMENTED_SCRIPTS

# In a script without spaces, each character counts as a word.
WORD = regex.compile(rf"[^\W\d_{UNSEGMENTED_SCRIPTS}]++|[{UNSEGMENTED_SCRIPTS}]")
_MIN_PAIRS = 3
# The correlation is 1 for two words that never occur without each other, and 0 by chance.
_MIN_CORRELATION = 0.25
# The number of co-occurrences grows with the square of a text's length.
_MAX_WORDS = 60

# For each word of the inputs, the words that may translate it, each with its correlation.
Lexicon = dict[str, dict[str, float]]


class Link(NamedTuple):
    """A word of an input and its translation in the target, each as its start and end."""

    source: tuple[int, int]
    target: tuple[int, int]


def learn_lexicon(pairs: Sequence[tuple[str, str]]) -> Lexicon:
    """Return the likely translations of the inputs' words, in lower case."""
    source_words, sources = _occurrences([source for source, _ in pairs])
    target_words, targets = _occurrences([target for _, target in pairs])
    together = (sources.T @ targets).tocoo()
    count = max(1, len(pairs))
    left, right = sources.sum(0)[together.row] / count, targets.sum(0)[together.col] / count
    spread = np.sqrt(left * (1 - left) * right * (1 - right))
    correlations = (together.data / count - left * right) / np.maximum(spread, 1e-9)
    lexicon: Lexicon = {}
    for index in np.flatnonzero((correlations >= _MIN_CORRELATION) & (together.data >= _MIN_PAIRS)):
        translations = lexicon.setdefault(source_words[together.row[index]], {})
        translations[target_words[together.col[index]]] = float(correlations[index])
    return lexicon


def _occurrences(texts: Sequence[str]) -> tuple[list[str], Any]:
    """Return the texts' words, and a matrix of texts by words with a 1 for each occurrence."""
    numbers: dict[str, int] = {}
    columns: list[int] = []
    ends = [0]
    for text in texts:
        words = dict.fromkeys(WORD.findall(text.lower())[:_MAX_WORDS])
        columns += (numbers.setdefault(word, len(numbers)) for word in words)
        ends.append(len(columns))
    ones = np.ones(len(columns), np.int32)
    return list(numbers), csr_array((ones, columns, ends), shape=(len(texts), len(numbers)))


def align(source: str, target: str, lexicon: Lexicon) -> list[Link]:
    """Return the words of a pair that surely translate each other, in the input's order.

    Each is the other's best match, and occurs only once in its text.
    """
    source_words, target_words = _single_words(source), _single_words(target)
    candidates = [
        (correlation, word, translation)
        for word in source_words
        for translation, correlation in lexicon.get(word, {}).items()
        if translation in target_words
    ]
    # A name is its own translation.
    candidates += [(0.5, word, word) for word in source_words if word in target_words and word[3:]]
    links = []
    for _, word, translation in sorted(candidates, reverse=True):
        if word in source_words and translation in target_words:
            links.append(Link(source_words.pop(word), target_words.pop(translation)))
    return sorted(links)


def _single_words(text: str) -> dict[str, tuple[int, int]]:
    """Map each word that a text has exactly once, in lower case, to its start and end."""
    words = [(match[0].lower(), match.span()) for match in WORD.finditer(text)]
    counts = Counter(word for word, _ in words)
    return {word: place for word, place in words if counts[word] == 1}
