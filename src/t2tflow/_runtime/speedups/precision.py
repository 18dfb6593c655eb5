"""Implements `--mixed-precision` and `--xla`, for which TensorFlow rewrites the training graph.

Mixed precision comes with dynamic loss scaling, which keeps small gradients from vanishing in
16-bit floats. TensorFlow's own loss scaling adds variables to the checkpoint, which would then fit
only runs that use it.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import optimize, trainer_lib

from t2tflow._config.recipe import Speed

t2t_compute_gradients = optimize.ConditionalOptimizer.compute_gradients
_INITIAL_SCALE = 2.0**15
_MAX_SCALE = 2.0**24
# The scale grows a little with each step, and doubles after this many steps without overflow.
_STEPS_TO_DOUBLE = 2000


def compute_gradients(optimizer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    """Return T2T's gradients, computed with a scaled loss and then unscaled.

    If any gradient overflows, all are zero for this step and the loss scale is halved.
    """
    with tf.init_scope():
        variable = tf.Variable(
            _INITIAL_SCALE,
            trainable=False,
            collections=[tf.GraphKeys.LOCAL_VARIABLES],
            name="loss_scale",
            use_resource=True,
        )

    scale = variable.read_value()
    pairs = t2t_compute_gradients(optimizer, loss * tf.cast(scale, loss.dtype), *args, **kwargs)
    gradient_values = [_gradient_values(gradient) for gradient, _ in pairs if gradient is not None]
    all_finite = tf.reduce_all([tf.reduce_all(tf.is_finite(values)) for values in gradient_values])
    grown = tf.minimum(scale * 2 ** (1 / _STEPS_TO_DOUBLE), _MAX_SCALE)
    update_scale = variable.assign(tf.where(all_finite, grown, tf.maximum(scale / 2, 1)))
    with tf.control_dependencies([update_scale]):
        factor = tf.cast(all_finite, tf.float32) / scale

    def unscaled(gradient: Any) -> Any:
        values = tf.math.multiply_no_nan(
            _gradient_values(gradient), tf.cast(factor, gradient.dtype)
        )
        if isinstance(gradient, tf.IndexedSlices):
            return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
        return values

    return [(None if gradient is None else unscaled(gradient), v) for gradient, v in pairs]


def _gradient_values(gradient: Any) -> Any:
    """Return the values of a sparse gradient, or a dense gradient itself."""
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def install_loss_scaling() -> None:
    """Make T2T's optimizer compute its gradients with dynamic loss scaling."""
    optimize.ConditionalOptimizer.compute_gradients = compute_gradients


def configure_session(config: Any, speed: Speed) -> Any:
    """Turn on mixed precision and XLA in a session config as `speed` asks, and return it."""
    options = config.graph_options
    if speed.mixed_precision:
        options.rewrite_options.auto_mixed_precision = options.rewrite_options.ON
    if speed.xla:
        options.optimizer_options.global_jit_level = tf.OptimizerOptions.ON_1
        options.optimizer_options.cpu_global_jit = True
    return config


def install_session_config(speed: Speed) -> None:
    """Apply `configure_session` to every session config that T2T creates."""
    t2t_create_config = trainer_lib.create_session_config
    trainer_lib.create_session_config = lambda *args, **kwargs: configure_session(
        t2t_create_config(*args, **kwargs), speed
    )
