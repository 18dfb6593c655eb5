"""The encoder's graph. Its variables get their values from the weights' file or a checkpoint."""

from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers

from t2tflow._inference.encoders import RESERVED_IDS
from t2tflow._records.parent import PretrainedVocabulary

_ACTIVATIONS = {
    "gelu": tf.compat.v2.nn.gelu,
    "gelu_new": lambda x: tf.compat.v2.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
}
# Enough to make a weight of exactly 0, and within the range of 16-bit floats.
_NO_ATTENTION = -1e4


def _variable(name: str, *shape: int, trainable: bool = True) -> Any:
    return tf.get_variable(name, shape, initializer=tf.zeros_initializer(), trainable=trainable)


def _dense(name: str, rows: Any, width: int) -> Any:
    kernel = _variable(f"{name}/kernel", int(rows.shape[1]), width)
    return tf.nn.bias_add(tf.matmul(rows, kernel), _variable(f"{name}/bias", width))


@dataclass(frozen=True)
class Encoder:
    vocabulary: PretrainedVocabulary
    layers: int
    dropout: float = 0.0
    trains_words: bool = False

    def states(self, ids: Any) -> tuple[Any, Any]:
        """From T2T's padded ids: each token's vector, and 1 where there is a token."""
        shape = self.vocabulary.architecture
        tokens, present = self._enclosed(ids)
        count, length = tf.shape(tokens)[0], tf.shape(tokens)[1]
        with tf.variable_scope("embeddings"):
            words = _variable("words", shape.tokens, shape.width, trainable=self.trains_words)
            places = _variable("positions", shape.positions - shape.skipped_positions, shape.width)
            rows = tf.reshape(tf.gather(words, tokens) + places[:length], [-1, shape.width])
            rows = self._dropped(self._norm("norm", rows))
        bias = (1 - present[:, None, None]) * _NO_ATTENTION
        for layer in range(self.layers):
            with tf.variable_scope(f"layer_{layer}"):
                attended = self._attention(rows, bias, count, length)
                rows = self._norm("attention_norm", rows + self._dropped(attended))
                inner = _ACTIVATIONS[shape.activation](_dense("inner", rows, shape.inner_width))
                added = self._dropped(_dense("output", inner, shape.width))
                rows = self._norm("output_norm", rows + added)
        return tf.reshape(rows, [count, length, shape.width]), present

    def summary(self, ids: Any) -> Any:
        """The direction of a text's mean vector, with entries of about 1 in any encoder."""
        states, present = self.states(ids)
        total = tf.reduce_sum(states * present[:, :, None], 1)
        return tf.nn.l2_normalize(total, 1) * self.vocabulary.architecture.width**0.5

    def _enclosed(self, ids: Any) -> tuple[Any, Any]:
        """The tokenizer's own ids, between its first and its last token."""
        lengths = tf.reduce_sum(tf.cast(ids >= RESERVED_IDS, tf.int32), 1, keepdims=True)
        inner = tf.pad(ids[:, : tf.reduce_max(lengths)] - RESERVED_IDS, [[0, 0], [1, 1]])
        places = tf.range(tf.shape(inner)[1])[None]
        tokens = tf.where_v2(places > lengths, self.vocabulary.last_token, inner)
        tokens = tf.where_v2(places > 0, tokens, self.vocabulary.first_token)
        return tokens, tf.cast(places <= lengths + 1, tf.float32)

    def _attention(self, rows: Any, bias: Any, count: Any, length: Any) -> Any:
        shape = self.vocabulary.architecture
        depth = shape.width // shape.heads

        def by_head(name: str) -> Any:
            split = tf.reshape(_dense(name, rows, shape.width), [count, length, shape.heads, depth])
            return tf.transpose(split, [0, 2, 1, 3])

        fits = tf.matmul(by_head("query") * depth**-0.5, by_head("key"), transpose_b=True)
        mixed = tf.matmul(self._dropped(tf.nn.softmax(fits + bias)), by_head("value"))
        joined = tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, shape.width])
        return _dense("attention_output", joined, shape.width)

    def _norm(self, name: str, rows: Any) -> Any:
        shape = self.vocabulary.architecture
        scale, bias = (_variable(f"{name}/{part}", shape.width) for part in ("scale", "bias"))
        return common_layers.layer_norm_compute(rows, shape.epsilon, scale, bias)

    def _dropped(self, values: Any) -> Any:
        if not self.dropout:
            return values
        return common_layers.dropout_with_broadcast_dims(values, 1.0 - self.dropout)
