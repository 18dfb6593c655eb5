"""The trivial baseline: what can be scored on a test set without any model."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from t2tflow._config.outputs import Output, join_labels, labels_in
from t2tflow._data.examples import EvalExample
from t2tflow._evaluation.ranking import bm25_similarities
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


def trivial_baseline(examples: Sequence[EvalExample], gives: Output) -> Baseline:
    """Return the most frequent labels as every prediction, a copy of each input, or BM25's ranking.

    The labels are chosen on `examples`, so no constant prediction scores higher.
    """
    if gives == "vector":
        return Baseline("BM25", Scored.from_ranking(examples, bm25_similarities(examples)))
    if gives == "text":
        description = "copying the input"
        texts = [example.input if isinstance(example.input, str) else "" for example in examples]
    else:
        counts = Counter(label for e in examples for label in labels_in(e.reference, gives))
        ranked = sorted(counts, key=lambda label: (-counts[label], label))
        description, text = "always predicting the most frequent label", "".join(ranked[:1])
        if gives == "labels":
            size = _best_set_size([counts[label] for label in ranked], len(examples))
            description, text = f"{description}s", join_labels(ranked[:size])
        texts = [text] * len(examples)
    predictions = [BLANK_CANDIDATE._replace(text=text) for text in texts]
    return Baseline(description, Scored(examples, predictions, gives))


def _best_set_size(counts: Sequence[int], num_examples: int) -> int:
    """Return how many labels, of these falling counts, to always predict for the best micro F1."""
    right = [0, *itertools.accumulate(counts)]
    return max(range(len(right)), key=lambda n: right[n] / max(n * num_examples + right[-1], 1))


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
