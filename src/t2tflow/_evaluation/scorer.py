"""Scores a model on examples.

The evaluate stage, the gate, the comparison with a parent and `t2tflow score` all use this, so the
same model gets the same score on the same examples from each of them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from t2tflow._data.examples import EvalExample
from t2tflow._data.readers.labels import respell_labels
from t2tflow._evaluation.bootstrap import Measure, resample
from t2tflow._evaluation.metrics import METRICS
from t2tflow._evaluation.references import join_subwords
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.model import CHUNK_SIZE, Model
from t2tflow._inference.predictions import BLANK_CANDIDATE, Candidate
from t2tflow.errors import InputError


@dataclass(frozen=True)
class Scored:
    """A model's prediction for each example, from which its scores follow."""

    examples: Sequence[EvalExample]
    predictions: Sequence[Candidate]
    has_labels: bool
    refusals: Mapping[int, InvalidInputError] = field(default_factory=dict)
    """Maps the index of each example that the model refused to why. Its prediction is empty."""
    is_as_served: bool = False
    """Whether subword markers count as mistakes if the references have none."""

    @cached_property
    def texts(self) -> list[str]:
        """The predicted texts or labels. A label is spelt as in the references, if it is there."""
        texts = [prediction.text for prediction in self.predictions]
        if self.has_labels:
            return respell_labels(texts, [example.reference for example in self.examples])
        return texts

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """Every metric that suits the model's kind of output, by its name.

        Text is scored with its subwords joined, against all references of the same input.
        """
        references = [example.reference for example in self.examples]
        arguments: tuple[object, ...] = (self.texts, references)
        if not self.has_labels:
            inputs = [example.exact_hash for example in self.examples]
            joined = join_subwords(self.texts, references, references_decide=self.is_as_served)
            arguments = (*joined, inputs)
        return {
            name: metric.measure(*arguments)
            for name, metric in METRICS.items()
            if metric.is_for_labels == self.has_labels
        }

    def points(self, metric: str) -> float:
        """Return a score as points out of 100."""
        return METRICS[metric].points * self.measures[metric].value

    def resampled_points(self, metric: str) -> list[float]:
        """Return a score's points on each bootstrap resample of the distinct inputs."""
        inputs = [example.exact_hash for example in self.examples]
        points = METRICS[metric].points * resample(self.measures[metric], inputs)
        return list(points.round(4).tolist())

    def __add__(self, other: "Scored") -> "Scored":
        shifted = {len(self.examples) + index: why for index, why in other.refusals.items()}
        return Scored(
            [*self.examples, *other.examples],
            [*self.predictions, *other.predictions],
            self.has_labels,
            {**self.refusals, **shifted},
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

    `on_progress` is called with the number of examples in each chunk that is done.
    """
    predictions: list[Candidate] = []
    refusals = {}
    for start in range(0, len(examples), chunk_size):
        inputs = [example.input for example in examples[start : start + chunk_size]]
        for outcome in model.predict(inputs, scored=with_probabilities):
            if isinstance(outcome, InvalidInputError):
                refusals[len(predictions)] = outcome
                predictions.append(BLANK_CANDIDATE)
            else:
                predictions.append(outcome[0])
        on_progress(len(inputs))
    return Scored(examples, predictions, model.codec.interface.gives_labels, refusals)
