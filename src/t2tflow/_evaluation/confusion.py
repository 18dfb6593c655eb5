"""Scores for each class, from a confusion matrix."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from t2tflow._config.statistics import Confusion

# For each true label, how often each label was predicted.
Counts = Mapping[str, Mapping[str, int]]


class ClassScore(NamedTuple):
    """How often a label was true (`examples`), was predicted, and was predicted correctly."""

    label: str
    examples: int
    predicted: int
    right: int

    @property
    def precision(self) -> float | None:
        return self.right / self.predicted if self.predicted else None

    @property
    def recall(self) -> float | None:
        return self.right / self.examples if self.examples else None

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.examples + self.predicted)


def class_scores(counts: Counts) -> list[ClassScore]:
    """Return the scores of every label that was true or was predicted, sorted by label."""
    predicted = Counter[str]()
    for row in counts.values():
        predicted.update(row)

    scores = []
    for label in sorted({*counts, *predicted}):
        row = counts.get(label, {})
        scores.append(ClassScore(label, sum(row.values()), predicted[label], row.get(label, 0)))
    return scores


def label_scores(confusion: Confusion) -> list[ClassScore]:
    """Return the scores of every label, whether the model gives one label or a set of them."""
    of_sets = [ClassScore(label, *counts) for label, counts in confusion.label_counts.items()]
    return of_sets or class_scores(confusion.counts)


class ConfusedPair(NamedTuple):
    """A true label, a wrong prediction for it, and how often that mistake was made."""

    label: str
    prediction: str
    times: int
    share: float
    """The share of the label's examples that got this prediction."""
    reverse: int
    """How often the opposite mistake was made."""


def confused_pairs(counts: Counts) -> list[ConfusedPair]:
    """Return every kind of mistake in the confusion matrix, the most frequent first."""
    totals = {label: sum(row.values()) for label, row in counts.items()}
    pairs = (
        ConfusedPair(
            label,
            prediction,
            times,
            times / totals[label],
            counts.get(prediction, {}).get(label, 0),
        )
        for label, row in counts.items()
        for prediction, times in row.items()
        if times and prediction != label
    )
    return sorted(pairs, key=lambda pair: (-pair.times, -pair.share, pair))
