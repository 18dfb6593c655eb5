"""Run an exported model inside your own Python program: text in, text out.

Example:
    >>> from t2tflow.serving import Predictor
    >>> Predictor("out").predict(["A dog runs."])
    ['Ein Hund rennt.']
"""

import copy
import os
import warnings
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any, Self

import numpy as np

from t2tflow._config.outputs import PairSide, labels_in
from t2tflow._inference.codec import ModelInput
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.loading import (
    EngineName,
    LoadOptions,
    load_glossary,
    load_model,
    with_features,
)
from t2tflow._inference.model import Model, require_results
from t2tflow._inference.predictions import Candidate, Flag, count_flags, flags_of, parse_vector
from t2tflow._inference.search import (
    DEFAULT_HITS,
    Hit,
    StoredIndex,
    check_hit_count,
    missing_index_error,
)
from t2tflow._records.index_dir import has_index
from t2tflow._records.resolver import resolve_model
from t2tflow._storage import parse_location
from t2tflow.errors import InputError

__all__ = ["Candidate", "CutAnswerWarning", "Hit", "PredictionWarning", "Predictor"]

_Inputs = Iterable[str | bytes | os.PathLike[str]]


class PredictionWarning(UserWarning):
    """Something may be wrong with a prediction: it loops, say, or has lost much of its input.

    `Predictor.predict` issues this warning. `Predictor.candidates` fills `Candidate.warnings`.
    """


class CutAnswerWarning(PredictionWarning):
    """A prediction reached the output length limit, and may be truncated.

    For a classifier, it means that the model has read only the beginning of a long text.
    `Predictor.predict` issues this warning. `Predictor.candidates` sets `Candidate.cut` instead.
    """


class Predictor:
    """A loaded model that makes predictions in the calling process. Threads may share one.

    An input is a text or, for an image model, the path or the bytes of an image file.

    Args:
        model: An export, or an output or serving directory, whose newest export that was not
            rejected is loaded, or an index's directory. It may be local or in a bucket.
        engine: `"ctranslate2"`, `"tensorflow"`, or `"auto"` for CTranslate2 if the export has it.
        beam_size: The beam size to use instead of the export's.
        threads: The number of CPU threads. The default is one for each core.
        trust_code: Whether code inside the export may run. An export that carries code loads only
            if this is True.
        glossary: For a translator, a file of terms and the translations that they must get. It has
            two columns, or is a TBX term base.
        raw: Whether a translator gets each input as it is, with no splitting into sentences, no
            protected spans and no handling of case.

    Raises:
        InputError: If an argument is invalid, or the export is missing, damaged or untrusted.

    Example:
        >>> model = Predictor("out", beam_size=1)
        >>> model.predict(["A dog runs."])
        ['Ein Hund rennt.']
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        engine: EngineName = "auto",
        *,
        beam_size: int | None = None,
        threads: int | None = None,
        trust_code: bool = False,
        glossary: str | os.PathLike[str] | None = None,
        raw: bool = False,
    ) -> None:
        _check_integers(beam_size=beam_size, threads=threads)
        if not isinstance(glossary, str | os.PathLike | None):
            raise InputError(f"The glossary is a {type(glossary).__name__}.", "Give a file's path.")
        options = LoadOptions(
            engine,
            beam_size,
            ThreadOptions(threads),
            trust_code=trust_code is True,
            raw=raw,
            glossary=load_glossary(None if glossary is None else os.fspath(glossary)),
        )
        self._export = resolve_model(parse_location(os.fspath(model)))
        self._index = StoredIndex(self._export) if has_index(self._export) else None
        self._model = load_model(self._export, options)

    def __repr__(self) -> str:
        return f"Predictor({self.export_dir!r}, engine={self.engine!r})"

    @property
    def export_dir(self) -> str:
        """The path or bucket address of the export that was loaded."""
        return str(self._export)

    @property
    def engine(self) -> str:
        """The name of the engine that runs the model: `"ctranslate2"` or `"tensorflow"`."""
        return self._model.engine.name

    def predict(self, inputs: _Inputs) -> list[str]:
        """Return the best prediction for each input.

        This issues a `PredictionWarning` for each kind of fault that a prediction may have. For one
        that reaches the output length limit, that is a `CutAnswerWarning`.

        Args:
            inputs: A list or other iterable of texts or, for an image model, of paths or bytes.

        Returns:
            One text or label for each input, in order. A blank text gets the empty string. A vector
            is written as a JSON array, and `embed` returns it as numbers. Several labels are joined
            by commas, and `labels` returns them as a list.

        Raises:
            InputError: If the model cannot take an input. The message gives the input's number.

        Example:
            >>> Predictor("out").predict(["A dog runs.", ""])
            ['Ein Hund rennt.', '']
        """
        return [candidate.text for candidate in self._predict_and_warn(self._model, inputs)]

    def labels(self, inputs: _Inputs) -> list[list[str]]:
        """Return the labels that a classifier gives each input.

        Args:
            inputs: The inputs, as for `predict`.

        Returns:
            A list for each input. For a multi-label classifier it has each label whose probability
            is above one half, and so may be empty. `candidates` has the probabilities.

        Raises:
            InputError: If the model gives no labels, or cannot take an input.
        """
        interface = self._model.codec.interface
        if not interface.gives_labels:
            raise InputError(f"This model gives a {interface.gives}.", "Use `predict`.")
        texts = (candidate.text for candidate in self._predict_and_warn(self._model, inputs))
        return [labels_in(text, interface.gives) if text else [] for text in texts]

    def embed(self, inputs: _Inputs, side: PairSide = "query") -> np.ndarray:
        """Return the vectors of a model whose output is real numbers, with a row for each input.

        A row does not depend on the other inputs, apart from rounding in its last digits.

        Args:
            inputs: The inputs, as for `predict`.
            side: `"query"`, or `"document"` for the texts that queries are to find.

        Returns:
            An array of float32. For a model that gives one number, it has one column.

        Raises:
            InputError: If the model gives no vectors of one length, or cannot take an input.
        """
        if not self._model.codec.interface.gives_vectors:
            raise InputError("This model gives texts or labels, and no vector.", "Use `predict`.")
        vectors = self._predict_and_warn(self._model.with_side(side), inputs)
        rows = [parse_vector(vector.text) for vector in vectors]
        if len({row.size for row in rows}) > 1:
            raise InputError("This model's vectors differ in length.", "Use `predict`.")
        return np.stack(rows) if rows else np.zeros((0, 0), np.float32)

    def search(self, queries: Iterable[str], k: int = DEFAULT_HITS) -> list[list[Hit]]:
        """Return the texts that match each query best, if this was loaded from an index.

        Args:
            queries: A list or other iterable of texts.
            k: The number of hits for each query.

        Returns:
            For each query, a list of `Hit` objects, best first. A blank query has none.

        Raises:
            InputError: If there is no index, or if `k` or a query cannot be used.
        """
        _check_integers(k=k)
        check_hit_count(k)
        if self._index is None:
            raise missing_index_error(self._export)
        texts = self._prepare_inputs(queries)
        vectors = self._predict_and_warn(self._model, texts)
        return [self._index.search(*pair, k) for pair in zip(texts, vectors, strict=True)]

    def with_features(self, features: Mapping[str, object]) -> Self:
        """Return a predictor that adds these features to each input. It shares this one's model.

        Args:
            features: A value, or a list of values, for extra features of your own T2T problem.

        Raises:
            InputError: If the problem has no such feature, or a value does not fit it.
        """
        if not isinstance(features, Mapping):
            raise InputError(f"The features are a {type(features).__name__}.", "Give a dict.")
        predictor = copy.copy(self)
        predictor._model = with_features(self._model, features)
        return predictor

    def candidates(self, inputs: _Inputs, n_best: int | None = None) -> list[list[Candidate]]:
        """Return the best predictions for each input, with their scores.

        Args:
            inputs: The inputs, as for `predict`.
            n_best: How many candidates to return for each input. The default is the whole beam, or
                all labels of a classifier. A number above the beam size widens the beam.

        Returns:
            For each input, a list of `Candidate` objects, best first.

        Raises:
            InputError: If `n_best` is out of range, or the model cannot take an input.

        Example:
            >>> (ranked,) = Predictor("out").candidates(["A dog runs."], n_best=3)
            >>> ranked[0].text
            'Ein Hund rennt.'
        """
        _check_integers(n_best=n_best)
        outcomes = self._model.predict(self._prepare_inputs(inputs), n_best, scored=True)
        return list(map(self._model.ranking, require_results(outcomes)))

    def score(self, inputs: _Inputs, answers: Iterable[str]) -> list[float]:
        """Return the log-probability that the model gives to each output, given its input.

        A translator gets both texts as they are, as with `raw`.

        Args:
            inputs: The inputs, as for `predict`. For a language model, these are the prompts.
            answers: The text or label to score for each input.

        Returns:
            The log-probability of each whole text, including its end, or of each label.

        Raises:
            InputError: If the two lists differ in length, or the model cannot score a pair.

        Example:
            >>> model = Predictor("out")
            >>> right, wrong = model.score(["A dog runs."] * 2, ["Ein Hund rennt.", "Es regnet."])
            >>> right > wrong
            True
        """
        model_inputs = self._prepare_inputs(inputs)
        targets = _validate_inputs(answers, "answers")
        if len(model_inputs) != len(targets) or not all(isinstance(text, str) for text in targets):
            raise InputError(
                f"The {len(model_inputs)} inputs do not come with as many texts.",
                "Give one answer for each input.",
            )

        pairs = list(zip(model_inputs, map(str, targets), strict=True))
        return require_results(self._model.score(pairs), "Pair")

    def _predict_and_warn(self, model: Model, inputs: _Inputs) -> list[Candidate]:
        """Return each input's best candidate, and issue a warning for each kind of fault."""
        results = require_results(model.predict(self._prepare_inputs(inputs)))
        best = [ranked[0] for ranked in results]
        for flag, count in count_flags(best).items():
            number, first = next((n, c) for n, c in enumerate(best, 1) if flag in flags_of(c))
            subject = f"Prediction {number}" + (f" and {count - 1:,} more" if count > 1 else "")
            is_cut = first.cut and flag in (Flag.TRUNCATED, Flag.PARTLY_READ, Flag.LOOP)
            category = CutAnswerWarning if is_cut else PredictionWarning
            warnings.warn(flag.describe(subject), category, stacklevel=3)
        return best

    def _prepare_inputs(self, inputs: _Inputs) -> list[ModelInput]:
        """Validate the inputs, and return them as a list. Only an image model takes paths."""
        return _validate_inputs(inputs, paths=self._model.codec.interface.takes == "image")


def _check_integers(**numbers: object) -> None:
    """Raise `InputError` if a keyword argument is neither an integer nor None."""
    for name, number in numbers.items():
        if number is not None and not isinstance(number, Integral):
            raise InputError(f"{name} is {number!r}.", "Give an int.")


def _validate_inputs(
    values: _Inputs, name: str = "inputs", *, paths: bool = False
) -> list[ModelInput]:
    """Return `values` as a list of strings and bytes, or raise `InputError`.

    `name` is what messages call the values. With `paths`, path objects are accepted, and converted
    to strings.
    """
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"The {name} are one {type(values).__name__}.", "Put it in a list.")
    # A mapping or a data frame would iterate over its keys, and a set has no defined order.
    if isinstance(values, Mapping | Set) or hasattr(values, "columns"):
        raise InputError(
            f"The {name} are a {type(values).__name__}.", "Give a list, or one column."
        )
    items: list[Any] = [
        os.fspath(item) if paths and isinstance(item, os.PathLike) else item for item in values
    ]
    for number, value in enumerate(items, 1):
        if not isinstance(value, str | bytes):
            raise InputError(
                f"Number {number} of the {name} is a {type(value).__name__}.",
                "Give texts, or for an image model the paths or bytes of images.",
            )
    return items
