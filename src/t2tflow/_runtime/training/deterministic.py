"""`--deterministic`: each step's batch and random numbers follow from the seed and the step alone.

So a run that is stopped and goes on ends with the weights of one that never stopped.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import contrib
from tensorflow.python.framework import config
from tensorflow.python.ops import gen_random_ops, gen_stateless_random_ops

from t2tflow._config.job import TRAINING
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.training.inputs import Inputs, _Reader
from t2tflow.errors import InputError

# From each operation that keeps a state to its twin without one, and that one's arguments.
_TWINS = {
    "random_uniform": ("stateless_random_uniform", ("shape", "dtype")),
    "random_uniform_int": ("stateless_random_uniform_int", ("shape", "minval", "maxval")),
    "random_standard_normal": ("stateless_random_normal", ("shape", "dtype")),
    "truncated_normal": ("stateless_truncated_normal", ("shape", "dtype")),
    "multinomial": ("stateless_multinomial", ("logits", "num_samples")),
}
_MOST_TURNS = 1 << 20


def fix_the_order(session_config: Any) -> None:
    """Of TensorFlow's sums, and of the examples."""
    config.enable_op_determinism()
    # One operation at a time. Side by side, they now and then round in another way.
    session_config.inter_op_parallelism_threads = -1
    # T2T takes each example from whichever shard has one ready.
    interleave = tf.data.experimental.parallel_interleave
    tf.data.experimental.parallel_interleave = lambda *args, **options: interleave(
        *args, **options | {"sloppy": False}
    )
    # It skips a share of the shard that the file system happens to list first.
    files = contrib.slim().parallel_reader
    listed = files.get_data_files
    files.get_data_files = lambda pattern: sorted(listed(pattern))


class DeterministicInputs(Inputs):
    """Feeds the step's own batch, and the step to the random operations that are built later."""

    def __init__(self, experiment: Experiment, channel: Channel) -> None:
        super().__init__(experiment)
        self._channel, self._batches_read = channel, 0
        self._step = seed_by_step()

    def _choose_reader(self, experiment: Experiment) -> _Reader:
        reader = _Reader(experiment)
        if reader.follows_step:
            raise InputError(
                "This problem's batches depend on how far training is when they are read ahead, "
                "so --deterministic cannot hold.",
                "Leave it out.",
            )
        return reader

    def feed(self, step: int, batch: int) -> dict[Any, Any]:
        if self._batches_read < batch:
            self._read_up_to(batch)
        self._batches_read += 1
        return super().feed(step, batch) | {self._step: batch + 1}

    def _read_up_to(self, batch: int) -> None:
        if kinds := stateful_draws(self._step.graph):
            self._channel.note(
                f"The model draws from {', '.join(kinds)}, which starts over when a run goes on. "
                "Its weights may differ from those of a run that never stopped.",
                warning=True,
            )
        self._channel.heartbeat.activity = "reading up to the checkpoint's batch"
        while self._batches_read < batch:
            if self._channel.stop_requested:
                raise StoppedError
            super().feed(0, self._batches_read)
            self._batches_read += 1
        self._channel.heartbeat.activity = TRAINING


def seed_by_step() -> Any:
    """The tensor that the default graph's random operations follow from now on."""
    step = tf.placeholder_with_default(tf.constant(0, tf.int64), [])
    for name, (twin, arguments) in _TWINS.items():
        pair = getattr(gen_random_ops, name), getattr(gen_stateless_random_ops, twin)
        setattr(gen_random_ops, name, functools.partial(_draw, step, *pair, arguments))
    return step


def stateful_draws(graph: Any) -> list[str]:
    stateful = (op for op in graph.get_operations() if op.op_def.is_stateful)
    return sorted({op.type for op in stateful if "seed2" in op.node_def.attr})


def _draw(
    step: Any,
    stateful: Callable[..., Any],
    stateless: Callable[..., Any],
    arguments: tuple[str, ...],
    *values: Any,
    seed: int = 0,
    seed2: int = 0,
    **options: Any,
) -> Any:
    turns = _loop_counters() if tf.get_default_graph() is step.graph else None
    if turns is None:
        return stateful(*values, seed=seed, seed2=seed2, **options)
    moment = step
    for turn in turns:
        moment = moment * _MOST_TURNS + tf.cast(turn, tf.int64)
    key = tf.stack([tf.constant((seed << 31) + seed2, tf.int64), moment])
    return stateless(**dict(zip(arguments, values, strict=False)), seed=key, **options)


def _loop_counters() -> list[Any] | None:
    """Each turn of a loop, such as an LSTM's, needs new numbers. None if one does not count."""
    counters, context = [], tf.get_default_graph()._get_control_flow_context()
    while context is not None:
        if context.IsWhileContext():
            first = context._pivot_for_body
            if first is None or not first.dtype.is_integer or first.shape.rank != 0:
                return None
            counters.append(first)
        context = context.outer_context
    return counters
