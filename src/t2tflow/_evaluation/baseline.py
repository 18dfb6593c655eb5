"""The trivial baseline: what can be scored on a test set without any model."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from t2tflow._data.examples import EvalExample
from t2tflow._evaluation.scorer import Scored
from t2tflow._inference.predictions import BLANK_CANDIDATE
from t2tflow.results import BaselineScore


class Baseline(NamedTuple):
    """A trivial way to predict, with its predictions for some examples."""

    description: str
    """Completes "a model is no better than ...". It holds none of the user's data."""
    scored: Scored

    def scores(self) -> dict[str, BaselineScore]:
        """Return the baseline's score on each metric that suits the examples."""
        return {
            name: BaselineScore(score=measure.value, description=self.description)
            for name, measure in self.scored.measures.items()
        }


def trivial_baseline(examples: Sequence[EvalExample], *, has_labels: bool) -> Baseline:
    """Return the most frequent label as every prediction, or for text a copy of each input.

    The label is the most frequent one among `examples`, so no constant prediction is more accurate.
    """
    if has_labels:
        description = "always predicting the most frequent label"
        counts = Counter(example.reference for example in examples)
        label = min(counts, key=lambda label: (-counts[label], label), default="")
        texts = [label] * len(examples)
    else:
        description = "copying the input"
        texts = [example.input if isinstance(example.input, str) else "" for example in examples]
    predictions = [BLANK_CANDIDATE._replace(text=text) for text in texts]
    return Baseline(description, Scored(examples, predictions, has_labels))


def frequency_log_probability(counts: Collection[int]) -> float:
    """Return the mean log-probability of items with these counts, if each gets its own frequency.

    No model that ignores its input and the context does better.
    """
    total = sum(counts)
    return sum(count * math.log(count / total) for count in counts) / total


def frequency_baselines(
    targets: Iterable[Sequence[Hashable]], *, has_labels: bool
) -> dict[str, BaselineScore]:
    """Return the baselines of T2T's own metrics, given each example's target tokens or label."""
    sequences = Counter(map(tuple, targets))
    items = Counter(item for sequence in sequences.elements() for item in sequence)
    if not items:
        return {}
    noun = "label" if has_labels else "token"

    def share_of_top(counts: Counter[Any], top: int, what: str) -> BaselineScore:
        share = sum(count for _, count in counts.most_common(top)) / counts.total()
        return BaselineScore(score=share, description=f"always predicting the {what}")

    return {
        "accuracy": share_of_top(items, 1, f"most frequent {noun}"),
        "accuracy_top5": share_of_top(items, 5, f"five most frequent {noun}s"),
        "accuracy_per_sequence": share_of_top(sequences, 1, "most frequent target"),
        "neg_log_perplexity": BaselineScore(
            score=frequency_log_probability(items.values()),
            description=f"predicting how frequent each {noun} is",
        ),
    }
