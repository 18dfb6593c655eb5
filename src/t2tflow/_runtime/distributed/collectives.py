"""The operations by which trainers sum their gradients and share the leader's variables."""

import itertools
from collections.abc import Iterator
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from t2tflow._runtime.training.gradients import Gradients, slot, write

LEADER = "/job:worker/replica:0/task:0"
_OF_CPUS, _OF_GPUS = 1, 2
# Large enough to fill a network, and small enough to be sent while the rest is computed.
_WEIGHTS_IN_A_BUCKET = 1 << 22


class Collectives:
    def __init__(self, trainers: int, *, leads: bool, on_gpu: bool) -> None:
        self._trainers, self._leads, self._on_gpu = trainers, leads, on_gpu
        # Every trainer builds the same operations in the same order, so their keys agree.
        self._keys = itertools.count(1)
        self.fill_slots: Any = None

    def summed(self, own: Gradients) -> Gradients:
        """The weighted mean over all trainers, as `fill_slots` has last left it."""
        parts = [own.weight, *own.weighted()]
        shapes = [tf.TensorShape([]), *(variable.shape for variable in own.variables)]
        sizes, sums, writes = [shape.num_elements() for shape in shapes], {}, [own.loss]
        with tf.device("/device:GPU:0" if self._on_gpu else "/device:CPU:0"):
            for bucket in _buckets(sizes):
                flat = [tf.reshape(tf.to_float(parts[n]), [sizes[n]]) for n in bucket]
                total = self._all_reduce(tf.concat(flat, 0), after=writes[1:][-1:])
                kept = slot(f"bucket_{len(writes)}", total, total.shape, tf.float32)
                writes.append(write(kept, total))
                for n, piece in zip(
                    bucket, tf.split(kept, [sizes[n] for n in bucket]), strict=True
                ):
                    sums[n] = tf.cast(tf.reshape(piece, shapes[n]), parts[n].dtype)
        self.fill_slots = tf.group(writes)
        return own.mean_of([sums[n] for n in range(1, len(parts))], sums[0])

    def _all_reduce(self, values: Any, after: list[Any]) -> Any:
        group, how = (_OF_GPUS, "nccl") if self._on_gpu else (_OF_CPUS, "ring")
        # NCCL hangs unless all trainers begin them in one order.
        with tf.control_dependencies(after):
            return collective_ops.all_reduce(
                values, self._trainers, group, next(self._keys), communication_hint=how
            )

    def broadcast(self, variables: list[Any]) -> Any:
        operations = []
        for variable in variables:
            dtype = variable.dtype.base_dtype
            if variable.shape.num_elements() == 0:
                # T2T splits an embedding into 16 shards, even if it has fewer rows. TensorFlow's
                # broadcast dereferences a null pointer on an empty tensor from a checkpoint.
                operations.append(tf.assign(variable, tf.zeros(variable.shape, dtype)))
                continue
            terms = (variable.shape, dtype, self._trainers, _OF_CPUS, next(self._keys))
            with tf.device("/device:CPU:0"):
                if self._leads:
                    operations.append(collective_ops.broadcast_send(tf.identity(variable), *terms))
                    continue
                received = collective_ops.broadcast_recv(*terms)
            operations.append(tf.assign(variable, received))
        return tf.group(operations)


def _buckets(sizes: list[int]) -> Iterator[list[int]]:
    """From the last variable on, whose gradient is the first to be ready."""
    bucket: list[int] = []
    for number in reversed(range(len(sizes))):
        bucket.append(number)
        if not number or sum(sizes[n] for n in bucket) >= _WEIGHTS_IN_A_BUCKET:
            yield bucket
            bucket = []
