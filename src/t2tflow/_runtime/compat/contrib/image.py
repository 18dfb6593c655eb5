"""Reimplements the one function of `tf.contrib.image` that T2T uses."""

from typing import Any

import tensorflow.compat.v1 as tf


def translate(image: Any, translations: Any, interpolation: str = "NEAREST") -> Any:
    """Shift one image by `translations`, in pixels (right, down), and fill the gap with zeros."""
    right, down = tf.unstack(tf.cast(translations, tf.float32), 2)
    moved = tf.raw_ops.ImageProjectiveTransformV2(
        images=tf.convert_to_tensor(image)[None],
        transforms=[[1.0, 0.0, -right, 0.0, 1.0, -down, 0.0, 0.0]],
        output_shape=tf.shape(image)[:2],
        interpolation=interpolation,
    )
    return tf.ensure_shape(moved[0], tf.convert_to_tensor(image).shape)
