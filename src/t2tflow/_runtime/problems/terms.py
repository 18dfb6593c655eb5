"""Extracts terms from subword ids as TensorFlow operations, for the models that weigh them.

There are three kinds of term: words, character 4-grams and word bigrams. The graph reconstructs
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
from tensor2tensor.layers import common_layers
from tensor2tensor.utils import t2t_model

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow.errors import InputError

NUM_TERM_KINDS = 3
WORD_KIND = 0
# In a script without spaces, each subword counts as a word.
_ENDS_A_WORD = re.compile(f"_$|[{UNSEGMENTED_SCRIPTS}]")
_HASH_PRIME = 2**31 - 1
# There is one multiplier for each position in an n-gram.
_HASH_MULTIPLIERS = (1_274_126_177, 668_265_263, 1_540_483_477, 374_761_393)


class TermCounts(NamedTuple):
    """Parallel tensors with one entry for each pair of a text and a bucket that it has terms in."""

    rows: Any
    """The text's index in the batch."""
    buckets: Any
    kinds: Any
    """0 for words, 1 for character 4-grams and 2 for word bigrams."""
    counts: Any
    """How many of the text's terms fall into the bucket."""

    def masked(self, keep: Any) -> "TermCounts":
        """Return only the entries for which the boolean tensor `keep` is true."""
        return TermCounts(*(tf.boolean_mask(values, keep) for values in self))


class TermModel(t2t_model.T2TModel):
    """The base of the models that multiply a text's TF-IDF weights by a table of buckets."""

    # With all-reduce only the leader's counts of terms are saved, so it has to see every shard.
    needs_all_shards = True
    has_sparse_gradients = True

    def input_subwords(self) -> list[str]:
        """Return the input vocabulary's subwords in the order of their ids, or raise InputError."""
        encoder = self._problem_hparams.vocabulary.get("inputs")
        if not hasattr(encoder, "all_subtoken_strings"):
            raise InputError(
                f"{self.name} takes subwords, and this problem does not.", "Choose another --model."
            )
        return list(encoder.all_subtoken_strings)

    def tf_idf(
        self, terms: TermCounts, num_texts: Any, num_buckets: int, *, ignores_unseen: bool
    ) -> Any:
        """Return the weight of each entry of `terms`. A text's kinds of term are normalized apart.

        With `ignores_unseen`, a term that training never saw gets the weight 0.
        """
        frequencies = self.running_count(
            "document_frequencies", num_buckets, terms.buckets, terms.buckets
        )
        documents = self.running_count("document_count", 1, tf.zeros([num_texts], tf.int64), 0)
        if self.is_training:
            frequencies = frequencies + 1
            documents = documents + tf.to_float(num_texts)
        idf = 1 + tf.log((documents + 1) / (frequencies + 1))
        if ignores_unseen:
            idf *= tf.sign(frequencies)
        values = (1 + tf.log(tf.to_float(terms.counts))) * idf

        segments = terms.rows * NUM_TERM_KINDS + terms.kinds
        squared_norms = tf.math.unsorted_segment_sum(
            tf.square(values), segments, num_texts * NUM_TERM_KINDS
        )
        return values * tf.gather(tf.rsqrt(tf.maximum(NUM_TERM_KINDS * squared_norms, 1)), segments)

    def multiply(self, weights: Any, table: Any) -> Any:
        """Return the product of a sparse matrix of [texts, buckets] and a dense table."""
        # Only the rows that the batch needs are fetched and updated.
        buckets, columns = tf.unique(weights.indices[:, 1], tf.int64)
        matrix = tf.SparseTensor(
            tf.stack([weights.indices[:, 0], columns], 1),
            weights.values,
            [weights.dense_shape[0], tf.size(buckets, out_type=tf.int64)],
        )
        return tf.sparse.sparse_dense_matmul(matrix, tf.gather(table, buckets))

    def running_count(self, name: str, size: int, observed: Any, queried: Any) -> Any:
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


def count_terms(ids: Any, subwords: Sequence[str], num_buckets: int) -> TermCounts:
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
    return TermCounts(
        rows=unique_keys // num_buckets,
        buckets=buckets,
        kinds=tf.minimum(buckets // quarter, NUM_TERM_KINDS - 1),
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
