"""Faster versions of T2T's tokenizer and subword vocabulary builder, with the same results.

T2T counts substrings one by one in a dictionary, and `Substrings` counts them with arrays. The
words are concatenated. A substring is a node of a trie, and each level of the trie knows at which
positions its nodes begin, so a round of counting takes one `bincount` for each level.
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


Encoder = text_encoder.SubwordTextEncoder
t2t_build = Encoder.build_from_token_counts
t2t_tokenize = tokenizer.encode

# A token is a sequence of letters and digits, or a sequence of other characters. A single space
# between two tokens of the first kind is dropped.
_TOKEN_PATTERN = re.compile(r"[^\W_]+|(?! [^\W_])[\W_]+|\A ")
_DEFAULT_ALPHANUMERIC = tokenizer._ALPHANUMERIC_CHAR_SET
_DEFAULT_ALPHANUMERIC_COUNT = len(_DEFAULT_ALPHANUMERIC)


@dataclass(frozen=True)
class _TrieLevel:
    """One level of the trie, which holds the substrings of one length."""

    positions: Integers
    """The offsets in the concatenated words at which a substring of this level begins."""
    nodes: Integers
    """The id of the substring that begins at each of `positions`."""
    parents: Integers
    """For each node, the node one level up: the same substring without its last character."""


class Substrings:
    """An index of the substrings of `words` that are frequent enough to become subwords.

    Each word must be escaped, so that it ends in its only underscore. `counts` has each word's
    frequency. A substring must occur `min_count` times, and have at most `max_length` characters.

    With `examples`, a substring of several characters must also occur in three different examples.
    That array has a row for each word, with the ids of three examples that contain the word. A word
    that fewer examples contain repeats an id.
    """

    def __init__(
        self,
        words: Sequence[str],
        counts: Sequence[int],
        min_count: int,
        max_length: int | None,
        examples: Integers | None = None,
    ) -> None:
        self._text = "".join(words)
        self._min_count = min_count
        lengths = np.fromiter(map(len, words), np.int64, len(words))
        self._word_starts = np.cumsum(lengths) - lengths
        self._weights = np.repeat(np.array(counts, np.float64), lengths)
        self._examples = None if examples is None else np.repeat(examples, lengths, axis=0)

        encoded = self._text.encode("utf-32-le", "surrogatepass")
        code_points = np.frombuffer(encoded, "<u4").astype(np.int64)
        self._ends_word = code_points == ord("_")
        alphabet, self._characters = _unique_with_inverse(code_points)
        self._base = len(alphabet)
        self._levels = self._build_trie(len(self._text) if max_length is None else max_length)

    def _build_trie(self, max_length: int) -> list[_TrieLevel]:
        """Return the trie's levels, from single characters up to substrings of `max_length`."""
        levels: list[_TrieLevel] = []
        positions = np.arange(len(self._text))
        nodes = np.zeros_like(positions)
        while len(positions) and len(levels) < max_length:
            last = positions + len(levels)
            keys = nodes * self._base + self._characters[last]
            distinct, nodes = _unique_with_inverse(keys)
            # No round counts more than every occurrence, so a rare substring never comes back.
            frequent = (np.bincount(nodes, self._weights[positions]) >= self._min_count)[nodes]
            if self._examples is not None:
                examples = self._examples[positions[frequent]]
                frequent &= _has_three_ids(nodes[frequent], examples, len(distinct))[nodes]
            # Single characters are kept however rare they are.
            kept = frequent if levels else slice(None)
            levels.append(_TrieLevel(positions[kept], nodes[kept], distinct // self._base))
            continues = frequent & ~self._ends_word[last]
            positions = positions[continues]
            nodes = nodes[continues]
        return levels

    def choose(self, rounds: int, reserved: Sequence[str]) -> dict[str, int]:
        """Return the chosen subwords with their counts, after `rounds` rounds of refinement.

        Each round splits the words into the previous round's subwords and the `reserved` tokens,
        and counts only the substrings that begin where a subword begins.
        """
        counts = self._count_unclaimed(self._weights)
        for _ in range(rounds - 1):
            counts = self._count_unclaimed(self._weights * self._subword_starts(counts, reserved))

        chosen = {}
        for length, (level, count) in enumerate(zip(self._levels, counts, strict=True), start=1):
            starts = np.zeros(len(count), np.int64)
            starts[level.nodes] = level.positions
            nodes = np.flatnonzero(count)
            for start, occurrences in zip(
                starts[nodes].tolist(), count[nodes].tolist(), strict=True
            ):
                chosen[self._text[start : start + length]] = int(occurrences)
        return chosen

    def _count_unclaimed(self, weights: Counts) -> list[Counts]:
        """Count each node's occurrences that are not the start of a longer subword, by level.

        `weights` has a weight for each position. A count below `min_count` becomes 0, except for
        single characters.
        """
        counts: list[Counts] = []
        longer_level = None
        claimed = np.zeros(0)
        for level in reversed(self._levels):
            size = len(level.parents)
            claimed = (
                _sum_by_group(longer_level.parents, claimed, size)
                if longer_level
                else np.zeros(size)
            )
            count = _sum_by_group(level.nodes, weights[level.positions], size) - claimed
            if level is not self._levels[0]:
                count[count < self._min_count] = 0
            counts.append(count)
            longer_level = level
            claimed = claimed + count
        return counts[::-1]

    def _subword_starts(self, counts: list[Counts], reserved: Sequence[str]) -> NDArray[np.bool_]:
        """Return a mask of the positions at which a subword begins.

        All words are split at once, each greedily by its longest matching subword.
        """
        strides = np.ones(len(self._text), np.int64)
        for length, (level, count) in enumerate(zip(self._levels, counts, strict=True), start=1):
            strides[level.positions[count[level.nodes] > 0]] = length

        for word in reserved:
            # A reserved token reaches to the end of a word, so no subword is longer.
            for match in re.finditer(re.escape(word), self._text):
                strides[match.start()] = len(word)

        starts = np.zeros(len(self._text), bool)
        cursors = self._word_starts
        while len(cursors):
            starts[cursors] = True
            cursors = cursors + strides[cursors]
            cursors = cursors[~self._ends_word[cursors - 1]]
        return starts


def _unique_with_inverse(keys: Integers) -> tuple[Integers, Integers]:
    """Return the sorted distinct keys, and each key's index among them.

    If the keys span a small range, a lookup table is faster than the sort in `np.unique`.
    """
    size = int(keys.max(initial=0)) + 1
    if size > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    present = np.zeros(size, bool)
    indices = np.empty(size, np.int64)
    present[keys] = True
    distinct = np.flatnonzero(present)
    indices[distinct] = np.arange(len(distinct))
    return distinct, indices[keys]


def _has_three_ids(groups: Integers, ids: Integers, size: int) -> NDArray[np.bool_]:
    """Return for each of `size` groups whether its rows of `ids` hold three distinct ids.

    That is the case if some id lies strictly between the group's lowest and highest.
    """
    limits = np.iinfo(np.int64)
    lowest = np.full(size, limits.max)
    highest = np.full(size, limits.min)
    np.minimum.at(lowest, groups, ids.min(axis=1))
    np.maximum.at(highest, groups, ids.max(axis=1))
    is_between = (ids > lowest[groups, None]) & (ids < highest[groups, None])
    return np.bincount(groups[is_between.any(axis=1)], minlength=size) > 0


def _sum_by_group(groups: Integers, values: Counts, size: int) -> Counts:
    """Return the sum of `values` for each of `size` groups."""
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


def tokenize(text: Any) -> list[str]:
    """Split text into tokens as T2T's `tokenizer.encode` does, with one regular expression."""
    # Some problems change what counts as a letter.
    letters = tokenizer._ALPHANUMERIC_CHAR_SET
    if (
        isinstance(text, str)
        and letters is _DEFAULT_ALPHANUMERIC
        and len(letters) == _DEFAULT_ALPHANUMERIC_COUNT
    ):
        return _TOKEN_PATTERN.findall(text)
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
    """Build a `SubwordTextEncoder`'s vocabulary, replacing T2T's method of the same name.

    T2T's method still does the work for a subclass, or for counts that are not natural numbers.
    """
    counts = list(token_counts.values())
    # A subclass may split words in a way of its own.
    is_supported = type(self) is Encoder and all(
        type(count) is int and count >= 0 for count in counts
    )
    # With no rounds, T2T only checks the arguments and finds the alphabet.
    rounds_by_t2t = 0 if is_supported else num_iterations
    t2t_build(self, token_counts, min_count, rounds_by_t2t, reserved_tokens, max_subtoken_length)
    if not is_supported or num_iterations < 1:
        return

    def escaped(tokens: Any) -> list[str]:
        # The alphabet has every letter of these tokens.
        escape = text_encoder._escape_token
        return [
            token + "_" if token.isalnum() else escape(token, self._alphabet) for token in tokens
        ]

    reserved_names = text_encoder.RESERVED_TOKENS if reserved_tokens is None else reserved_tokens
    reserved = escaped(map(text_encoder.native_to_unicode, reserved_names))
    # T2T's limit is exclusive.
    max_length = None if max_subtoken_length is None else max_subtoken_length - 1
    substrings = Substrings(escaped(token_counts), counts, max(min_count, 1), max_length)
    chosen = dict.fromkeys(self._alphabet, 0) | substrings.choose(num_iterations, reserved)
    ranked = sorted(zip(chosen.values(), chosen, strict=True), reverse=True)
    self._init_subtokens_from_list(reserved + [subword for _, subword in ranked])


def install() -> None:
    """Replace T2T's tokenizer and its subword vocabulary builder."""
    tokenizer.encode = tokenize
    Encoder.build_from_token_counts = build_from_token_counts
