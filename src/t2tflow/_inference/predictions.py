"""A prediction, and the flags that tell a caller what may be wrong with it."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np


class Flag(Enum):
    """Something that may be wrong with a prediction. Each value completes "The prediction ..."."""

    TRUNCATED = (
        "reached the output length limit, and may be truncated. "
        "To raise it, export with --decode-hparams extra_length=N."
    )
    PARTLY_READ = (
        "came from only the beginning of a text, which is longer than this model reads. "
        "Shorten such texts, or train the default classifier, which reads all of one."
    )
    INPUT_TRUNCATED = (
        "came from only the beginning of a text, which is over the model's limit. Split such texts."
    )
    LOOP = "went into a loop, so a part of the input may be lost."
    EMPTY = "came out empty, for all or a part of the input."
    SHORT = "came out far shorter than the input, so a part of that may be lost."
    LONG_INPUT = "came from a sentence or text far longer than any in the training data."
    UNKNOWN_SCRIPT = "kept words as they were, since the model does not know their letters."
    PLACED_BY_RULE = (
        "had a placeholder, tag, number, symbol or term put back by rule, maybe in the wrong place."
    )
    INVENTED = "had a placeholder or tag that the input lacks. It was removed, and may leave a gap."

    def describe(self, subject: str = "The prediction") -> str:
        """Return the warning about `subject`, such as "Prediction 3"."""
        return f"{subject} {self.value}"


class Candidate(NamedTuple):
    """One possible prediction for an input. It unpacks as `text, score`.

    Example:
        >>> text, score = Candidate("Ein Hund rennt.", -0.4)
    """

    text: str
    """The predicted text or label, or a vector as a JSON array."""
    score: float
    """The log-probability of `text`. A beam search divides it by T2T's length penalty."""

    @property
    def cut(self) -> bool:
        """True if the output length limit may have truncated the text.

        For a label, it means that the model has read only the beginning of the input.
        """
        return bool(getattr(self, "_cut", False))

    @property
    def warnings(self) -> list[str]:
        """What may be wrong with the text, such as a loop or a lost part of the input."""
        return [flag.describe() for flag in flags_of(self)]


class _FlaggedCandidate(Candidate):
    """A candidate with flags. They are not fields, so that it still unpacks to two values."""

    _flags: tuple[Flag, ...]
    _cut: bool

    def _replace(self, /, **changes: Any) -> Any:
        """Return a copy with other fields, which keeps the flags."""
        return make_candidate(*Candidate(*self)._replace(**changes), self._flags, cut=self._cut)


# The prediction for a blank input.
BLANK_CANDIDATE = Candidate("", 0.0)


def make_candidate(
    text: str, score: float, flags: Iterable[Flag] = (), *, cut: bool = False
) -> Candidate:
    """Return a candidate that has each of `flags` once."""
    distinct = tuple(dict.fromkeys(flags))
    if not (distinct or cut):
        return Candidate(text, score)
    candidate = _FlaggedCandidate(text, score)
    candidate._flags, candidate._cut = distinct, cut
    return candidate


def format_vector(vector: Iterable[float]) -> str:
    """Return a vector as a JSON array, with the digits that tell any two float32 values apart."""
    return "[" + ", ".join(f"{value:.9g}" for value in vector) + "]"


def parse_vector(text: str) -> np.ndarray:
    """Return the vector that `format_vector` has written, as an array of float32."""
    return np.array(json.loads(text), np.float32)


def flags_of(candidate: Candidate) -> tuple[Flag, ...]:
    """Return a candidate's flags."""
    return candidate._flags if isinstance(candidate, _FlaggedCandidate) else ()


def count_flags(candidates: Iterable[Candidate]) -> Counter[Flag]:
    """Return how many of the candidates have each flag."""
    return Counter(flag for candidate in candidates for flag in flags_of(candidate))


def flags_to_json(candidate: Candidate) -> dict[str, object]:
    """Return the JSON keys `cut` and `warnings`, each only if there is something to say."""
    fields = {"cut": candidate.cut, "warnings": candidate.warnings}
    return {name: value for name, value in fields.items() if value}


def candidate_to_json(candidate: Candidate) -> dict[str, object]:
    """Return a candidate as a JSON object."""
    return candidate._asdict() | flags_to_json(candidate)


# A phrase of up to this many tokens is a loop if it comes this many times in a row.
_MAX_PHRASE_TOKENS = 16
_MIN_REPEATS = 3
# A single token has to come more often, as "very, very, very" and "..." are not loops.
_MIN_LOOP_TOKENS = 5


def find_loop(ids: Sequence[int]) -> range | None:
    """Return the positions of a loop's repetitions, without its first round, or None."""
    if len(ids) - len(set(ids)) < _MIN_LOOP_TOKENS - 1:
        return None
    for period in range(1, _MAX_PHRASE_TOKENS + 1):
        needed = max(_MIN_REPEATS * period, _MIN_LOOP_TOKENS) - period
        start = period
        for index in range(period, len(ids) + 1):
            if index < len(ids) and ids[index] == ids[index - period]:
                continue
            if index - start >= needed:
                # A last round that is incomplete leads on to the rest of the sentence.
                is_at_end = index == len(ids)
                return range(start, index if is_at_end else index - (index - start) % period)
            start = index + 1
    return None
