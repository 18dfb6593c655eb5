"""R-Drop (Liang et al., 2021), a regularizer for a corpus that a model would soon memorize.

Each example passes through the model twice, with different dropout, and the loss gains the
symmetric KL divergence between the two predictions. A step therefore takes twice as long.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers
from tensor2tensor.utils import t2t_model


@contextmanager
def rdrop(weight: float) -> Iterator[None]:
    """Give R-Drop's loss to a model that is built in this context, unless `weight` is 0."""
    if not weight:
        yield
        return
    t2t_model_fn = t2t_model.T2TModel.model_fn
    cross_entropy = common_layers.padded_cross_entropy

    # T2T calls this once for each GPU, so the two copies of an example stay on the same one.
    def model_fn(model: Any, features: dict[str, Any]) -> Any:
        # A feature of lower rank, such as `target_space_id`, holds one value for the whole batch.
        doubled = {
            name: tf.concat([value, value], 0) if value.shape.rank > 1 else value
            for name, value in features.items()
        }
        return t2t_model_fn(model, doubled)

    def loss(logits: Any, labels: Any, *arguments: Any, weights_fn: Any, **options: Any) -> Any:
        total, count = cross_entropy(logits, labels, *arguments, weights_fn=weights_fn, **options)
        return total + weight * summed_divergence(logits, weights_fn(labels)), count

    with (
        patch.object(t2t_model.T2TModel, "model_fn", model_fn),
        patch.object(common_layers, "padded_cross_entropy", loss),
    ):
        yield


def summed_divergence(logits: Any, token_weights: Any) -> Any:
    """Return the weighted sum of each token's KL divergence from its copy in the other half."""
    log_probabilities = tf.nn.log_softmax(tf.reshape(logits, [-1, logits.shape[-1]]))
    first, second = tf.split(log_probabilities, 2)
    both_directions = tf.reduce_sum((tf.exp(first) - tf.exp(second)) * (first - second), 1)
    return tf.reduce_sum(both_directions * tf.split(tf.reshape(token_weights, [-1]), 2)[0])
