"""Scores for each class, from a confusion matrix."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

# For each true label, how often each answer was given.
Counts = Mapping[str, Mapping[str, int]]


class ClassScore(NamedTuple):
    label: str
    examples: int
    answered: int
    right: int

    @property
    def precision(self) -> float | None:
        return self.right / self.answered if self.answered else None

    @property
    def recall(self) -> float | None:
        return self.right / self.examples if self.examples else None

    @property
    def f1(self) -> float:
        return 2 * self.right / (self.examples + self.answered)


def class_scores(counts: Counts) -> list[ClassScore]:
    """Of each label that was true or was answered."""
    answered = Counter[str]()
    for row in counts.values():
        answered.update(row)
    rows = ((label, counts.get(label, {})) for label in sorted({*counts, *answered}))
    return [ClassScore(k, sum(row.values()), answered[k], row.get(k, 0)) for k, row in rows]


class ConfusedPair(NamedTuple):
    label: str
    answer: str
    times: int
    share: float
    """Of the label's examples."""
    reverse: int
    """How often the answer's class was taken for the label's."""


def confused_pairs(counts: Counts) -> list[ConfusedPair]:
    """The most frequent first."""
    totals = {label: sum(row.values()) for label, row in counts.items()}
    pairs = (
        ConfusedPair(label, answer, n, n / totals[label], counts.get(answer, {}).get(label, 0))
        for label, row in counts.items()
        for answer, n in row.items()
        if n and answer != label
    )
    return sorted(pairs, key=lambda pair: (-pair.times, -pair.share, pair))
