"""Supports softmax on tensors of more than five dimensions.

oneDNN rejects such tensors, and T2T's local 2D attention needs them.
"""

from typing import Any

import tensorflow.compat.v1 as tf

_tf_softmax = tf.nn.softmax
_MAX_DIMENSIONS = 5


def _softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Any:
    """Compute a softmax, reshaping to a matrix if the rank is too high and the axis is the last."""
    logits = tf.convert_to_tensor(logits)
    if (logits.shape.rank or 0) <= _MAX_DIMENSIONS or not {axis, dim} <= {None, -1}:
        return _tf_softmax(logits, axis, name, dim)
    rows = _tf_softmax(tf.reshape(logits, [-1, tf.shape(logits)[-1]]))
    return tf.ensure_shape(tf.reshape(rows, tf.shape(logits), name), logits.shape)


def install() -> None:
    """Replace `tf.nn.softmax` in TensorFlow's 1.x API."""
    tf.nn.softmax = _softmax
