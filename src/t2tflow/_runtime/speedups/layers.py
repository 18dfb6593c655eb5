"""Dropout that draws a byte for each value, where TensorFlow draws four.

Joins an embedding's shards once for a batch, where T2T joins them twice for every token.

Layer normalization with its gradient in closed form, which takes half as many passes.

A dense layer's product as two reshapes around one matrix product.

`tensordot` works out its shapes with some twenty operations, which have to be built, optimized
and run, for every layer.
"""

from typing import Any

import tensorflow
import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers, modalities

t2t_dropout = common_layers.dropout_with_broadcast_dims
# Below this rate, a byte is too coarse.
_LOWEST_RATE = 1 / 32


def dropout(x: Any, keep_prob: Any, broadcast_dims: Any = None, **options: Any) -> Any:
    is_usual = isinstance(x, tf.Tensor) and x.dtype == tf.float32 and isinstance(keep_prob, float)
    if not is_usual or broadcast_dims or options or not _LOWEST_RATE <= 1 - keep_prob <= 0.75:
        return t2t_dropout(x, keep_prob, broadcast_dims, **options)
    with tf.name_scope("dropout"):
        size = tf.size(x)
        words = tf.random_uniform([size // 4 + 1], -(2**31), 2**31 - 1, tf.int32)
        draws = tf.reshape(tf.bitcast(words, tf.uint8), [-1])[:size]
        # Rounded up or down at random, so that each value's chance is exactly `keep_prob`.
        limit = tf.cast(256 * (1 - keep_prob) + tf.random_uniform([]), tf.uint8)
        mask = tf.reshape(tf.cast(draws >= limit, tf.float32) * (1 / keep_prob), tf.shape(x))
        mask.set_shape(x.shape)
        return x * mask


def install_dropout() -> None:
    common_layers.dropout_with_broadcast_dims = dropout


t2t_weights = modalities.get_weights


def get_weights(*args: Any, **kwargs: Any) -> Any:
    # This also leaves the decoding loop, if there is one.
    with tf.control_dependencies(None):
        return t2t_weights(*args, **kwargs)


def install_embeddings() -> None:
    modalities.get_weights = get_weights


t2t_layer_norm = common_layers.layer_norm_compute


def layer_norm(x: Any, epsilon: Any, scale: Any, bias: Any, layer_collection: Any = None) -> Any:
    x, scale, bias = map(tf.convert_to_tensor, (x, scale, bias))
    is_usual = {x.dtype.base_dtype, scale.dtype.base_dtype, bias.dtype.base_dtype} == {tf.float32}
    depth = x.shape.as_list()[-1:] if x.shape.rank else [None]
    if not is_usual or None in depth or not scale.shape == bias.shape == depth:
        return t2t_layer_norm(x, epsilon, scale, bias, layer_collection)

    @tf.custom_gradient
    def normalize(rows: Any, scale: Any, bias: Any) -> Any:
        centred = rows - tf.reduce_mean(rows, 1, keepdims=True)
        factor = tf.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + epsilon)
        normal = centred * factor

        def gradients(upstream: Any) -> tuple[Any, Any, Any]:
            scaled = upstream * scale
            drift = tf.reduce_mean(scaled, 1, keepdims=True)
            stretch = tf.reduce_mean(scaled * normal, 1, keepdims=True)
            return (
                (scaled - drift - normal * stretch) * factor,
                tf.reduce_sum(upstream * normal, 0),
                tf.reduce_sum(upstream, 0),
            )

        return normal * scale + bias, gradients

    result = tf.reshape(normalize(tf.reshape(x, [-1, *depth]), scale, bias), tf.shape(x))
    result.set_shape(x.shape)
    return result


def install_normalization() -> None:
    common_layers.layer_norm_compute = layer_norm


tf_tensordot = tensorflow.tensordot


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Any:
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


def install_projection() -> None:
    # Keras looks it up in this module. T2T's own calls go to `compat.v1`, and stay as they are.
    tensorflow.compat.v2.tensordot = tensordot
