"""Reimplements the attention for recurrent decoders from `tf.contrib.seq2seq`.

Scopes, layers and variables have the names that TensorFlow 1's checkpoints use.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow.compat.v1 as tf


class _AttentionMechanism:
    """Attends to a `memory` of shape [batch, time, depth]. Subclasses define the scores."""

    def __init__(
        self,
        num_units: int,
        memory: Any,
        memory_sequence_length: Any = None,
        *,
        probability_fn: Callable[[Any], Any] | None = None,
        custom_key_value_fn: Callable[[Any, Any], tuple[Any, Any]] | None = None,
    ) -> None:
        self._num_units = num_units
        self._probability_fn = probability_fn or tf.nn.softmax
        self._memory_mask = None
        if memory_sequence_length is not None:
            self._memory_mask = tf.sequence_mask(memory_sequence_length, tf.shape(memory)[1])
            memory *= tf.cast(self._memory_mask, memory.dtype)[:, :, None]

        self.keys = _linear_layer(num_units, "memory_layer")(memory)
        self.values = memory
        if custom_key_value_fn:
            self.keys, self.values = custom_key_value_fn(self.keys, self.values)

    def scores(self, query: Any) -> Any:
        """Return how well `query` matches each memory position, with the shape [batch, time]."""
        raise NotImplementedError

    def context_vector(self, query: Any) -> Any:
        """Return the memory's mean, weighted by how well each position matches `query`."""
        scores = self.scores(query)
        if self._memory_mask is not None:
            scores = tf.where_v2(self._memory_mask, scores, float("-inf"))
        return tf.matmul(self._probability_fn(scores)[:, None], self.values)[:, 0]


def _linear_layer(units: int, name: str) -> Any:
    """Return a dense layer without a bias."""
    return tf.layers.Dense(units, use_bias=False, name=name)


class LuongAttention(_AttentionMechanism):
    """Multiplicative attention, with a learned scalar factor if `scale` is set."""

    def __init__(self, *args: Any, scale: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_scaled = scale

    def scores(self, query: Any) -> Any:
        with tf.variable_scope(None, "luong_attention"):
            products = tf.matmul(self.keys, query[:, :, None])[:, :, 0]
            if not self._is_scaled:
                return products
            return products * tf.get_variable("attention_g", [], initializer=tf.ones_initializer())


class BahdanauAttention(_AttentionMechanism):
    """Additive attention, with weight normalization and a bias if `normalize` is set."""

    def __init__(self, *args: Any, normalize: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._is_normalized = normalize
        self._query_layer = _linear_layer(self._num_units, "query_layer")

    def scores(self, query: Any) -> Any:
        with tf.variable_scope(None, "bahdanau_attention"):
            sums = self.keys + self._query_layer(query)[:, None]
            direction = tf.get_variable("attention_v", [self._num_units])
            if self._is_normalized:
                initial_norm = tf.constant_initializer(self._num_units**-0.5)
                gain = tf.get_variable("attention_g", [], None, initial_norm)
                direction *= gain / tf.norm(direction)
                sums += tf.get_variable(
                    "attention_b", [self._num_units], None, tf.zeros_initializer()
                )
            return tf.reduce_sum(tf.tanh(sums) * direction, 2)


class AttentionWrapperState(NamedTuple):
    """The wrapped cell's state, and the attention vector of the previous step."""

    cell_state: Any
    attention: Any

    def clone(self, **changes: Any) -> "AttentionWrapperState":
        """Return a copy with the given fields replaced."""
        return self._replace(**changes)


def _as_list(value: Any) -> list[Any]:
    """Return a sequence as a list, and any other value as a list of one item."""
    return list(value) if isinstance(value, Sequence) else [value]


class AttentionWrapper(tf.nn.rnn_cell.RNNCell):
    """An RNN cell that feeds `cell` its input together with the previous step's attention."""

    def __init__(
        self,
        cell: Any,
        attention_mechanism: Any,
        attention_layer_size: Any = None,
        *,
        output_attention: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self._cell = cell
        self._output_attention = output_attention
        self._mechanisms = _as_list(attention_mechanism)
        self._attention_layers = []
        self._attention_size = sum(
            int(mechanism.values.shape[-1]) for mechanism in self._mechanisms
        )
        if attention_layer_size is not None:
            sizes = _as_list(attention_layer_size)
            self._attention_layers = [_linear_layer(size, "attention_layer") for size in sizes]
            self._attention_size = sum(sizes)

    @property
    def state_size(self) -> AttentionWrapperState:
        return AttentionWrapperState(self._cell.state_size, self._attention_size)

    @property
    def output_size(self) -> Any:
        return self._attention_size if self._output_attention else self._cell.output_size

    def call(self, inputs: Any, state: AttentionWrapperState) -> tuple[Any, AttentionWrapperState]:
        """Run the cell for one step, attend with its output, and return the output and state."""
        output, cell_state = self._cell(tf.concat([inputs, state.attention], -1), state.cell_state)
        contexts = [mechanism.context_vector(output) for mechanism in self._mechanisms]
        if self._attention_layers:
            pairs = zip(self._attention_layers, contexts, strict=True)
            contexts = [layer(tf.concat([output, context], 1)) for layer, context in pairs]

        attention = tf.concat(contexts, 1)
        return (
            attention if self._output_attention else output,
            AttentionWrapperState(cell_state, attention),
        )
