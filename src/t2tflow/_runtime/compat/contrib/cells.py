"""Reimplements the LSTM cell with layer normalization from `tf.contrib.rnn`."""

from typing import Any

import tensorflow.compat.v1 as tf
import tf_slim

_GATES = ("input", "transform", "forget", "output")


class LayerNormBasicLSTMCell(tf.nn.rnn_cell.RNNCell):
    """An LSTM cell that normalizes each gate and its state, with TensorFlow 1's variable names."""

    def __init__(
        self, num_units: int, forget_bias: float = 1.0, *, dropout_keep_prob: Any = 1.0
    ) -> None:
        super().__init__()
        self._num_units = num_units
        self._forget_bias = forget_bias
        self._keep_prob = dropout_keep_prob

    @property
    def state_size(self) -> Any:
        return tf.nn.rnn_cell.LSTMStateTuple(self._num_units, self._num_units)

    @property
    def output_size(self) -> int:
        return self._num_units

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Run one step, and return the output and the new state."""
        cell_input = tf.concat([inputs, state.h], 1)
        kernel = tf.get_variable("kernel", [cell_input.shape[1], len(_GATES) * self._num_units])
        parts = zip(tf.split(cell_input @ kernel, len(_GATES), 1), _GATES, strict=True)
        input_gate, candidate, forget_gate, output_gate = (
            tf_slim.layer_norm(part, scope=name) for part, name in parts
        )

        kept = state.c * tf.sigmoid(forget_gate + self._forget_bias)
        added = tf.sigmoid(input_gate) * tf.nn.dropout(tf.tanh(candidate), self._keep_prob)
        cell_state = tf_slim.layer_norm(kept + added, scope="state")
        output = tf.tanh(cell_state) * tf.sigmoid(output_gate)
        return output, tf.nn.rnn_cell.LSTMStateTuple(cell_state, output)
