"""A loaded model. Each question gets an outcome of its own, so a bad one spoils no other."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from t2tflow._inference.codec import Codec, Question, RefusalError, stripped
from t2tflow._inference.engines.base import (
    Engine,
    Hypothesis,
    Ids,
    Input,
    InputRejectedError,
    IsCancelled,
    never,
)
from t2tflow.errors import InputError

# A beam's memory grows with its width.
WIDEST_BEAM = 64

Given = TypeVar("Given")
Ready = TypeVar("Ready")
Result = TypeVar("Result")


class Candidate(NamedTuple):
    """One possible answer."""

    text: str
    score: float
    """Its log-probability. A beam search divides that by T2T's length penalty."""

    @property
    def cut(self) -> bool:
        """Whether the limit on an answer's length may have cost it its end."""
        return False


# What a blank input gets.
BLANK = Candidate("", 0.0)


class _CutCandidate(Candidate):
    """Not a third field, so that a candidate still unpacks to its text and its score."""

    __slots__ = ()
    cut = True


def as_json(candidate: Candidate) -> dict[str, object]:
    return candidate._asdict() | ({"cut": True} if candidate.cut else {})


def cut_notice(subject: str) -> str:
    return (
        f"{subject} reached the limit on an answer's length, and may be cut short. "
        "To raise it, export with --decode-hparams extra_length=N."
    )


@dataclass(frozen=True)
class Model:
    codec: Codec
    engine: Engine
    beam_size: int

    def answer(
        self, questions: Sequence[Question], n_best: int | None = 1, *, scored: bool = False
    ) -> list[list[Candidate] | RefusalError]:
        """Without `n_best`, all labels or the whole beam. An empty text gets an empty answer.

        Unless `scored`, a score that would cost a second pass is NaN.
        """
        self.widths(n_best)
        search = functools.partial(self.search, n_best=n_best, scored=scored)
        asked = [question for question in questions if not is_blank(question)]
        outcomes = iter(_each(asked, self.codec.encode, search))
        return [[BLANK] if is_blank(question) else next(outcomes) for question in questions]

    def search(
        self,
        inputs: Sequence[Input],
        n_best: int | None,
        *,
        scored: bool,
        is_cancelled: IsCancelled = never,
    ) -> list[list[Candidate] | RefusalError]:
        """Return what `answer` does, for inputs that have been encoded."""
        width, count = self.widths(n_best)

        def compute(batch: Sequence[Input]) -> list[list[Candidate]]:
            found = self.engine.search(batch, width, count, is_cancelled)
            found = self._with_scores(batch, found) if scored else found
            return [list(map(self._candidate, hypotheses)) for hypotheses in found]

        return _isolating(inputs, compute)

    def score(self, pairs: Sequence[tuple[Question, str]]) -> list[float | RefusalError]:
        def compute(ready: Sequence[tuple[Input, Ids]]) -> list[float]:
            return self.engine.log_probabilities([a for a, _ in ready], [b for _, b in ready])

        return _each(
            pairs,
            lambda pair: self.codec.encode_pair(*pair),
            lambda ready: _isolating(ready, compute),
        )

    def widths(self, n_best: int | None) -> tuple[int, int]:
        """The beam to search with, and how many answers to keep."""
        if n_best is not None and n_best < 1:
            raise InputError(f"{n_best} best answers were asked for.", "Ask for 1 or more.")
        if self.codec.interface.gives_labels:
            return 1, n_best or 1 << 30
        if n_best and n_best > max(WIDEST_BEAM, self.beam_size):
            raise InputError(
                f"{n_best} best answers were asked for.", f"Ask for at most {WIDEST_BEAM}."
            )
        return max(self.beam_size, n_best or 1), n_best or self.beam_size

    def _candidate(self, found: Hypothesis) -> Candidate:
        score = math.nan if found.score is None else found.score
        is_cut = found.cut and self.codec.interface.stops_at_eos
        return (_CutCandidate if is_cut else Candidate)(self.codec.decode(found.ids), score)

    def _with_scores(
        self, inputs: Sequence[Input], found: list[list[Hypothesis]]
    ) -> list[list[Hypothesis]]:
        """Only greedy decoding leaves them out, so each input has one answer then."""
        if all(hypotheses[0].score is not None for hypotheses in found):
            return found
        best = [hypotheses[0] for hypotheses in found]
        scores = self.engine.log_probabilities(inputs, [each.ids for each in best])
        return [[each._replace(score=score)] for each, score in zip(best, scores, strict=True)]


def accepted(outcomes: Sequence[Result | RefusalError], noun: str = "Input") -> list[Result]:
    """The results, or else an error that names the first refusal."""
    results = []
    for number, outcome in enumerate(outcomes, 1):
        if isinstance(outcome, RefusalError):
            raise outcome.about(f"{noun} {number}")
        results.append(outcome)
    return results


def is_blank(question: Question) -> bool:
    return isinstance(question, str) and not stripped(question)


def _each(
    given: Sequence[Given],
    encode: Callable[[Given], Ready],
    compute: Callable[[Sequence[Ready]], Sequence[Result | RefusalError]],
) -> list[Result | RefusalError]:
    ready, refused = [], {}
    for place, item in enumerate(given):
        try:
            ready.append(encode(item))
        except RefusalError as refusal:
            refused[place] = refusal
    computed = iter(compute(ready))
    return [refused.get(place) or next(computed) for place in range(len(given))]


def _isolating(
    ready: Sequence[Ready], compute: Callable[[Sequence[Ready]], Sequence[Result]]
) -> list[Result | RefusalError]:
    """An engine rejects a whole batch, so that is halved until the culprits stand alone."""
    try:
        return [*compute(ready)] if ready else []
    except InputRejectedError as error:
        if half := len(ready) // 2:
            return _isolating(ready[:half], compute) + _isolating(ready[half:], compute)
        remedy = (
            "Give inputs like those that it was trained on: pictures of the same size, "
            "or tokens that it knows."
        )
        return [RefusalError(f"is refused by the model. {error}", remedy)]
