"""The metrics of predicted texts and labels. Those of texts equal the `sacrebleu` command's."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from sacrebleu.metrics.base import Metric
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

from t2tflow._config.text import HAN, UNSPACED
from t2tflow._evaluation.bootstrap import Measure

Tokenizer = Literal["13a", "zh", "char"]

# A tenth of the letters is a quarter of what is said, where each of them is a syllable.
_TELLING_SHARE = 0.1
_LONGEST_NGRAM = 4


def tokenizer_for(references: Sequence[str]) -> Tokenizer:
    """By the references alone, so that all models on one test are scored alike.

    Japanese gets `char`: with MeCab, a score would depend on a dictionary being installed.
    """
    letters = "".join(filter(str.isalpha, "".join(references)))
    unspaced, han = (len(re.findall(f"[{script}]", letters)) for script in (UNSPACED, HAN))
    is_unspaced = unspaced > _TELLING_SHARE * len(letters)
    if is_unspaced and unspaced - han > _TELLING_SHARE * unspaced:
        return "char"
    split = (TokenizerZh if is_unspaced else Tokenizer13a)()
    long_enough = sum(len(split(text).split()) >= _LONGEST_NGRAM for text in references)
    # Without runs of four words BLEU is 0, even if every answer is right.
    if long_enough < _TELLING_SHARE * len(references):
        return "char"
    return "zh" if is_unspaced else "13a"


def bleu(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return BLEU, with the tokenizer that suits the references' script."""
    return _sacrebleu(BLEU(tokenize=tokenizer_for(references), force=True), predictions, references)


def chrf(predictions: Sequence[str], references: Sequence[str]) -> Measure:
    """Return chrF, which compares characters and ignores spaces, and so suits any script."""
    return _sacrebleu(CHRF(), predictions, references)


def _sacrebleu(metric: Metric, predictions: Sequence[str], references: Sequence[str]) -> Measure:
    # sacreBLEU's public test holds all resamples in memory: 7 GB for 100,000 sentences.
    counts = np.array(metric._extract_corpus_statistics(predictions, [references]), float)
    return Measure(
        lambda weights: float(metric._compute_score_from_stats((weights @ counts).tolist()).score),
        len(references),
        str(metric.get_signature()),
    )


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


class MetricEntry(NamedTuple):
    """A metric that t2tflow computes from a model's predictions."""

    measure: Callable[[Sequence[str], Sequence[str]], Measure]
    is_for_labels: bool
    points: float = 1
    """The factor that turns a value into points out of 100, in which the gate counts."""


METRICS = {
    "bleu": MetricEntry(bleu, is_for_labels=False),
    "chrf": MetricEntry(chrf, is_for_labels=False),
    "accuracy": MetricEntry(accuracy, is_for_labels=True, points=100),
    "macro_f1": MetricEntry(macro_f1, is_for_labels=True, points=100),
}
