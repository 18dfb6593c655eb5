"""Stores a classifier's labels beside its shards, like a vocabulary, and handles unknown labels.

An evaluation example may have a label that the training data lacks. Every prediction for such an
example counts as wrong.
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
from t2tflow._runtime.features import REFERENCE_FEATURE

UNKNOWN_LABEL_ID = -1
# An unknown label has probability 0, but an infinite loss could not rank checkpoints.
_UNKNOWN_LABEL_LOSS = -math.log(1e-9)


class _Labels(Record):
    """The file that lists a dataset's labels, in the order of their class ids.

    Do not change its fields: the file's bytes are part of a trained run's dataset fingerprint.
    """

    labels: list[str]


def write_labels(data_dir: str, labels: list[str]) -> None:
    """Write the labels file into `data_dir`."""
    _Labels(labels=labels).write(Path(data_dir, LABELS_FILE))


def read_labels(data_dir: str) -> list[str]:
    """Return the labels that are stored in `data_dir`, or raise `FileNotFoundError`."""
    path = Path(data_dir, LABELS_FILE)
    record = _Labels.read(path)
    if record is None:
        raise FileNotFoundError(path)
    return record.labels


def label_features(feature: str, label: str, label_ids: Mapping[str, int]) -> dict[str, list[Any]]:
    """Return the `tf.Example` features for a label: its id, and its text if it is unknown."""
    if label in label_ids:
        return {feature: [label_ids[label]]}
    return {feature: [UNKNOWN_LABEL_ID], REFERENCE_FEATURE: [label.encode()]}


def labels_of_batch(problem: Any, targets: Any) -> tuple[Any, Any]:
    """Return the row and the class id of each label in a batch of training targets."""
    ids = tf.layers.flatten(targets)
    if getattr(problem, "has_label_sets", False):
        ids -= 1
    positions = tf.where(ids >= 0)
    return positions[:, 0], tf.gather_nd(ids, positions)


class UnknownLabelScoring:
    """A mixin for classification problems, whose loss and metrics count unknown labels as wrong.

    T2T's own loss and metrics would score an unknown label as a perfect prediction.
    """

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        """Fill in the problem's hparams as T2T does, and install the loss unless one is set."""
        super().hparams(defaults, model_hparams)  # type: ignore[misc]
        model_hparams.loss.setdefault("targets", _loss)

    def eval_metrics(self) -> list[str]:
        """Return the names of the evaluation metrics."""
        return list(self.eval_metric_fns(None))

    def eval_metric_fns(self, _model_hparams: Any) -> dict[str, Any]:
        """Return the function that computes each evaluation metric, by the metric's name."""
        names = metrics.Metrics
        return {names.ACC: metrics.padded_accuracy, names.NEG_LOG_PERPLEXITY: _log_probability}


# Stored hparams refer to this function by its name.
def _loss(logits: Any, labels: Any, hparams: Any, size: int, weights_fn: Any) -> tuple[Any, Any]:
    """Return the summed cross-entropy and its total weight. An unknown label has a fixed loss."""
    valid_labels, weights, is_unknown = _mask_unknown_labels(labels, weights_fn)
    total, count = modalities.generic_loss(logits, valid_labels, hparams, size, lambda _: weights)
    return (
        total + _UNKNOWN_LABEL_LOSS * tf.reduce_sum(is_unknown),
        count + tf.reduce_sum(is_unknown),
    )


def _log_probability(logits: Any, labels: Any, weights_fn: Any) -> tuple[Any, Any]:
    """Return each label's log-probability and weight. An unknown label has a fixed low value."""
    valid_labels, weights, is_unknown = _mask_unknown_labels(labels, weights_fn)
    scores, _ = metrics.padded_neg_log_perplexity(logits, valid_labels, lambda _: weights)
    return scores - _UNKNOWN_LABEL_LOSS * is_unknown, weights + is_unknown


def _mask_unknown_labels(labels: Any, weights_fn: Any) -> tuple[Any, Any, Any]:
    """Replace unknown labels with class 0, so that T2T accepts them.

    Returns the new labels, their weights (0 for unknown labels), and a mask of the unknown ones.
    """
    is_unknown = tf.cast(tf.equal(labels, UNKNOWN_LABEL_ID), tf.float32)
    valid_labels = tf.maximum(labels, 0)
    return valid_labels, weights_fn(valid_labels) * (1 - is_unknown), is_unknown
