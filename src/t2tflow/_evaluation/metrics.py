"""Metrics for texts, labels and rankings. The text metrics equal the `sacrebleu` command's."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Literal

import numpy as np
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

from t2tflow._config.outputs import Output, split_labels
from t2tflow._config.text import HAN, UNSEGMENTED_SCRIPTS
from t2tflow._evaluation.bootstrap import Measure
from t2tflow._evaluation.references import reference_sets

Tokenizer = Literal["13a", "zh", "char"]

# Where each character is a syllable, a tenth of the letters carries a quarter of the content.
_SIGNIFICANT_SHARE = 0.1
_MAX_NGRAM_ORDER = 4


def tokenizer_for(references: Sequence[str]) -> Tokenizer:
    """Return the name of the BLEU tokenizer that suits the references' script.

    Only the references decide, so that all models are scored alike on one test set. Japanese gets
    `char`, because with MeCab a score would depend on which dictionary is installed.
    """
    letters = "".join(filter(str.isalpha, "".join(references)))
    unspaced, han = (
        len(re.findall(f"[{script}]", letters)) for script in (UNSEGMENTED_SCRIPTS, HAN)
    )
    is_unspaced = unspaced > _SIGNIFICANT_SHARE * len(letters)
    if is_unspaced and unspaced - han > _SIGNIFICANT_SHARE * unspaced:
        return "char"
    tokenizer_class = TokenizerZh if is_unspaced else Tokenizer13a
    tokenize = tokenizer_class()
    long_enough = sum(len(tokenize(text).split()) >= _MAX_NGRAM_ORDER for text in references)
    # Without any 4-grams BLEU is 0, even if every prediction is right.
    if long_enough < _SIGNIFICANT_SHARE * len(references):
        return "char"
    return "zh" if is_unspaced else "13a"


def bleu(
    predictions: Sequence[str], references: Sequence[str], inputs: Sequence[Hashable] = ()
) -> Measure:
    """Return BLEU, with the tokenizer that suits the references' script."""
    metric = BLEU(tokenize=tokenizer_for(references), force=True)
    return _sacrebleu_measure(metric, predictions, references, inputs)


def chrf(
    predictions: Sequence[str], references: Sequence[str], inputs: Sequence[Hashable] = ()
) -> Measure:
    """Return chrF, which compares characters and ignores spaces, and so suits any script."""
    return _sacrebleu_measure(CHRF(), predictions, references, inputs)


def _sacrebleu_measure(
    metric: Metric,
    predictions: Sequence[str],
    references: Sequence[str],
    inputs: Sequence[Hashable],
) -> Measure:
    """Return a sacreBLEU metric as a `Measure`, computed from per-sentence statistics.

    Rows that have the same item in `inputs` are one sentence with several references.
    """
    sets = reference_sets(inputs or range(len(references)), references)
    rows = [row for row, texts in enumerate(sets) if texts]
    # sacreBLEU's public test holds all resamples in memory: 7 GB for 100,000 sentences.
    counts = np.array(
        [
            metric._extract_corpus_statistics([predictions[row]], [[text] for text in sets[row]])[0]
            for row in rows
        ],
        float,
    )
    sizes = {len(sets[row]) for row in rows}
    # The signature says "nrefs:var" for -1.
    metric.num_refs = sizes.pop() if len(sizes) == 1 else -1
    scored_rows = np.array(rows, int)

    def compute(weights: np.ndarray) -> float:
        totals = (weights[scored_rows] @ counts).tolist()
        return float(metric._compute_score_from_stats(totals).score)

    return Measure(compute, len(references), str(metric.get_signature()))


def accuracy(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return the share of the predictions that equal their references."""
    is_right = np.array(list(map(str.__eq__, predictions, references)))
    return Measure(
        lambda weights: float(weights @ is_right / weights.sum()), len(references), is_share=True
    )


def macro_f1(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return the mean F1 of the labels that occur among the predictions or the references."""
    ids = {label: n for n, label in enumerate(dict.fromkeys([*references, *predictions]))}
    predicted = np.array([ids[label] for label in predictions])
    true = np.array([ids[label] for label in references])

    def mean_f1(weights: np.ndarray) -> float:
        right = np.bincount(true, weights * (predicted == true), len(ids))
        both = np.bincount(true, weights, len(ids)) + np.bincount(predicted, weights, len(ids))
        return float(np.mean(2 * right[both > 0] / both[both > 0]))

    return Measure(mean_f1, len(references))


def _label_counter(
    predictions: Sequence[str], references: Sequence[str]
) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Return a function that counts, for each label in some sets, the two sides of its F1.

    Given the examples' weights, it returns twice the label's right predictions, and the sum of its
    predictions and its true occurrences.
    """
    ids: dict[str, int] = {}
    occurrences = []
    for row, texts in enumerate(zip(predictions, references, strict=True)):
        predicted, true = (set(split_labels(text)) for text in texts)
        for label in sorted([*predicted, *true]):
            is_right = label in predicted and label in true
            occurrences.append((row, ids.setdefault(label, len(ids)), is_right))
    rows, labels, are_right = np.array(occurrences, int).reshape(-1, 3).T

    def count(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.bincount(labels, weights[rows] * are_right), np.bincount(labels, weights[rows])

    return count


def micro_f1(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return the F1 of all labels in some sets together. It is 1 if all sets are empty."""
    count = _label_counter(predictions, references)

    def f1(weights: np.ndarray) -> float:
        right, both = count(weights)
        return float(right.sum() / both.sum()) if both.any() else 1.0

    return Measure(f1, len(references))


def macro_f1_of_sets(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return the mean F1 of the labels that occur in some predicted or true sets."""
    count = _label_counter(predictions, references)

    def mean_f1(weights: np.ndarray) -> float:
        right, both = count(weights)
        return float(np.mean(right[both > 0] / both[both > 0])) if both.any() else 1.0

    return Measure(mean_f1, len(references))


def mrr(ranks: Sequence[float]) -> Measure:
    """Return the mean reciprocal rank, given the rank of each pair's document from 1."""
    reciprocals = 1 / np.array(ranks, float)
    return Measure(lambda weights: float(weights @ reciprocals / weights.sum()), len(ranks))


def recall_at_10(ranks: Sequence[float]) -> Measure:
    """Return the share of the pairs whose document is among the first ten for its query."""
    is_found = np.array(ranks) <= 10
    return Measure(
        lambda weights: float(weights @ is_found / weights.sum()), len(ranks), is_share=True
    )


# For each kind of prediction, the function of each metric. It takes the predictions and the
# references, and for text also the inputs' identities. For vectors it takes only the ranks.
METRICS: dict[Output, dict[str, Callable[..., Measure]]] = {
    "text": {"bleu": bleu, "chrf": chrf},
    "label": {"accuracy": accuracy, "macro_f1": macro_f1},
    "labels": {"micro_f1": micro_f1, "macro_f1": macro_f1_of_sets, "accuracy": accuracy},
    "vector": {"mrr": mrr, "recall_at_10": recall_at_10},
}
