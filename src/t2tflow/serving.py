"""A trained model inside your own program: text in, text out."""

import os
import warnings
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from t2tflow._inference.codec import Question
from t2tflow._inference.engines.base import Threads
from t2tflow._inference.loading import EngineName, LoadOptions, load_model
from t2tflow._inference.model import Candidate, accepted, cut_notice
from t2tflow._records.resolver import resolve_model
from t2tflow._storage import locate
from t2tflow.errors import InputError

__all__ = ["Candidate", "CutAnswerWarning", "Predictor"]

_Inputs = Iterable[str | bytes | os.PathLike[str]]


class CutAnswerWarning(UserWarning):
    """An answer of `predict` reached the limit on its length. `candidates` marks those."""


class Predictor:
    """One export, or a directory's newest that has not been rejected, local or in a bucket.

    Threads may share one. An input is a text, or for an image model a picture's path or bytes.
    `auto` takes CTranslate2 if the export has it. `beam_size` replaces the export's, and `threads`
    is one a core unless it is given. An export that carries code loads only with `trust_code`.
    What cannot be used raises `InputError`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        engine: EngineName = "auto",
        *,
        beam_size: int | None = None,
        threads: int | None = None,
        trust_code: bool = False,
    ) -> None:
        _check_integers(beam_size=beam_size, threads=threads)
        options = LoadOptions(engine, beam_size, Threads(threads), trust_code=trust_code is True)
        self._export = resolve_model(locate(os.fspath(model)))
        self._model = load_model(self._export, options)

    def __repr__(self) -> str:
        return f"Predictor({self.export_dir!r}, engine={self.engine!r})"

    @property
    def export_dir(self) -> str:
        """The export that was loaded."""
        return str(self._export)

    @property
    def engine(self) -> str:
        """`ctranslate2` or `tensorflow`."""
        return self._model.engine.name

    def predict(self, inputs: _Inputs) -> list[str]:
        """The best answer to each input. An empty text gets an empty answer."""
        best = [found[0] for found in accepted(self._model.answer(self._inputs(inputs)))]
        if cut := [number for number, answer in enumerate(best, 1) if answer.cut]:
            subject = f"Answer {cut[0]}" + f" and {len(cut) - 1:,} more" * bool(cut[1:])
            warnings.warn(cut_notice(subject), CutAnswerWarning, stacklevel=2)
        return [answer.text for answer in best]

    def candidates(self, inputs: _Inputs, n_best: int | None = None) -> list[list[Candidate]]:
        """Each input's best answers, best first. By default the whole beam, or all labels."""
        _check_integers(n_best=n_best)
        return accepted(self._model.answer(self._inputs(inputs), n_best, scored=True))

    def score(self, inputs: _Inputs, answers: Iterable[str]) -> list[float]:
        """The log-probability of each answer, up to its end, given its input."""
        questions, texts = self._inputs(inputs), _questions(answers, "answers")
        if len(questions) != len(texts) or not all(isinstance(text, str) for text in texts):
            raise InputError(
                f"The {len(questions)} inputs do not come with as many texts.",
                "Give one answer for each input.",
            )
        pairs = list(zip(questions, map(str, texts), strict=True))
        return accepted(self._model.score(pairs), "Pair")

    def _inputs(self, given: _Inputs) -> list[Question]:
        return _questions(given, paths=self._model.codec.interface.takes == "image")


def _check_integers(**numbers: object) -> None:
    for name, number in numbers.items():
        if number is not None and not isinstance(number, Integral):
            raise InputError(f"{name} is {number!r}.", "Give an int.")


def _questions(given: _Inputs, name: str = "inputs", *, paths: bool = False) -> list[Question]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise InputError(f"The {name} are one {type(given).__name__}.", "Put it in a list.")
    # These would give their keys, or answers in no known order.
    if isinstance(given, Mapping | Set) or hasattr(given, "columns"):
        raise InputError(f"The {name} are a {type(given).__name__}.", "Give a list, or one column.")
    questions: list[Any] = [
        os.fspath(item) if paths and isinstance(item, os.PathLike) else item for item in given
    ]
    for number, question in enumerate(questions, 1):
        if not isinstance(question, str | bytes):
            raise InputError(
                f"Number {number} of the {name} is a {type(question).__name__}.",
                "Give texts, or for an image model the paths or bytes of pictures.",
            )
    return questions
