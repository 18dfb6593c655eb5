"""Moves variables' values between checkpoint files and a session, through this process.

TensorFlow's own saver reads and writes wherever the variables live, which in a cluster is another
machine's disk.

Averages checkpoints.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.requests import Average, Nothing
from t2tflow._diagnostics.explanations import NotBridgedError, summarize
from t2tflow._runtime.channel import Channel
from t2tflow._storage import on_disk
from t2tflow.errors import InputError, RunFailedError

# From a variable's name in a checkpoint to its whole value.
Values = dict[str, Any]

# A gRPC message holds 2 GiB at most.
_BYTES_PER_CALL = 1 << 29


class DamagedCheckpointError(RunFailedError):
    """A checkpoint's files are cut short, or fail their checksums."""


def read_values(prefix: Path) -> Values:
    try:
        reader = tf.train.NewCheckpointReader(str(prefix))
        return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, RuntimeError, IndexError, ValueError) as error:
        raise DamagedCheckpointError(
            f"The checkpoint {prefix} is damaged. {summarize(error)}",
            "`t2tflow train` goes on from the checkpoint before it.",
        ) from error


def write_values(prefix: Path, values: Values) -> None:
    with tf.Graph().as_default(), tf.device("/cpu:0"):
        arrays = [np.asarray(value) for value in values.values()]
        inputs = [tf.placeholder(tf.as_dtype(array.dtype)) for array in arrays]
        save = tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=inputs,
        )
        with tf.Session() as session:
            session.run(save, dict(zip(inputs, arrays, strict=True)))


def _place(variable: Any) -> tuple[str, tuple[int, ...], Any]:
    """The name and shape of the whole that `variable` is, or is a part of, and its index there."""
    part = variable._save_slice_info
    if part is None:
        return variable.op.name, tuple(variable.shape.as_list()), ...
    bounds = zip(part.var_offset, part.var_shape, strict=True)
    index = tuple(slice(start, start + size) for start, size in bounds)
    return part.full_name, tuple(part.full_shape), index


def variable_shapes() -> dict[str, tuple[int, ...]]:
    """Of the default graph, as a checkpoint would have them."""
    return {name: shape for name, shape, _ in map(_place, tf.global_variables())}


class Variables:
    """The global variables of the default graph."""

    def __init__(self) -> None:
        if tf.get_collection(tf.GraphKeys.SAVEABLE_OBJECTS):
            raise NotBridgedError("checkpoints of state other than variables")
        self._batches: list[list[Any]] = [[]]
        size = 0
        for variable in tf.global_variables():
            size += variable.shape.num_elements() * variable.dtype.base_dtype.size
            if size > _BYTES_PER_CALL:
                self._batches.append([])
                size = 0
            self._batches[-1].append(variable)
        self._inputs, self._assignments = {}, {}
        for variable in tf.global_variables():
            with tf.device(variable.device):
                self._inputs[variable] = tf.placeholder(variable.dtype.base_dtype, variable.shape)
                self._assignments[variable] = tf.assign(variable, self._inputs[variable]).op

    def fetch(self, session: Any) -> Values:
        values: Values = {}
        for batch in self._batches:
            for variable, value in zip(batch, session.run(batch), strict=True):
                name, shape, index = _place(variable)
                values.setdefault(name, np.empty(shape, np.asarray(value).dtype))[index] = value
        return values

    def load(self, session: Any, values: Values) -> None:
        for batch in self._batches:
            feed = {self._inputs[variable]: value_for(variable, values) for variable in batch}
            session.run([self._assignments[variable] for variable in batch], feed)


def value_for(variable: Any, values: Values) -> Any:
    name, shape, index = _place(variable)
    if name not in values or np.shape(values[name]) != shape:
        stored = f"has the shape {np.shape(values[name])}" if name in values else "lacks it"
        raise InputError(
            f"The model has a variable {name} of shape {shape}, and its checkpoint {stored}.",
            "Use the code, hparams and vocabulary that it was trained with, or give --restart.",
        )
    return np.asarray(values[name])[index]


def average(request: Average, channel: Channel) -> Nothing:
    """Counters, such as the step, are those of the last checkpoint."""
    channel.heartbeat.activity = "averaging checkpoints"
    *earlier, last = map(on_disk, request.checkpoints)
    values = read_values(last)
    sums = {
        name: np.array(value, dtype=np.float64)
        for name, value in values.items()
        if np.asarray(value).dtype.kind == "f"
    }
    for prefix in earlier:
        other = read_values(prefix)
        for name in sums:
            sums[name] += other[name]
    for name, total in sums.items():
        values[name] = (total / len(request.checkpoints)).astype(values[name].dtype)
    write_values(on_disk(request.target), values)
    return Nothing()
