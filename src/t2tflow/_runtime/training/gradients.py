"""Cuts T2T's optimizer in two, so that clipping and noise act on the mean of several gradients.

Makes a trainer's gradient from several batches, one after another.

The first batch overwrites the sums, so nothing has to be cleared after a step or a recovery.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import optimize, t2t_model

from t2tflow.errors import InputError


class Gradients(NamedTuple):
    values: list[Any]
    variables: list[Any]
    weight: Any
    """How much they count in a mean. T2T's loss is one over tokens, and batches differ in those."""
    loss: Any
    """It carries the model's own updates, such as those of batch normalization."""

    def weighted(self) -> list[Any]:
        dense = map(tf.convert_to_tensor, self.values)
        return [value * tf.cast(self.weight, value.dtype) for value in dense]

    def mean_of(self, sums: list[Any], weight: Any) -> "Gradients":
        means = []
        for total in sums:
            with tf.colocate_with(total):
                means.append(total / tf.cast(tf.maximum(weight, 1e-20), total.dtype))
        return self._replace(values=means, weight=weight)


class OptimizerCut:
    def __init__(self) -> None:
        self._stages: dict[str, Callable[[Gradients], Gradients]] = {}
        self._weight: Any = 1.0
        self._is_made = False
        self.apply: Any = None
        """The update alone."""

    def add(self, option: str, stage: Callable[[Gradients], Gradients]) -> None:
        """Each stage gets what the one before it gives."""
        self._stages[option] = stage

    @contextmanager
    def building(self) -> Iterator[None]:
        if not self._stages:
            yield
            return
        average_losses, optimizer = t2t_model.average_sharded_losses, optimize.ConditionalOptimizer
        compute, apply = optimizer.compute_gradients, optimizer.apply_gradients

        def noting_weight(shards: list[dict[str, Any]]) -> Any:
            losses = [shard.get("training") for shard in shards]
            if all(isinstance(loss, tuple) for loss in losses):
                self._weight = tf.add_n([tf.to_float(loss[1]) for loss in losses if loss])
            return average_losses(shards)

        def compute_gradients(optimizer: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
            return self._through_stages(loss, compute(optimizer, loss, *args, **kwargs))

        def apply_gradients(*args: Any, **kwargs: Any) -> Any:
            self.apply = apply(*args, **kwargs)
            return self.apply

        with (
            patch.object(t2t_model, "average_sharded_losses", noting_weight),
            patch.object(optimizer, "compute_gradients", compute_gradients),
            patch.object(optimizer, "apply_gradients", apply_gradients),
        ):
            yield
        if self.apply is None:
            raise self._unsupported()

    def _through_stages(self, loss: Any, pairs: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        if self._is_made:
            raise self._unsupported()
        self._is_made = True
        values, variables = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
        gradients = Gradients([*values], [*variables], tf.convert_to_tensor(self._weight), loss)
        for stage in self._stages.values():
            gradients = stage(gradients)
        results = iter(gradients.values)
        return [(None if value is None else next(results), variable) for value, variable in pairs]

    def _unsupported(self) -> InputError:
        option = next(iter(self._stages))
        return InputError(
            f"{option} needs a model that trains through one of T2T's optimizers, "
            "and this one does not.",
            f"Leave out {option}.",
        )


def slot(name: str, beside: Any, shape: Any, dtype: Any) -> Any:
    """Room for a tensor between two runs. It is in no collection, so no checkpoint holds it."""
    with tf.name_scope(None), tf.control_dependencies(None), tf.colocate_with(beside):
        return tf.raw_ops.VariableV2(shape=shape, dtype=dtype, shared_name=f"t2tflow_{name}")


def write(into: Any, value: Any, assign: Any = tf.assign) -> Any:
    with tf.colocate_with(into):
        return assign(into, value).op


def accumulate(cut: OptimizerCut, batches: int) -> list[Any]:
    """Once the model is built, the list has an operation for each batch before a step's last."""
    earlier: list[Any] = []

    def stage(last: Gradients) -> Gradients:
        parts = [*last.weighted(), last.weight]
        shapes = [*(variable.shape for variable in last.variables), tf.TensorShape([])]
        sums = [
            slot(f"sum_{number}", part, shape, part.dtype)
            for number, (part, shape) in enumerate(zip(parts, shapes, strict=True))
        ]
        first, later = (
            tf.group(last.loss, *(write(*pair, how) for pair in zip(sums, parts, strict=True)))
            for how in (tf.assign, tf.assign_add)
        )
        earlier.extend([first, *[later] * (batches - 2)])
        *totals, weight = (total + part for total, part in zip(sums, parts, strict=True))
        return last.mean_of(totals, weight)

    if batches > 1:
        cut.add("--accumulate", stage)
    return earlier
