"""T2T's subword vocabulary and tokenizer, with the same results in less time.

Chooses T2T's subwords with arrays, where T2T counts substrings one by one in a dictionary.

The words are laid end to end. A substring is a node of a trie, and each level of the trie knows
at which positions its nodes begin, so a round of counting is one `bincount` a level.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensor2tensor.data_generators import text_encoder, tokenizer

Integers = NDArray[np.int64]
Counts = NDArray[np.float64]


@dataclass(frozen=True)
class _Level:
    """The substrings of one length."""

    positions: Integers
    nodes: Integers
    """The substring that begins at each of `positions`."""
    parents: Integers
    """For each node, the one of the level above that lacks its last character."""


class Substrings:
    """Those substrings of `words` that are frequent enough to become subwords.

    Each word is escaped, so it ends in its only underscore.

    With `examples`, a substring of several characters must also occur in three different examples.
    It has a row for each word, with the ids of three examples that contain the word. A word that
    fewer examples contain repeats an id.
    """

    def __init__(
        self,
        words: Sequence[str],
        counts: Sequence[int],
        min_count: int,
        longest: int | None,
        examples: Integers | None = None,
    ) -> None:
        self._text, self._min_count = "".join(words), min_count
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        self._word_starts = np.cumsum(lengths) - lengths
        self._weights = np.repeat(np.array(counts, np.float64), lengths)
        self._examples = None if examples is None else np.repeat(examples, lengths, axis=0)
        encoded = self._text.encode("utf-32-le", "surrogatepass")
        code_points = np.frombuffer(encoded, "<u4").astype(np.int64)
        self._ends_word = code_points == ord("_")
        alphabet, self._characters = _numbered(code_points)
        self._base = len(alphabet)
        self._levels = self._grow_trie(len(self._text) if longest is None else longest)

    def _grow_trie(self, longest: int) -> list[_Level]:
        levels: list[_Level] = []
        positions = np.arange(len(self._text))
        nodes = np.zeros_like(positions)
        while len(positions) and len(levels) < longest:
            last = positions + len(levels)
            keys = nodes * self._base + self._characters[last]
            distinct, nodes = _numbered(keys)
            # No round counts more than every occurrence, so a rare substring never comes back.
            frequent = (np.bincount(nodes, self._weights[positions]) >= self._min_count)[nodes]
            if self._examples is not None:
                examples = self._examples[positions[frequent]]
                frequent &= _has_three_ids(nodes[frequent], examples, len(distinct))[nodes]
            # Single characters are kept however rare they are.
            kept = frequent if levels else slice(None)
            levels.append(_Level(positions[kept], nodes[kept], distinct // self._base))
            goes_on = frequent & ~self._ends_word[last]
            positions, nodes = positions[goes_on], nodes[goes_on]
        return levels

    def choose(self, rounds: int, reserved: Sequence[str]) -> dict[str, int]:
        """The subwords with their counts. Each round splits the words by the one before it."""
        counts = self._count(self._weights)
        for _ in range(rounds - 1):
            counts = self._count(self._weights * self._subword_starts(counts, reserved))
        chosen = {}
        for length, (level, count) in enumerate(zip(self._levels, counts, strict=True), start=1):
            places = np.zeros(len(count), np.int64)
            places[level.nodes] = level.positions
            nodes = np.flatnonzero(count)
            for place, number in zip(places[nodes].tolist(), count[nodes].tolist(), strict=True):
                chosen[self._text[place : place + length]] = int(number)
        return chosen

    def _count(self, weights: Counts) -> list[Counts]:
        """Each node's occurrences that no longer subword has taken, or 0 if they are too few."""
        counts: list[Counts] = []
        longer, taken = None, np.zeros(0)
        for level in reversed(self._levels):
            size = len(level.parents)
            taken = _sums(longer.parents, taken, size) if longer else np.zeros(size)
            count = _sums(level.nodes, weights[level.positions], size) - taken
            if level is not self._levels[0]:
                count[count < self._min_count] = 0
            counts.append(count)
            longer, taken = level, taken + count
        return counts[::-1]

    def _subword_starts(self, counts: list[Counts], reserved: Sequence[str]) -> NDArray[np.bool_]:
        """Split all words at once, each by taking the longest subword again and again."""
        strides = np.ones(len(self._text), np.int64)
        for length, (level, count) in enumerate(zip(self._levels, counts, strict=True), start=1):
            strides[level.positions[count[level.nodes] > 0]] = length
        for word in reserved:
            # It reaches to the end of a word, so no subword is longer.
            for found in re.finditer(re.escape(word), self._text):
                strides[found.start()] = len(word)
        starts, here = np.zeros(len(self._text), bool), self._word_starts
        while len(here):
            starts[here] = True
            here = here + strides[here]
            here = here[~self._ends_word[here - 1]]
        return starts


def _numbered(keys: Integers) -> tuple[Integers, Integers]:
    """The distinct keys, and each key's place among them. A table beats sorting if it is small."""
    size = int(keys.max(initial=0)) + 1
    if size > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    present, places = np.zeros(size, bool), np.empty(size, np.int64)
    present[keys] = True
    distinct = np.flatnonzero(present)
    places[distinct] = np.arange(len(distinct))
    return distinct, places[keys]


def _has_three_ids(groups: Integers, ids: Integers, size: int) -> NDArray[np.bool_]:
    """Return for each group whether its rows hold an id between their lowest and their highest."""
    limits = np.iinfo(np.int64)
    lowest, highest = np.full(size, limits.max), np.full(size, limits.min)
    np.minimum.at(lowest, groups, ids.min(axis=1))
    np.maximum.at(highest, groups, ids.max(axis=1))
    is_between = (ids > lowest[groups, None]) & (ids < highest[groups, None])
    return np.bincount(groups[is_between.any(axis=1)], minlength=size) > 0


def _sums(groups: Integers, values: Counts, size: int) -> Counts:
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


Encoder = text_encoder.SubwordTextEncoder
t2t_build = Encoder.build_from_token_counts
t2t_tokenize = tokenizer.encode

# A run of letters and numbers, or of anything else but a lone space between two of the former.
_TOKEN = re.compile(r"[^\W_]+|(?! [^\W_])[\W_]+|\A ")
_ALPHANUMERIC = tokenizer._ALPHANUMERIC_CHAR_SET
_ALPHANUMERIC_COUNT = len(_ALPHANUMERIC)


def tokenize(text: Any) -> list[str]:
    # Some problems change what counts as a letter.
    letters = tokenizer._ALPHANUMERIC_CHAR_SET
    if isinstance(text, str) and letters is _ALPHANUMERIC and len(letters) == _ALPHANUMERIC_COUNT:
        return _TOKEN.findall(text)
    tokens: list[str] = t2t_tokenize(text)
    return tokens


def build_from_token_counts(
    self: Any,
    token_counts: Mapping[str, int],
    min_count: int,
    num_iterations: int = 4,
    reserved_tokens: Sequence[str] | None = None,
    max_subtoken_length: int | None = None,
) -> None:
    counts = list(token_counts.values())
    # A subclass may split words in a way of its own.
    is_usual = type(self) is Encoder and all(type(n) is int and n >= 0 for n in counts)
    # With no rounds, T2T only checks the arguments and finds the alphabet.
    rounds_by_t2t = 0 if is_usual else num_iterations
    t2t_build(self, token_counts, min_count, rounds_by_t2t, reserved_tokens, max_subtoken_length)
    if not is_usual or num_iterations < 1:
        return

    def escaped(tokens: Any) -> list[str]:
        # The alphabet has every letter of these tokens.
        escape = text_encoder._escape_token
        return [t + "_" if t.isalnum() else escape(t, self._alphabet) for t in tokens]

    given = text_encoder.RESERVED_TOKENS if reserved_tokens is None else reserved_tokens
    reserved = escaped(map(text_encoder.native_to_unicode, given))
    # T2T's limit is exclusive.
    longest = None if max_subtoken_length is None else max_subtoken_length - 1
    substrings = Substrings(escaped(token_counts), counts, max(min_count, 1), longest)
    chosen = dict.fromkeys(self._alphabet, 0) | substrings.choose(num_iterations, reserved)
    ranked = sorted(zip(chosen.values(), chosen, strict=True), reverse=True)
    self._init_subtokens_from_list(reserved + [subword for _, subword in ranked])


def install() -> None:
    tokenizer.encode = tokenize
    Encoder.build_from_token_counts = build_from_token_counts
