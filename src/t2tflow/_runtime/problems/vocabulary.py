"""The subwords of a user's text, in any script.

T2T takes whatever stands between spaces and punctuation for a word, and keeps words whole while
there is room. Without spaces that is a whole clause, a *run*. Runs get only short and frequent
subwords here. The result is still T2T's kind of list, so everything encodes it as ever.

An export holds its vocabulary and may be handed to anyone. So a subword of several characters must
occur in three different examples, which keeps out a person's name or card number.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tensor2tensor.data_generators import text_encoder, tokenizer

from t2tflow._config.text import HAN, UNSPACED
from t2tflow._runtime.speedups.subwords import Substrings

_HAN, _UNSPACED = re.compile(f"[{HAN}]"), re.compile(f"[{UNSPACED}]")
# T2T's builder would need memory for each of its substrings.
_ENDLESS_WORD = re.compile(r"\S{1000}|\s{1000}")
# In letters. One of Chinese counts as two.
_LONGEST_UNSPACED_WORD, _LONGEST_USUAL_WORD = 4, 24
# From this share of the letters on, long and lone words are what the text consists of.
_TELLING_SHARE = 0.1
# Of all runs together. More would take gigabytes, and find the same subwords.
_MOST_LETTERS = 5_000_000
# As in T2T's `build_from_generator` and `Text2TextProblem`.
_COUNTS_TRIED, _ROUNDS, _LONGEST_SUBWORD = (1, 1e3), 4, 200
_MIN_EXAMPLES = 3


class Pieces(NamedTuple):
    """What a subword of a run may be, beside a single character."""

    longest: int
    fewest_runs: int
    """It stands in so many places, in runs that differ."""


class Words:
    """How often each word occurs in some examples, and in which of them.

    An example is given as its texts. Those whose first text is the same count as one example.
    """

    def __init__(self, examples: Iterable[Sequence[str]]) -> None:
        self.counts, self._endless, self._alone = Counter[str](), Counter[str](), Counter[str]()
        self._common: set[str] = set()
        self._rare: dict[str, tuple[int, ...]] = {}
        """The ids of the examples that contain each word which is not yet common."""
        for texts in examples:
            words = {word for text in texts for word in self._count(text)}
            example = zlib.crc32(texts[0].encode(errors="replace"))
            for word in words - self._common:
                self._note(word, example)

    def _count(self, text: str) -> list[str]:
        """Count the words of a text, and return them."""
        endless: list[str] = []
        if len(text) > 1000:
            for found in _ENDLESS_WORD.findall(text):
                endless += filter(str.isalnum, tokenizer.encode(found))
            self._endless.update(endless)
            text = _ENDLESS_WORD.sub(" ", text)
        words: list[str] = tokenizer.encode(text)
        self.counts.update(words)
        if len(words) <= 3 and len(lettered := [w for w in words if w.isalnum()]) == 1:
            self._alone.update(lettered)
        return words + endless

    def _note(self, word: str, example: int) -> None:
        examples = {*self._rare.pop(word, ()), example}
        if word in self._common or len(examples) == _MIN_EXAMPLES:
            self._common.add(word)
        else:
            self._rare[word] = tuple(examples)

    def example_ids(self, words: Sequence[str]) -> NDArray[np.int64]:
        """Return what `Substrings` takes as `examples`. Any three ids do for a common word."""
        common = tuple(range(_MIN_EXAMPLES))
        rows = [(self._rare.get(word, common) * _MIN_EXAMPLES)[:_MIN_EXAMPLES] for word in words]
        return np.array(rows, np.int64).reshape(-1, _MIN_EXAMPLES)

    def as_values(self) -> tuple[Any, ...]:
        counts = [dict(counts) for counts in (self.counts, self._endless, self._alone)]
        return counts, self._common, self._rare

    def merge(self, values: tuple[Any, ...]) -> None:
        counts, common, rare = values
        for own, more in zip((self.counts, self._endless, self._alone), counts, strict=True):
            own.update(more)
        self._common |= common
        for word in common:
            self._rare.pop(word, None)
        for word, examples in rare.items():
            for example in examples:
                self._note(word, example)

    def runs(self, pieces: Pieces) -> set[str]:
        """Those of a script without spaces, and in any script those that look like sequences."""
        counts = self.counts + self._endless
        lettered = list(filter(str.isalnum, counts))
        # With characters alone for pieces, even a short word must not stay whole.
        longest = min(_LONGEST_UNSPACED_WORD, pieces.longest - 1)
        unspaced = set(filter(_UNSPACED.search, lettered))
        runs = {word for word in unspaced if len(word) + len(_HAN.findall(word)) > longest}
        sequences = {
            word
            for word in lettered
            if len(word) > _LONGEST_USUAL_WORD or self._alone[word] == counts[word]
        } - unspaced

        def letters(words: Iterable[str]) -> int:
            return sum(len(word) * counts[word] for word in words)

        return runs | sequences if letters(sequences) > _TELLING_SHARE * letters(lettered) else runs


def build_vocabulary(
    words: Words, runs: set[str], pieces: Pieces, size: int, *, drops_rare_words: bool
) -> Any:
    """Return a `SubwordTextEncoder` of about `size` subwords, or fewer if the text has no more."""
    if not (runs or drops_rare_words):
        return text_encoder.SubwordTextEncoder.build_to_target_size(
            size, words.counts, *_COUNTS_TRIED, _LONGEST_SUBWORD
        )
    candidates = _Candidates(words, runs, pieces, drops_rare_words=drops_rare_words)
    return _Builder.build_to_target_size(size, candidates, *_COUNTS_TRIED).encoder


class _Candidates:
    def __init__(
        self, words: Words, runs: set[str], pieces: Pieces, *, drops_rare_words: bool
    ) -> None:
        speller = text_encoder.SubwordTextEncoder()
        speller._init_alphabet_from_tokens([*words.counts, *runs, *text_encoder.RESERVED_TOKENS])
        self.alphabet, self._pieces = speller._alphabet, pieces
        self.reserved = [self._escaped(token) for token in text_encoder.RESERVED_TOKENS]
        spaced = [word for word in words.counts if word not in runs]
        self._words = list(map(self._escaped, spaced))
        self._counts = [words.counts[word] for word in spaced]
        # By a hash, since a data set does not depend on the order of its examples.
        self._one_in = 1 + sum(map(len, runs)) // _MOST_LETTERS
        sampled = [run for run in runs if not zlib.crc32(run.encode()) % self._one_in]
        self._runs = [f"{run}_" for run in sampled]
        self._word_examples = words.example_ids(spaced) if drops_rare_words else None
        self._run_examples = words.example_ids(sampled) if drops_rare_words else None
        self._of_runs: dict[int, dict[str, int]] = {}

    def _escaped(self, word: str) -> str:
        if word.isalnum():
            return f"{word}_"
        return str(text_encoder._escape_token(word, self.alphabet))

    def chosen(self, min_count: int) -> Counter[str]:
        of_words = Substrings(
            self._words, self._counts, min_count, _LONGEST_SUBWORD, self._word_examples
        )
        if (fewest := max(min_count, self._pieces.fewest_runs)) not in self._of_runs:
            weights = [self._one_in] * len(self._runs)
            of_runs = Substrings(
                self._runs, weights, fewest, self._pieces.longest, self._run_examples
            )
            self._of_runs[fewest] = of_runs.choose(_ROUNDS, ())
        counts = Counter(dict.fromkeys(self.alphabet, 0))
        counts.update(of_words.choose(_ROUNDS, self.reserved))
        counts.update(self._of_runs[fewest])
        return counts


class _Builder(text_encoder.SubwordTextEncoder):
    """T2T's search for the count that gives the size, over words and runs together."""

    def build_from_token_counts(
        self, candidates: _Candidates, min_count: int, *_args: object, **_kwargs: object
    ) -> None:
        counts = candidates.chosen(max(min_count, 1))
        ranked = sorted(counts, key=lambda subword: (counts[subword], subword), reverse=True)
        self.encoder = text_encoder.SubwordTextEncoder()
        self.encoder._alphabet = candidates.alphabet
        self.encoder._init_subtokens_from_list(candidates.reserved + ranked)

    @property
    def vocab_size(self) -> int:
        return int(self.encoder.vocab_size)
