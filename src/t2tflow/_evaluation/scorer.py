"""Scores a model on examples.

The evaluate stage, the gate, the comparison with a parent and `t2tflow score` all use this, so the
same model gets the same score on the same examples from each of them.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from t2tflow._config.outputs import Output, join_labels, split_labels
from t2tflow._data.examples import EvalExample
from t2tflow._data.readers.labels import respell_labels
from t2tflow._evaluation.bootstrap import Measure, resample
from t2tflow._evaluation.metrics import METRICS
from t2tflow._evaluation.ranking import (
    Similarities,
    distinct_documents,
    rank_documents,
    vector_similarities,
)
from t2tflow._evaluation.references import join_subwords
from t2tflow._inference.codec import InvalidInputError, ModelInput
from t2tflow._inference.model import CHUNK_SIZE, Model, Outcome
from t2tflow._inference.predictions import BLANK_CANDIDATE, Candidate
from t2tflow.errors import InputError


@dataclass(frozen=True)
class Scored:
    """A model's prediction for each example, from which its scores follow."""

    examples: Sequence[EvalExample]
    predictions: Sequence[Candidate]
    gives: Output
    refusals: Mapping[int, InvalidInputError] = field(default_factory=dict)
    """Maps the index of each example that the model refused to why. Its prediction is empty."""
    is_as_served: bool = False
    """Whether subword markers count as mistakes if the references have none."""
    ranks: Sequence[float] = ()
    """For an embedding model, the rank of each example's document. It predicts the first one."""

    @classmethod
    def all_wrong(cls, examples: Sequence[EvalExample], gives: Output) -> Self:
        """Return the scores of a model that has no prediction for any of the examples."""
        ranks = [math.inf] * len(examples) if gives == "vector" else []
        return cls(examples, [BLANK_CANDIDATE] * len(examples), gives, ranks=ranks)

    @classmethod
    def from_ranking(
        cls,
        examples: Sequence[EvalExample],
        similarities: Similarities,
        refusals: Mapping[int, InvalidInputError] | None = None,
    ) -> Self:
        """Return the scores of ranking `distinct_documents(examples)` for each example's query."""
        ranks, predictions = rank_documents(examples, similarities)
        return cls(examples, predictions, "vector", refusals or {}, ranks=ranks)

    @cached_property
    def texts(self) -> list[str]:
        """The predicted texts or labels. A label is spelt as in the references, if it is there."""
        texts = [prediction.text for prediction in self.predictions]
        references = [example.reference for example in self.examples]
        if self.gives == "label":
            return respell_labels(texts, references)
        if self.gives == "labels":
            predicted = list({label for text in texts for label in split_labels(text)})
            true = (label for text in references for label in split_labels(text))
            spelt = dict(zip(predicted, respell_labels(predicted, true), strict=True))
            return [join_labels(spelt[label] for label in split_labels(text)) for text in texts]
        return texts

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """Every metric that suits the model's kind of output, by its name.

        Text is scored with its subwords joined, against all references of the same input.
        """
        references = [example.reference for example in self.examples]
        arguments: tuple[object, ...] = (self.texts, references)
        if self.gives == "vector":
            arguments = (self.ranks,)
        elif self.gives == "text":
            inputs = [example.exact_hash for example in self.examples]
            joined = join_subwords(self.texts, references, references_decide=self.is_as_served)
            arguments = (*joined, inputs)
        return {name: measure(*arguments) for name, measure in METRICS[self.gives].items()}

    @property
    def _points_per_unit(self) -> int:
        """BLEU and chrF are out of 100 already, and all other metrics are out of 1."""
        return 1 if self.gives == "text" else 100

    def points(self, metric: str) -> float:
        """Return a score as points out of 100."""
        return self._points_per_unit * self.measures[metric].value

    def resampled_points(self, metric: str) -> list[float]:
        """Return a score's points on each bootstrap resample of the distinct inputs."""
        inputs = [example.exact_hash for example in self.examples]
        points = self._points_per_unit * resample(self.measures[metric], inputs)
        return list(points.round(4).tolist())

    def __add__(self, other: "Scored") -> "Scored":
        shifted = {len(self.examples) + index: why for index, why in other.refusals.items()}
        return Scored(
            [*self.examples, *other.examples],
            [*self.predictions, *other.predictions],
            self.gives,
            {**self.refusals, **shifted},
            ranks=[*self.ranks, *other.ranks],
        )

    def first_refusal(self, noun: str) -> InputError | None:
        """Return an error about the first refused example, which calls it `noun`, or None."""
        if not self.refusals:
            return None
        index = min(self.refusals)
        return self.refusals[index].to_input_error(f"{noun} {index + 1:,}")


def score(
    model: Model,
    examples: Sequence[EvalExample],
    *,
    with_probabilities: bool = False,
    chunk_size: int = CHUNK_SIZE,
    on_progress: Callable[[int], None] = lambda _count: None,
) -> Scored:
    """Predict the examples. One that the model refuses gets an empty prediction, and so is wrong.

    An embedding model ranks the documents of all the examples for each query. `on_progress` is
    called with the number of examples in each chunk that is done.
    """

    def predict(model: Model, inputs: Sequence[ModelInput]) -> Iterator[Outcome]:
        for start in range(0, len(inputs), chunk_size):
            chunk = inputs[start : start + chunk_size]
            yield from model.predict(chunk, scored=with_probabilities)
            on_progress(len(chunk))

    interface = model.codec.interface
    inputs = [example.input for example in examples]
    if interface.retrieval and examples:
        # The queries are short, so the documents alone stand for the progress.
        queries = model.predict(inputs)
        documents = list(predict(model.with_side("document"), distinct_documents(examples)))
        similarities = vector_similarities(queries, documents, interface.retrieval.similarity)
        return Scored.from_ranking(examples, similarities, _find_refusals(queries))

    outcomes = list(predict(model, inputs))
    best = [BLANK_CANDIDATE if isinstance(o, InvalidInputError) else o[0] for o in outcomes]
    return Scored(examples, best, interface.gives, _find_refusals(outcomes))


def _find_refusals(outcomes: Sequence[Outcome]) -> dict[int, InvalidInputError]:
    return {n: each for n, each in enumerate(outcomes) if isinstance(each, InvalidInputError)}
