"""The T2T problems of the task `multi-label`. Any classifier's logits serve it, one for each label.

A shard holds the ids of an example's labels, or -1 if it has none that the model knows. A batch is
padded with 0, so the ids that a model sees are higher by one.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import metrics, registry

from t2tflow._config.outputs import split_labels
from t2tflow._runtime.features import REFERENCE_FEATURE
from t2tflow._runtime.problems.classify import TextClassification
from t2tflow._runtime.problems.fine_tuning import PretrainedProblem
from t2tflow._runtime.problems.labels import UNKNOWN_LABEL_ID


class _LabelSets(TextClassification):
    """The base of the problems that give a text any number of labels."""

    has_label_sets = True

    def target_features(self, reference: str, label_ids: Mapping[str, int]) -> dict[str, Any]:
        """Return the features for a set of labels: the ids of the known ones, and its text."""
        ids = [label_ids[label] for label in split_labels(reference) if label in label_ids]
        return {"targets": ids or [UNKNOWN_LABEL_ID], REFERENCE_FEATURE: [reference.encode()]}

    def example_reading_spec(self) -> tuple[dict[str, Any], None]:
        """Return the features to parse, both of which vary in length."""
        return dict.fromkeys(("inputs", "targets"), tf.VarLenFeature(tf.int64)), None

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Raise the label ids by one, and preprocess the example as any classifier's."""
        example["targets"] += 1
        return super().preprocess_example(example, mode, hparams)

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        """Fill in the problem's hparams as T2T does, and install the loss unless one is set."""
        model_hparams.loss.setdefault("targets", _binary_cross_entropy)
        super().hparams(defaults, model_hparams)

    def eval_metric_fns(self, _model_hparams: Any) -> dict[str, Any]:
        """Return the functions that score a text's whole set of labels, by the metric's name."""
        names = metrics.Metrics
        return {names.ACC: _is_exact, names.NEG_LOG_PERPLEXITY: _log_probability}


@registry.register_problem("t2tflow_multi_label")
class MultiLabel(_LabelSets):
    """Multi-label classification with a vocabulary that is built from the lowercased texts."""

    normalization = "lower"


@registry.register_problem("t2tflow_multi_label_pretrained")
class MultiLabelPretrained(PretrainedProblem, _LabelSets):
    """Multi-label classification with a pretrained encoder's tokenizer."""


def _as_matrices(logits: Any, labels: Any) -> tuple[Any, Any]:
    """Return the logits, and 1 for each label that applies, both in the shape [batch, labels]."""
    num_labels = tf.shape(logits)[-1]
    applies = tf.reduce_max(tf.one_hot(tf.layers.flatten(labels) - 1, num_labels), 1)
    return tf.reshape(logits, [-1, num_labels]), applies


def _log_probability(logits: Any, labels: Any, weights_fn: Any = None) -> tuple[Any, Any]:
    """Return the log-probability and the weight of each text's set of labels."""
    logits, applies = _as_matrices(logits, labels)
    losses = tf.nn.sigmoid_cross_entropy_with_logits(labels=applies, logits=logits)
    return -tf.reduce_sum(losses, 1), tf.ones(tf.shape(logits)[:1])


def _is_exact(logits: Any, labels: Any, weights_fn: Any = None) -> tuple[Any, Any]:
    """Return 1 for each text that gets exactly its labels, and each text's weight."""
    logits, applies = _as_matrices(logits, labels)
    is_exact = tf.reduce_all(tf.equal(logits > 0, applies > 0), 1)
    return tf.to_float(is_exact), tf.ones(tf.shape(logits)[:1])


# Stored hparams refer to this function by its name.
def _binary_cross_entropy(
    logits: Any, labels: Any, _hparams: Any, _size: int, weights_fn: Any
) -> tuple[Any, Any]:
    """Return the cross-entropy, summed over texts and labels, and the number of texts."""
    log_probabilities, weights = _log_probability(logits, labels)
    return -tf.reduce_sum(log_probabilities), tf.reduce_sum(weights)
