"""The TensorFlow graph of a pretrained BERT-style encoder.

Its variables are initialized to zero, and get their values from the pretrained weights file or from
a checkpoint.
"""

from dataclasses import dataclass
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_layers

from t2tflow._config.pretrained import Pooling
from t2tflow._inference.encoders import RESERVED_IDS
from t2tflow._records.parent import PretrainedVocabulary

_ACTIVATIONS = {
    "gelu": tf.compat.v2.nn.gelu,
    "gelu_new": lambda x: tf.compat.v2.nn.gelu(x, approximate=True),
    "relu": tf.nn.relu,
}
# This is enough to make an attention weight exactly 0, and is within the range of 16-bit floats.
_PADDING_ATTENTION_BIAS = -1e4


@dataclass(frozen=True)
class BertEncoder:
    """Builds the layers of a BERT-style encoder in the current variable scope."""

    vocabulary: PretrainedVocabulary
    """The tokenizer and the architecture of the pretrained model."""
    num_layers: int
    """How many layers to use, starting from the first."""
    dropout: float = 0.0
    train_embeddings: bool = False
    """Whether the word embeddings are trainable."""

    def hidden_states(self, ids: Any) -> tuple[Any, Any]:
        """Encode a padded batch of T2T token ids.

        Returns the last layer's vectors, in the shape [batch, length, width], and a mask that is 1
        for each token and 0 for padding. The length includes the two special tokens.
        """
        architecture = self.vocabulary.architecture
        width = architecture.width
        tokens, mask = self._add_special_tokens(ids)
        batch_size = tf.shape(tokens)[0]
        length = tf.shape(tokens)[1]

        with tf.variable_scope("embeddings"):
            words = _variable("words", architecture.tokens, width, trainable=self.train_embeddings)
            num_positions = architecture.positions - architecture.skipped_positions
            positions = _variable("positions", num_positions, width)
            hidden = tf.reshape(tf.gather(words, tokens) + positions[:length], [-1, width])
            hidden = self._apply_dropout(self._layer_norm("norm", hidden))

        attention_bias = (1 - mask[:, None, None]) * _PADDING_ATTENTION_BIAS
        for layer in range(self.num_layers):
            with tf.variable_scope(f"layer_{layer}"):
                attended = self._self_attention(hidden, attention_bias, batch_size, length)
                hidden = self._layer_norm("attention_norm", hidden + self._apply_dropout(attended))
                activation = _ACTIVATIONS[architecture.activation]
                inner = activation(_dense("inner", hidden, architecture.inner_width))
                output = self._apply_dropout(_dense("output", inner, width))
                hidden = self._layer_norm("output_norm", hidden + output)
        return tf.reshape(hidden, [batch_size, length, width]), mask

    def pooled_output(self, ids: Any) -> Any:
        """Return each text's mean token vector, rescaled so that its entries are about 1.

        The rescaling gives the vector the same magnitude per entry for any encoder.
        """
        states, mask = self.hidden_states(ids)
        total = tf.reduce_sum(states * mask[:, :, None], 1)
        return tf.nn.l2_normalize(total, 1) * self.vocabulary.architecture.width**0.5

    def pool(self, ids: Any, pooling: Pooling) -> Any:
        """Return a vector for each text, pooled as Sentence Transformers does it."""
        states, mask = self.hidden_states(ids)
        if pooling == "cls":
            return states[:, 0]
        if pooling == "max":
            return tf.reduce_max(tf.where_v2(mask[:, :, None] > 0, states, states.dtype.min), 1)
        lengths = tf.reduce_sum(mask, 1, keepdims=True)
        total = tf.reduce_sum(states * mask[:, :, None], 1)
        return total / (lengths if pooling == "mean" else tf.sqrt(lengths))

    def _add_special_tokens(self, ids: Any) -> tuple[Any, Any]:
        """Convert T2T's ids to the tokenizer's, enclosed in tokens such as [CLS] and [SEP].

        Returns the new ids and their padding mask.
        """
        lengths = tf.reduce_sum(tf.cast(ids >= RESERVED_IDS, tf.int32), 1, keepdims=True)
        padded = tf.pad(ids[:, : tf.reduce_max(lengths)] - RESERVED_IDS, [[0, 0], [1, 1]])
        positions = tf.range(tf.shape(padded)[1])[None]
        tokens = tf.where_v2(positions > lengths, self.vocabulary.last_token, padded)
        tokens = tf.where_v2(positions > 0, tokens, self.vocabulary.first_token)
        return tokens, tf.cast(positions <= lengths + 1, tf.float32)

    def _self_attention(self, hidden: Any, bias: Any, batch_size: Any, length: Any) -> Any:
        """Apply multi-head self-attention to `hidden`, of shape [batch * length, width]."""
        width = self.vocabulary.architecture.width
        num_heads = self.vocabulary.architecture.heads
        depth = width // num_heads

        def project(name: str) -> Any:
            """Apply the dense layer `name`, and return [batch, heads, length, depth]."""
            heads = tf.reshape(_dense(name, hidden, width), [batch_size, length, num_heads, depth])
            return tf.transpose(heads, [0, 2, 1, 3])

        logits = tf.matmul(project("query") * depth**-0.5, project("key"), transpose_b=True)
        context = tf.matmul(self._apply_dropout(tf.nn.softmax(logits + bias)), project("value"))
        merged = tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [-1, width])
        return _dense("attention_output", merged, width)

    def _layer_norm(self, name: str, hidden: Any) -> Any:
        """Apply layer normalization, with the scale and bias variables under `name`."""
        architecture = self.vocabulary.architecture
        scale = _variable(f"{name}/scale", architecture.width)
        bias = _variable(f"{name}/bias", architecture.width)
        return common_layers.layer_norm_compute(hidden, architecture.epsilon, scale, bias)

    def _apply_dropout(self, values: Any) -> Any:
        if not self.dropout:
            return values
        return common_layers.dropout_with_broadcast_dims(values, 1.0 - self.dropout)


def _variable(name: str, *shape: int, trainable: bool = True) -> Any:
    """Return the variable `name` of the current scope, initialized to zeros."""
    return tf.get_variable(name, shape, initializer=tf.zeros_initializer(), trainable=trainable)


def _dense(name: str, inputs: Any, units: int) -> Any:
    """Apply a dense layer without activation, with the kernel and bias variables under `name`."""
    kernel = _variable(f"{name}/kernel", int(inputs.shape[1]), units)
    return tf.nn.bias_add(tf.matmul(inputs, kernel), _variable(f"{name}/bias", units))
