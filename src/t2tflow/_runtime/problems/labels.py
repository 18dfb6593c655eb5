"""A classifier's labels, which lie beside its shards as a vocabulary does.

An evaluation example may have a label that is not among them. No answer to it is right.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import modalities
from tensor2tensor.utils import metrics

from t2tflow._config.no_code_tasks.classifier import LABELS_FILE
from t2tflow._records.record import Record
from t2tflow._runtime.features import UNKNOWN_LABEL_FEATURE

_NO_NUMBER = -1
# Its probability is 0, but an infinite loss could rank no checkpoints.
_LOSS_OF_UNKNOWN = -math.log(1e-9)


class _Labels(Record):
    """Keep its shape: the file's bytes are part of a trained run's fingerprint of its data."""

    labels: list[str]


def write_labels(data_dir: str, labels: list[str]) -> None:
    _Labels(labels=labels).write(Path(data_dir, LABELS_FILE))


def read_labels(data_dir: str) -> list[str]:
    if (record := _Labels.read(path := Path(data_dir, LABELS_FILE))) is None:
        raise FileNotFoundError(path)
    return record.labels


def label_features(feature: str, label: str, numbers: Mapping[str, int]) -> dict[str, list[Any]]:
    if label in numbers:
        return {feature: [numbers[label]]}
    return {feature: [_NO_NUMBER], UNKNOWN_LABEL_FEATURE: [label.encode()]}


def _with_known(labels: Any, weights_fn: Any) -> tuple[Any, Any, Any]:
    """Labels that T2T can take, and the weights of the known ones and of the others."""
    is_unknown = tf.cast(tf.equal(labels, _NO_NUMBER), tf.float32)
    known = tf.maximum(labels, 0)
    return known, weights_fn(known) * (1 - is_unknown), is_unknown


def _loss(logits: Any, labels: Any, hparams: Any, size: int, weights_fn: Any) -> tuple[Any, Any]:
    known, weights, unknown = _with_known(labels, weights_fn)
    total, count = modalities.generic_loss(logits, known, hparams, size, lambda _: weights)
    return total + _LOSS_OF_UNKNOWN * tf.reduce_sum(unknown), count + tf.reduce_sum(unknown)


def _log_probability(logits: Any, labels: Any, weights_fn: Any) -> tuple[Any, Any]:
    known, weights, unknown = _with_known(labels, weights_fn)
    scores, _ = metrics.padded_neg_log_perplexity(logits, known, lambda _: weights)
    return scores - _LOSS_OF_UNKNOWN * unknown, weights + unknown


class LabelScores:
    """For a problem. T2T's own scores would take an unknown label for a perfect answer."""

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        super().hparams(defaults, model_hparams)  # type: ignore[misc]
        model_hparams.loss.setdefault("targets", _loss)

    def eval_metrics(self) -> list[str]:
        return list(self.eval_metric_fns(None))

    def eval_metric_fns(self, _model_hparams: Any) -> dict[str, Any]:
        names = metrics.Metrics
        return {names.ACC: metrics.padded_accuracy, names.NEG_LOG_PERPLEXITY: _log_probability}
