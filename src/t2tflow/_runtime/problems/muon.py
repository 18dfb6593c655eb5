"""The Muon optimizer (Jordan et al., 2024), which the tasks that generate text train with.

Muon replaces the momentum of each dense layer's matrix with the nearest orthogonal matrix, so that
every direction moves equally far in a step. Embeddings, biases and scales are left to Adam.
"""

from collections import defaultdict
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import registry

# The published coefficients of the Newton-Schulz iteration, and its number of rounds.
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
# An update's entries have this root mean square, like Adam's, so both can share a learning rate.
_UPDATE_SIZE = 0.2
_MOMENTUM = 0.95


def orthogonalize(matrices: Any) -> Any:
    """Return a batch of matrices with the same singular vectors, and singular values near 1."""
    _, rows, columns = matrices.shape.as_list()
    is_tall = rows > columns
    squared_norms = tf.reduce_sum(tf.square(matrices), [1, 2], keepdims=True)
    x = matrices * tf.rsqrt(squared_norms + 1e-24)
    identity = tf.eye(min(rows, columns))
    a, b, c = _COEFFICIENTS
    for _ in range(_ITERATIONS):
        # The smaller of the two Gram matrices gives the same result for less work.
        gram = tf.matmul(x, x, transpose_a=is_tall, transpose_b=not is_tall)
        factor = a * identity + b * gram + c * tf.matmul(gram, gram)
        x = tf.matmul(x, factor) if is_tall else tf.matmul(factor, x)
    return x


class MuonOptimizer(tf.train.Optimizer):
    """Updates the kernels of dense layers with Muon, and all other variables with `adam`.

    Kernels of one shape are stacked, which makes their work a few large matrix products.
    """

    def __init__(self, learning_rate: Any, weight_decay: float, adam: Any) -> None:
        super().__init__(use_locking=False, name="Muon")
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._adam = adam

    def apply_gradients(
        self, grads_and_vars: Any, global_step: Any = None, name: str | None = None
    ) -> Any:
        """Return the op that updates all variables, and then increments `global_step`."""
        kernels_by_shape = defaultdict(list)
        others = []
        for gradient, variable in grads_and_vars:
            if gradient is None:
                continue
            if variable.shape.rank == 2 and variable.op.name.endswith("/kernel"):
                kernels_by_shape[tuple(variable.shape.as_list())].append((gradient, variable))
            else:
                others.append((gradient, variable))

        updates = [self._adam.apply_gradients(others)] if others else []
        for pairs in kernels_by_shape.values():
            updates += self._update_kernels(*zip(*pairs, strict=True))
        if global_step is None:
            return tf.group(updates, name=name)
        with tf.control_dependencies(updates):
            return tf.assign_add(global_step, 1, name=name).op

    def _update_kernels(self, gradients: Any, kernels: Any) -> list[Any]:
        """Return the ops that update `kernels`, which all have the same shape."""
        rows, columns = kernels[0].shape.as_list()
        with tf.init_scope():
            momentum = tf.get_variable(
                f"muon_momentum_{rows}x{columns}",
                [len(kernels), rows, columns],
                initializer=tf.zeros_initializer(),
                trainable=False,
            )
        gradient = tf.stack(gradients)
        new_momentum = _MOMENTUM * momentum + gradient
        # This is Nesterov's form of momentum.
        directions = orthogonalize(gradient + _MOMENTUM * new_momentum)
        directions *= _UPDATE_SIZE * max(rows, columns) ** 0.5

        updates = [tf.assign(momentum, new_momentum)]
        for kernel, direction in zip(kernels, tf.unstack(directions), strict=True):
            change = self._learning_rate * (direction + self._weight_decay * kernel)
            updates.append(tf.assign_sub(kernel, change))
        return updates


@registry.register_optimizer
def t2tflow_muon(learning_rate: Any, hparams: Any) -> Any:
    """Return Muon, with T2T's Adam for the other variables."""
    adam = registry.optimizer("true_adam")(learning_rate, hparams)
    return MuonOptimizer(learning_rate, hparams.get("muon_weight_decay", 0.0), adam)
