"""Builds a subword vocabulary from a user's text, in any script.

T2T treats whatever lies between spaces and punctuation as a word, and keeps words whole while the
vocabulary has room. In text without spaces, such as Chinese or a DNA sequence, that "word" is a
whole clause. This module calls it an *unsegmented* word, and takes only short, frequent subwords
from it. The result is still an ordinary T2T subword list, so every encoder applies it as usual.

An export holds its vocabulary and may be handed to anyone. So a subword of several characters must
occur in three different examples, which keeps out a person's name or card number.
"""

import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tensor2tensor.data_generators import text_encoder, tokenizer

from t2tflow._config.text import HAN, UNSEGMENTED_SCRIPTS
from t2tflow._runtime.speedups.subwords import Substrings

_HAN_CHARACTER = re.compile(f"[{HAN}]")
_UNSPACED_CHARACTER = re.compile(f"[{UNSEGMENTED_SCRIPTS}]")
# T2T's builder would need memory for each substring of such a word.
_OVERLONG_WORD = re.compile(r"\S{1000}|\s{1000}")
# The longest real word in a script without spaces, in letters. A Han character counts as two.
_MAX_UNSPACED_WORD_LENGTH = 4
# The longest ordinary word in any other script, in letters.
_MAX_SPACED_WORD_LENGTH = 24
# If long or solitary words hold more than this share of the letters, the text is made of sequences.
_MIN_SEQUENCE_SHARE = 0.1
# For all unsegmented words together. More would take gigabytes, and find the same subwords.
_MAX_UNSEGMENTED_LETTERS = 5_000_000
# The next three are the values in T2T's `build_from_generator` and `Text2TextProblem`.
_MIN_COUNT_SEARCH_RANGE = (1, 1e3)
_NUM_ITERATIONS = 4
_MAX_SUBWORD_LENGTH = 200
# A word with this count gets a token of its own, whichever minimum count the search ends at.
ALWAYS_KEPT_COUNT = int(_MIN_COUNT_SEARCH_RANGE[1]) + 1
# A word is common once it occurs in this many different examples.
_MIN_EXAMPLES = 3
# This gives the 3.5 million letters of Multi30k 4,096 subwords.
_SUBWORDS_PER_ROOT_OF_LENGTH = 2.3
_MIN_AUTOMATIC_SIZE = 512
_MAX_AUTOMATIC_SIZE = 16_384


class SubwordLimits(NamedTuple):
    """The limits on subwords of unsegmented text. Single characters are always allowed."""

    max_length: int
    """The most characters in a subword."""
    min_count: int
    """How often a subword must occur, counting each distinct unsegmented word once."""


class WordCounts:
    """How often each word occurs in some examples, and in which of them.

    An example is given as its texts. Those whose first text is the same count as one example.
    """

    def __init__(self, examples: Iterable[Sequence[str]]) -> None:
        self.counts = Counter[str]()
        self._overlong_counts = Counter[str]()
        """The words within matches of `_OVERLONG_WORD`, which are left out of `counts`."""
        self._solitary_counts = Counter[str]()
        """How often each word is the only word of its text."""
        self._common_words: set[str] = set()
        self._rare_word_examples: dict[str, tuple[int, ...]] = {}
        """The ids of the examples that contain each word which is not yet common."""

        for texts in examples:
            words = {word for text in texts for word in self._count_text(text)}
            example_id = zlib.crc32(texts[0].encode(errors="replace"))
            for word in words - self._common_words:
                self._record_occurrence(word, example_id)

    def _count_text(self, text: str) -> list[str]:
        """Count the words of a text, and return them."""
        overlong: list[str] = []
        if len(text) > 1000:
            for match in _OVERLONG_WORD.findall(text):
                overlong += filter(str.isalnum, tokenizer.encode(match))
            self._overlong_counts.update(overlong)
            text = _OVERLONG_WORD.sub(" ", text)

        words: list[str] = tokenizer.encode(text)
        self.counts.update(words)
        if len(words) <= 3:
            alphanumeric = [word for word in words if word.isalnum()]
            if len(alphanumeric) == 1:
                self._solitary_counts.update(alphanumeric)
        return words + overlong

    def _record_occurrence(self, word: str, example_id: int) -> None:
        """Note that an example contains `word`, and mark the word common once enough do."""
        example_ids = {*self._rare_word_examples.pop(word, ()), example_id}
        if word in self._common_words or len(example_ids) == _MIN_EXAMPLES:
            self._common_words.add(word)
        else:
            self._rare_word_examples[word] = tuple(example_ids)

    def example_ids(self, words: Sequence[str]) -> NDArray[np.int64]:
        """Return a row for each word with the ids of three examples, as `Substrings` takes them.

        A rare word's row repeats an id. For a common word, any three different ids will do.
        """
        common_ids = tuple(range(_MIN_EXAMPLES))
        rows = [
            (self._rare_word_examples.get(word, common_ids) * _MIN_EXAMPLES)[:_MIN_EXAMPLES]
            for word in words
        ]
        return np.array(rows, np.int64).reshape(-1, _MIN_EXAMPLES)

    def state(self) -> tuple[Any, ...]:
        """Return all counts as built-in types, for `merge`."""
        counters = (self.counts, self._overlong_counts, self._solitary_counts)
        return [dict(counter) for counter in counters], self._common_words, self._rare_word_examples

    def merge(self, state: tuple[Any, ...]) -> None:
        """Add the counts that another instance's `state` method returned."""
        other_counters, common_words, rare_word_examples = state
        counters = (self.counts, self._overlong_counts, self._solitary_counts)
        for counter, other in zip(counters, other_counters, strict=True):
            counter.update(other)

        self._common_words |= common_words
        for word in common_words:
            self._rare_word_examples.pop(word, None)
        for word, example_ids in rare_word_examples.items():
            for example_id in example_ids:
                self._record_occurrence(word, example_id)

    def suitable_vocabulary_size(self) -> int:
        """Return a number of subwords that each occur often enough in this text to be learnt.

        It grows with the square root of the text's length. A script with many letters gets room for
        those as well.
        """
        counts = self.counts + self._overlong_counts
        characters = sum(len(word) * count for word, count in counts.items())
        size = 2 ** round(math.log2(_SUBWORDS_PER_ROOT_OF_LENGTH * math.sqrt(max(characters, 1))))
        size = min(max(size, _MIN_AUTOMATIC_SIZE), _MAX_AUTOMATIC_SIZE)
        letters = len(set().union(*counts))
        return int(size + letters if letters > size // 4 else size)

    def find_unsegmented(self, limits: SubwordLimits) -> set[str]:
        """Return the words that are really unsegmented text.

        These are the long words of scripts without spaces. In other scripts, they are the words
        that look like sequences, being very long or always alone in their text, provided that such
        words make up enough of the corpus.
        """
        counts = self.counts + self._overlong_counts
        alphanumeric = list(filter(str.isalnum, counts))

        # If only single characters are allowed as subwords, even a short word must not stay whole.
        max_length = min(_MAX_UNSPACED_WORD_LENGTH, limits.max_length - 1)
        unspaced = set(filter(_UNSPACED_CHARACTER.search, alphanumeric))
        clauses = {
            word for word in unspaced if len(word) + len(_HAN_CHARACTER.findall(word)) > max_length
        }
        sequences = {
            word
            for word in alphanumeric
            if len(word) > _MAX_SPACED_WORD_LENGTH or self._solitary_counts[word] == counts[word]
        } - unspaced

        def count_letters(words: Iterable[str]) -> int:
            return sum(len(word) * counts[word] for word in words)

        if count_letters(sequences) > _MIN_SEQUENCE_SHARE * count_letters(alphanumeric):
            return clauses | sequences
        return clauses


def build_vocabulary(
    words: WordCounts,
    unsegmented: set[str],
    limits: SubwordLimits,
    size: int,
    *,
    drops_rare_words: bool,
) -> Any:
    """Return a `SubwordTextEncoder` of about `size` subwords, or fewer if the text has no more.

    `limits` applies to the subwords of the `unsegmented` words. With `drops_rare_words`, a subword
    of several characters must occur in three different examples.
    """
    if not (unsegmented or drops_rare_words):
        return text_encoder.SubwordTextEncoder.build_to_target_size(
            size, words.counts, *_MIN_COUNT_SEARCH_RANGE, _MAX_SUBWORD_LENGTH
        )
    selector = _SubwordSelector(words, unsegmented, limits, drops_rare_words=drops_rare_words)
    return _VocabularyBuilder.build_to_target_size(size, selector, *_MIN_COUNT_SEARCH_RANGE).encoder


class _SubwordSelector:
    """Selects subwords from ordinary words and from unsegmented ones, each by their own rules."""

    def __init__(
        self,
        words: WordCounts,
        unsegmented: set[str],
        limits: SubwordLimits,
        *,
        drops_rare_words: bool,
    ) -> None:
        encoder = text_encoder.SubwordTextEncoder()
        encoder._init_alphabet_from_tokens(
            [*words.counts, *unsegmented, *text_encoder.RESERVED_TOKENS]
        )
        self.alphabet = encoder._alphabet
        self.reserved_tokens = [self._escape(token) for token in text_encoder.RESERVED_TOKENS]
        self._limits = limits

        ordinary = [word for word in words.counts if word not in unsegmented]
        self._words = list(map(self._escape, ordinary))
        self._word_counts = [words.counts[word] for word in ordinary]
        self._word_examples = words.example_ids(ordinary) if drops_rare_words else None

        # Sampling goes by a hash, because a dataset must not depend on the order of its examples.
        self._sampling_interval = 1 + sum(map(len, unsegmented)) // _MAX_UNSEGMENTED_LETTERS
        sample = [w for w in unsegmented if zlib.crc32(w.encode()) % self._sampling_interval == 0]
        self._unsegmented = [f"{word}_" for word in sample]
        self._unsegmented_examples = words.example_ids(sample) if drops_rare_words else None
        self._unsegmented_subwords: dict[int, dict[str, int]] = {}
        """Caches the subwords of unsegmented text, with their counts, for each minimum count."""

    def _escape(self, word: str) -> str:
        """Return `word` as T2T's vocabularies spell it: escaped, and closed with an underscore."""
        if word.isalnum():
            return f"{word}_"
        return str(text_encoder._escape_token(word, self.alphabet))

    def select(self, min_count: int) -> Counter[str]:
        """Return the alphabet and the subwords that occur `min_count` times, with their counts."""
        word_substrings = Substrings(
            self._words, self._word_counts, min_count, _MAX_SUBWORD_LENGTH, self._word_examples
        )
        threshold = max(min_count, self._limits.min_count)
        if threshold not in self._unsegmented_subwords:
            weights = [self._sampling_interval] * len(self._unsegmented)
            substrings = Substrings(
                self._unsegmented,
                weights,
                threshold,
                self._limits.max_length,
                self._unsegmented_examples,
            )
            self._unsegmented_subwords[threshold] = substrings.choose(_NUM_ITERATIONS, ())

        counts = Counter(dict.fromkeys(self.alphabet, 0))
        counts.update(word_substrings.choose(_NUM_ITERATIONS, self.reserved_tokens))
        counts.update(self._unsegmented_subwords[threshold])
        return counts


class _VocabularyBuilder(text_encoder.SubwordTextEncoder):
    """Reuses T2T's search for the minimum count that gives a vocabulary of the target size.

    T2T's `build_to_target_size` is given a `_SubwordSelector` in place of its token counts.
    """

    def build_from_token_counts(
        self, candidates: _SubwordSelector, min_count: int, *_args: object, **_kwargs: object
    ) -> None:
        """Set `encoder` to the vocabulary of the subwords that occur at least `min_count` times."""
        counts = candidates.select(max(min_count, 1))
        ranked = sorted(counts, key=lambda subword: (counts[subword], subword), reverse=True)
        self.encoder = text_encoder.SubwordTextEncoder()
        self.encoder._alphabet = candidates.alphabet
        self.encoder._init_subtokens_from_list(candidates.reserved_tokens + ranked)

    @property
    def vocab_size(self) -> int:
        return int(self.encoder.vocab_size)
