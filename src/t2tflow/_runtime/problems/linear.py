"""The default text classifier: logistic regression on TF-IDF features, trained in mini-batches.

There are three kinds of term: words, word bigrams and character 4-grams. The graph reconstructs
them from subword ids, so the dataset and the export's inputs are the same as for any other model.
Each term is hashed to a bucket. Checkpoints depend on every number in this hashing.
"""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.text_encoder import EOS_ID
from tensor2tensor.layers import common_hparams, common_layers, modalities
from tensor2tensor.utils import registry, t2t_model

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._runtime.problems.base import build_hparams_set
from t2tflow.errors import InputError

_NUM_TERM_KINDS = 3
# In a script without spaces, each subword counts as a word.
_ENDS_A_WORD = re.compile(f"_$|[{UNSEGMENTED_SCRIPTS}]")
_HASH_PRIME = 2**31 - 1
# There is one multiplier for each position in an n-gram.
_HASH_MULTIPLIERS = (1_274_126_177, 668_265_263, 1_540_483_477, 374_761_393)
# The gradient is the sum over the batch divided by this number, whatever the real batch size.
_REFERENCE_BATCH_SIZE = 64
# The bias is the weight of a term that every text has, with this value.
_BIAS_FEATURE_VALUE = 0.1
# With this factor, a learning_rate_constant that suits Adam in the other classifiers suits Adagrad.
_LEARNING_RATE_FACTOR = 0.7 / 0.003


@registry.register_model("t2tflow_linear")
class Linear(t2t_model.T2TModel):
    """Logistic regression on hashed TF-IDF features, with document frequencies counted online."""

    # With all-reduce only the leader's counts of terms are saved, so it has to see every shard.
    needs_all_shards = True

    def bottom(self, features: Any) -> Any:
        """Return the features unchanged, because the body works on token ids."""
        return features

    def body(self, features: Any) -> Any:
        """Return the TF-IDF features as a sparse matrix of the shape [batch, num_buckets].

        Within each row, each kind of term has the same norm.
        """
        num_buckets = self.hparams.num_buckets
        batch_size = tf.shape(features["inputs"], out_type=tf.int64)[0]
        if num_buckets < 4:
            raise InputError("The hparam num_buckets is below 4.", "Raise it with --hparams.")
        ids = tf.layers.flatten(features["inputs"])
        terms = _count_terms(ids, self._input_subwords(), num_buckets)

        frequencies = self._running_count(
            "document_frequencies", num_buckets, terms.buckets, terms.buckets
        )
        documents = self._running_count("document_count", 1, tf.zeros([batch_size], tf.int64), 0)
        if self.is_training:
            frequencies = frequencies + 1
            documents = documents + tf.to_float(batch_size)
        # A term that training never saw gets the weight 0, so that it does not dilute the others.
        idf = tf.sign(frequencies) * (1 + tf.log((documents + 1) / (frequencies + 1)))
        values = (1 + tf.log(tf.to_float(terms.counts))) * idf

        segments = terms.rows * _NUM_TERM_KINDS + terms.kinds
        squared_norms = tf.math.unsorted_segment_sum(
            tf.square(values), segments, batch_size * _NUM_TERM_KINDS
        )
        values *= tf.gather(tf.rsqrt(tf.maximum(_NUM_TERM_KINDS * squared_norms, 1)), segments)
        values = tf.nn.dropout(values, rate=self.hparams.dropout)
        indices = tf.stack([terms.rows, terms.buckets], 1)
        return tf.SparseTensor(indices, values, [batch_size, num_buckets])

    def top(self, body_output: Any, features: Any) -> Any:
        """Return the logits of the sparse features, in the shape [batch, 1, 1, 1, classes]."""
        hparams = self.hparams
        num_classes = self._problem_hparams.vocab_size["targets"]
        zeros = tf.zeros_initializer()
        with tf.variable_scope(f"class_label_modality_{num_classes}_{hparams.hidden_size}"):
            shape = [hparams.num_buckets, num_classes]
            weights = tf.get_variable("weights", shape, initializer=zeros)
            bias = tf.get_variable("bias", [num_classes], initializer=zeros)
            class_counts = self._running_count(
                "examples", num_classes, features["targets"], tf.range(num_classes)
            )

        # Only the rows that the batch needs are fetched and updated.
        buckets, columns = tf.unique(body_output.indices[:, 1], tf.int64)
        matrix = tf.SparseTensor(
            tf.stack([body_output.indices[:, 0], columns], 1),
            body_output.values,
            [body_output.dense_shape[0], tf.size(buckets, out_type=tf.int64)],
        )
        logits = tf.sparse.sparse_dense_matmul(matrix, tf.gather(weights, buckets))
        logits += _BIAS_FEATURE_VALUE * bias
        if self.is_training:
            # Logit adjustment: a rare class has to win by more, so its few examples teach more.
            logits += hparams.class_balance * tf.log1p(class_counts)
        return tf.reshape(logits, [-1, 1, 1, 1, num_classes])

    def loss(self, logits: Any, features: Any) -> Any:
        """Return the loss as T2T's pair of a numerator and a denominator.

        In training, the value is the mean loss, but the gradient is scaled so that a text has the
        same weight in a batch of any size.
        """
        total, count = super().loss(logits, features)
        if not self.is_training:
            return total, count
        scaled = total / _REFERENCE_BATCH_SIZE
        return scaled + tf.stop_gradient(total / count - scaled), tf.constant(1.0)

    def optimize(self, *args: Any, **kwargs: Any) -> Any:
        """Return T2T's training op, but with sparse gradients kept sparse.

        T2T casts each gradient, which would make it dense, so that every step would take time in
        proportion to the whole weight table.
        """
        t2t_cast_like = common_layers.cast_like

        def cast_if_dense(gradient: Any, variable: Any) -> Any:
            if isinstance(gradient, tf.IndexedSlices):
                return gradient
            return t2t_cast_like(gradient, variable)

        with patch.object(common_layers, "cast_like", cast_if_dense):
            return super().optimize(*args, **kwargs)

    def _input_subwords(self) -> list[str]:
        """Return the input vocabulary's subwords, in the order of their ids.

        Raises `InputError` unless the problem maps subwords to a class label.
        """
        encoder = self._problem_hparams.vocabulary.get("inputs")
        target_modality = self._problem_hparams.modality.get("targets")
        has_labels = target_modality == modalities.ModalityType.CLASS_LABEL
        if not has_labels or not hasattr(encoder, "all_subtoken_strings"):
            raise InputError(
                "t2tflow_linear takes subwords and gives a label, and this problem does not.",
                "Choose another --model.",
            )
        return list(encoder.all_subtoken_strings)

    def _running_count(self, name: str, size: int, observed: Any, queried: Any) -> Any:
        """Return how often training saw each index in `queried` before this batch.

        The counts are the variable `name`, to which a training step adds the indices in `observed`.
        Counting while training needs no pass over the data, and a cluster or a fine-tuned child
        simply continues the count.
        """
        counts = tf.get_variable(name, [size], initializer=tf.zeros_initializer(), trainable=False)
        before = tf.gather(counts, queried)
        if self.is_training:
            with tf.control_dependencies([before]):
                update = tf.scatter_add(counts, observed, tf.ones_like(observed, tf.float32))
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update.op)
        return before


@registry.register_optimizer
def t2tflow_adagrad(learning_rate: Any, hparams: Any) -> Any:
    """Return the linear model's Adagrad optimizer.

    It acts as plain gradient descent for a rare term, and takes ever smaller steps for a frequent
    one.
    """
    initial_accumulator = hparams.adagrad_start / _REFERENCE_BATCH_SIZE**2
    return tf.train.AdagradOptimizer(_LEARNING_RATE_FACTOR * learning_rate, initial_accumulator)


@registry.register_hparams
def t2tflow_linear() -> Any:
    """Return the default hparams of the linear model."""
    return build_hparams_set("t2tflow_linear", common_hparams.basic_params1())


class _TermCounts(NamedTuple):
    """Parallel tensors with one entry for each pair of a text and a bucket that it has terms in."""

    rows: Any
    """The text's index in the batch."""
    buckets: Any
    kinds: Any
    """0 for words, 1 for character 4-grams and 2 for word bigrams."""
    counts: Any
    """How many of the text's terms fall into the bucket."""


def _count_terms(ids: Any, subwords: Sequence[str], num_buckets: int) -> _TermCounts:
    """Hash the terms of each text to buckets, and count them.

    `ids` has a row of subword ids for each text, padded with 0.
    """
    subword_texts = ["_" if index == EOS_ID else text for index, text in enumerate(subwords)]
    indices = tf.where(tf.not_equal(ids, 0))
    tokens = tf.gather_nd(ids, indices)
    rows = indices[:, 0]
    words, word_rows = _hash_words(tokens, rows, subword_texts)
    characters, character_rows = _expand_to_characters(tokens, rows, subword_texts)
    # This id changes after each word and each text, so that no character n-gram crosses either.
    word_ids = character_rows + tf.cumsum(
        tf.to_int64(tf.equal(characters, ord("_"))), exclusive=True
    )

    # Each kind of term has its own buckets, so that the many rare bigrams do not blur the words.
    quarter = num_buckets // 4
    keys = [
        word_rows * num_buckets + _hash_ngrams(words, word_rows, 1) % quarter,
        character_rows * num_buckets + quarter + _hash_ngrams(characters, word_ids, 4) % quarter,
        word_rows * num_buckets + 2 * quarter + _hash_ngrams(words, word_rows, 2) % (2 * quarter),
    ]
    unique_keys, _, counts = tf.unique_with_counts(tf.concat(keys, 0))
    buckets = unique_keys % num_buckets
    return _TermCounts(
        rows=unique_keys // num_buckets,
        buckets=buckets,
        kinds=tf.minimum(buckets // quarter, _NUM_TERM_KINDS - 1),
        counts=counts,
    )


def _hash_words(tokens: Any, rows: Any, subword_texts: Sequence[str]) -> tuple[Any, Any]:
    """Group subword ids into words, and return each word's hash and its row in the batch."""
    ends_word = np.array([bool(_ENDS_A_WORD.search(text)) for text in subword_texts], np.int64)
    hashes = np.array([zlib.crc32(text.encode()) for text in subword_texts], np.int64)

    continues_word = _shift_within_groups(1 - tf.gather(ends_word, tokens), rows, 1)
    word_starts = tf.where(tf.equal(continues_word, 0))[:, 0]
    word_ids = tf.cumsum(1 - continues_word) - 1
    offsets = tf.range(tf.size(tokens, out_type=tf.int64)) - tf.gather(word_starts, word_ids)
    sums = tf.math.segment_sum(tf.gather(hashes, tokens) * (offsets + 1) % _HASH_PRIME, word_ids)
    return sums % _HASH_PRIME, tf.gather(rows, word_starts)


def _expand_to_characters(tokens: Any, rows: Any, subword_texts: Sequence[str]) -> tuple[Any, Any]:
    """Expand subword ids into characters, and return each one's code point and row in the batch.

    The underscore with which T2T ends a word counts as a character.
    """
    lengths = np.array(list(map(len, subword_texts)), np.int64)
    code_points = np.array(list(map(ord, "".join(subword_texts))), np.int64)
    ends = tf.gather(lengths.cumsum(), tokens)
    spans = tf.ragged.range(ends - tf.gather(lengths, tokens), ends)
    return tf.gather(code_points, spans.values), tf.gather(rows, spans.value_rowids())


def _hash_ngrams(values: Any, groups: Any, n: int) -> Any:
    """Return the hash of the n-gram that ends at each value. No n-gram crosses between groups."""
    total = values * _HASH_MULTIPLIERS[0]
    for distance in range(1, n):
        total += _shift_within_groups(values, groups, distance) * _HASH_MULTIPLIERS[distance]
    return total % _HASH_PRIME


def _shift_within_groups(values: Any, groups: Any, distance: int) -> Any:
    """Return the value `distance` positions before each one, or 0 if that is in another group."""
    shifted_values = tf.pad(values, [[distance, 0]])[:-distance]
    shifted_groups = tf.pad(groups, [[distance, 0]])[:-distance]
    return shifted_values * tf.cast(tf.equal(shifted_groups, groups), shifted_values.dtype)
