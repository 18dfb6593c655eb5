"""Reimplements the two optimizers of `tf.contrib.opt` that T2T calls `adam` and `adam_w`."""

from typing import Any

import tensorflow.compat.v1 as tf


class LazyAdamOptimizer(tf.train.AdamOptimizer):
    """Adam that, for a sparse gradient, leaves the rows outside the gradient as they are.

    Its slots keep Adam's names, so old checkpoints load.
    """

    def _apply_sparse(self, grad: Any, var: Any) -> Any:
        return self._update_rows(var, grad.indices, grad.values)

    def _resource_apply_sparse(self, grad: Any, var: Any, indices: Any) -> Any:
        return self._update_rows(var, indices, grad)

    def _update_rows(self, variable: Any, rows: Any, gradient: Any) -> Any:
        """Apply Adam's update to the given rows of the variable and of its two moments."""
        rate, beta1, beta2, epsilon, beta1_power, beta2_power = (
            tf.cast(value, variable.dtype.base_dtype)
            for value in (
                self._lr_t,
                self._beta1_t,
                self._beta2_t,
                self._epsilon_t,
                *self._get_beta_accumulators(),
            )
        )

        means = self.get_slot(variable, "m")
        squares = self.get_slot(variable, "v")
        mean = beta1 * tf.gather(means, rows) + (1 - beta1) * gradient
        square = beta2 * tf.gather(squares, rows) + (1 - beta2) * tf.square(gradient)

        unbiased_rate = rate * tf.sqrt(1 - beta2_power) / (1 - beta1_power)
        return tf.group(
            tf.scatter_update(means, rows, mean),
            tf.scatter_update(squares, rows, square),
            tf.scatter_sub(variable, rows, unbiased_rate * mean / (tf.sqrt(square) + epsilon)),
        )


class AdamWOptimizer(tf.train.AdamOptimizer):
    """Adam that first shrinks each weight that has a gradient by the fraction `weight_decay`."""

    def __init__(self, weight_decay: Any, *args: Any, name: str = "AdamW", **kwargs: Any) -> None:
        super().__init__(*args, name=name, **kwargs)
        self._weight_decay = weight_decay

    def apply_gradients(self, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = [pair for pair in grads_and_vars if pair[0] is not None]
        # The gradients must be computed before the weights decay.
        with tf.control_dependencies([gradient.op for gradient, _ in pairs]):
            decays = [self._decay_weights(variable, gradient) for gradient, variable in pairs]
        with tf.control_dependencies(decays):
            return super().apply_gradients(pairs, *args, **kwargs)

    def _decay_weights(self, variable: Any, gradient: Any) -> Any:
        """Return the op that decays a variable, or only the rows that a sparse gradient touches."""
        if not isinstance(gradient, tf.IndexedSlices):
            return tf.assign_sub(variable, self._weight_decay * variable)
        rows = tf.unique(gradient.indices).y
        return tf.scatter_sub(variable, rows, self._weight_decay * tf.gather(variable, rows))
