"""Faster versions of T2T's dropout, embedding weights, layer normalization and dense layers."""

from typing import Any

import tensorflow
import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers, modalities

t2t_dropout = common_layers.dropout_with_broadcast_dims
t2t_get_weights = modalities.get_weights
t2t_layer_norm = common_layers.layer_norm_compute
tf_tensordot = tensorflow.tensordot

# Below this rate, one random byte for each value is too coarse.
_MIN_DROPOUT_RATE = 1 / 32
_MAX_DROPOUT_RATE = 0.75


def dropout(x: Any, keep_prob: Any, broadcast_dims: Any = None, **options: Any) -> Any:
    """Apply dropout with one random byte for each value, where TensorFlow draws four.

    T2T's dropout handles other dtypes, extreme or non-constant rates, and any further options.
    """
    is_supported = (
        isinstance(x, tf.Tensor) and x.dtype == tf.float32 and isinstance(keep_prob, float)
    )
    is_supported = is_supported and not broadcast_dims and not options
    if not is_supported or not _MIN_DROPOUT_RATE <= 1 - keep_prob <= _MAX_DROPOUT_RATE:
        return t2t_dropout(x, keep_prob, broadcast_dims, **options)

    with tf.name_scope("dropout"):
        size = tf.size(x)
        words = tf.random_uniform([size // 4 + 1], -(2**31), 2**31 - 1, tf.int32)
        random_bytes = tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size]
        # Rounded up or down at random, so that each value's chance is exactly `keep_prob`.
        threshold = tf.cast(256 * (1 - keep_prob) + tf.random_uniform([]), tf.uint8)
        mask = tf.reshape(
            tf.cast(random_bytes >= threshold, tf.float32) * (1 / keep_prob), tf.shape(x)
        )
        mask.set_shape(x.shape)
        return x * mask


def install_dropout() -> None:
    """Replace T2T's dropout."""
    common_layers.dropout_with_broadcast_dims = dropout


def get_weights(*args: Any, **kwargs: Any) -> Any:
    """Return an embedding matrix whose shards are joined once for each batch.

    While decoding, T2T joins them twice for every token.
    """
    # Clearing the control dependencies also moves the ops out of any decoding loop.
    with tf.control_dependencies(None):
        return t2t_get_weights(*args, **kwargs)


def install_embedding_weights() -> None:
    """Replace the function with which T2T builds an embedding matrix."""
    modalities.get_weights = get_weights


def layer_norm(x: Any, epsilon: Any, scale: Any, bias: Any, layer_collection: Any = None) -> Any:
    """Apply layer normalization with a closed-form gradient, which takes half as many passes.

    T2T's version handles anything but float32 tensors with a known last dimension.
    """
    x, scale, bias = map(tf.convert_to_tensor, (x, scale, bias))
    is_supported = {x.dtype.base_dtype, scale.dtype.base_dtype, bias.dtype.base_dtype} == {
        tf.float32
    }
    depth = x.shape.as_list()[-1] if x.shape.rank else None
    if not is_supported or depth is None or not scale.shape == bias.shape == [depth]:
        return t2t_layer_norm(x, epsilon, scale, bias, layer_collection)

    @tf.custom_gradient
    def normalize(rows: Any, scale: Any, bias: Any) -> Any:
        centred = rows - tf.reduce_mean(rows, 1, keepdims=True)
        inverse_std = tf.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + epsilon)
        normalized = centred * inverse_std

        def gradients(upstream: Any) -> tuple[Any, Any, Any]:
            scaled = upstream * scale
            mean_gradient = tf.reduce_mean(scaled, 1, keepdims=True)
            mean_projection = tf.reduce_mean(scaled * normalized, 1, keepdims=True)
            return (
                (scaled - mean_gradient - normalized * mean_projection) * inverse_std,
                tf.reduce_sum(upstream * normalized, 0),
                tf.reduce_sum(upstream, 0),
            )

        return normalized * scale + bias, gradients

    result = tf.reshape(normalize(tf.reshape(x, [-1, depth]), scale, bias), tf.shape(x))
    result.set_shape(x.shape)
    return result


def install_layer_norm() -> None:
    """Replace T2T's layer normalization."""
    common_layers.layer_norm_compute = layer_norm


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
    """Compute a dense layer's product as one matrix product between two reshapes.

    TensorFlow's `tensordot`, which handles all other cases, works out its shapes with some twenty
    ops. Those have to be built, optimized and run for every layer.
    """
    rank = a.shape.rank if isinstance(a, tf.Tensor) else None
    is_dense = rank and isinstance(axes, list) and axes == [[rank - 1], [0]] and tf.is_tensor(b)
    if not is_dense or b.shape.rank != 2 or not b.shape.is_fully_defined():
        return tf_tensordot(a, b, axes, name)

    depth, units = b.shape.as_list()
    with tf.name_scope(name or "Tensordot"):
        product = tf.matmul(tf.reshape(a, [-1, depth]), b)
        result = tf.reshape(product, tf.concat([tf.shape(a)[:-1], [units]], 0))

    result.set_shape(a.shape[:-1].concatenate([units]))
    return result


def install_tensordot() -> None:
    """Replace the `tensordot` that Keras dense layers call."""
    # Keras looks it up in this module. T2T's own calls go to `compat.v1`, and stay as they are.
    tensorflow.compat.v2.tensordot = tensordot
