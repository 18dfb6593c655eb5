"""Dynamic loss scaling, which keeps small gradients from vanishing in 16-bit floats.

TensorFlow's own adds variables to the checkpoint, which then fits only runs that use it.

Has TensorFlow rewrite the training graph for `--mixed-precision` and `--xla`.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import optimize, trainer_lib

from t2tflow._config.recipe import Speed

t2t_gradients = optimize.ConditionalOptimizer.compute_gradients
_FIRST_SCALE, _HIGHEST_SCALE = 2.0**15, 2.0**24
_STEPS_TO_DOUBLE = 2000


def compute_gradients(optimizer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    """T2T's gradients. If any overflows, all are zero for this step and the scale is halved."""
    with tf.init_scope():
        variable = tf.Variable(
            _FIRST_SCALE,
            trainable=False,
            collections=[tf.GraphKeys.LOCAL_VARIABLES],
            name="loss_scale",
            use_resource=True,
        )
    scale = variable.read_value()
    pairs = t2t_gradients(optimizer, loss * tf.cast(scale, loss.dtype), *args, **kwargs)
    found = [_values(gradient) for gradient, _ in pairs if gradient is not None]
    fits = tf.reduce_all([tf.reduce_all(tf.is_finite(values)) for values in found])
    grown = tf.minimum(scale * 2 ** (1 / _STEPS_TO_DOUBLE), _HIGHEST_SCALE)
    with tf.control_dependencies(
        [variable.assign(tf.where(fits, grown, tf.maximum(scale / 2, 1)))]
    ):
        factor = tf.cast(fits, tf.float32) / scale

    def unscaled(gradient: Any) -> Any:
        values = tf.math.multiply_no_nan(_values(gradient), tf.cast(factor, gradient.dtype))
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
        return values

    return [(None if gradient is None else unscaled(gradient), v) for gradient, v in pairs]


def _values(gradient: Any) -> Any:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def install_precision() -> None:
    optimize.ConditionalOptimizer.compute_gradients = compute_gradients


def configure(config: Any, speed: Speed) -> Any:
    options = config.graph_options
    if speed.mixed_precision:
        options.rewrite_options.auto_mixed_precision = options.rewrite_options.ON
    if speed.xla:
        options.optimizer_options.global_jit_level = tf.OptimizerOptions.ON_1
        options.optimizer_options.cpu_global_jit = True
    return config


def install_sessions(speed: Speed) -> None:
    t2t_config = trainer_lib.create_session_config
    trainer_lib.create_session_config = lambda *args, **kwargs: configure(
        t2t_config(*args, **kwargs), speed
    )
