"""The default text classifier: logistic regression on TF-IDF, learnt a batch at a time.

The terms of a batch of texts: words, pairs of words, and runs of four characters.

They are spelt out from the subwords inside the graph, so the data set and the export's inputs are
those of any other model. Each is hashed to a bucket. Checkpoints depend on every number here.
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

from t2tflow._config.text import UNSPACED
from t2tflow._runtime.problems.base import build_hparams_set
from t2tflow.errors import InputError

KINDS = 3
# Where no space shows the end of a word, each subword counts as one.
_ENDS_A_WORD = re.compile(f"_$|[{UNSPACED}]")
_PRIME = 2**31 - 1
_MULTIPLIERS = (1_274_126_177, 668_265_263, 1_540_483_477, 374_761_393)


class Terms(NamedTuple):
    """One entry for each bucket that a text has a term in."""

    texts: Any
    buckets: Any
    kinds: Any
    counts: Any


def find_terms(ids: Any, subwords: Sequence[str], num_buckets: int) -> Terms:
    """`ids` has a row for each text, padded with 0."""
    spellings = ["_" if n == EOS_ID else subword for n, subword in enumerate(subwords)]
    places = tf.where(tf.not_equal(ids, 0))
    tokens, texts = tf.gather_nd(ids, places), places[:, 0]
    words, of_words = _words(tokens, texts, spellings)
    letters, of_letters = _letters(tokens, texts, spellings)
    # This changes after each word and each text, and no run of letters reaches across that.
    spaced = of_letters + tf.cumsum(tf.to_int64(tf.equal(letters, ord("_"))), exclusive=True)
    # Each kind has buckets of its own, so that the many rare pairs do not blur the words.
    quarter = num_buckets // 4
    keys = [
        of_words * num_buckets + _hashed(words, of_words, 1) % quarter,
        of_letters * num_buckets + quarter + _hashed(letters, spaced, 4) % quarter,
        of_words * num_buckets + 2 * quarter + _hashed(words, of_words, 2) % (2 * quarter),
    ]
    found, _, counts = tf.unique_with_counts(tf.concat(keys, 0))
    buckets = found % num_buckets
    return Terms(found // num_buckets, buckets, tf.minimum(buckets // quarter, KINDS - 1), counts)


def _words(tokens: Any, texts: Any, spellings: Sequence[str]) -> tuple[Any, Any]:
    """A number for each word, and its text."""
    ends = np.array([bool(_ENDS_A_WORD.search(each)) for each in spellings], np.int64)
    hashes = np.array([zlib.crc32(each.encode()) for each in spellings], np.int64)
    goes_on = _earlier(1 - tf.gather(ends, tokens), texts, 1)
    firsts, word_of = tf.where(tf.equal(goes_on, 0))[:, 0], tf.cumsum(1 - goes_on) - 1
    places = tf.range(tf.size(tokens, out_type=tf.int64)) - tf.gather(firsts, word_of)
    sums = tf.math.segment_sum(tf.gather(hashes, tokens) * (places + 1) % _PRIME, word_of)
    return sums % _PRIME, tf.gather(texts, firsts)


def _letters(tokens: Any, texts: Any, spellings: Sequence[str]) -> tuple[Any, Any]:
    """The code point of each character, and its text. T2T's mark for a word's end is one."""
    sizes = np.array(list(map(len, spellings)), np.int64)
    points = np.array(list(map(ord, "".join(spellings))), np.int64)
    ends = tf.gather(sizes.cumsum(), tokens)
    spans = tf.ragged.range(ends - tf.gather(sizes, tokens), ends)
    return tf.gather(points, spans.values), tf.gather(texts, spans.value_rowids())


def _hashed(values: Any, groups: Any, length: int) -> Any:
    """A number for the run of `length` values that ends at each."""
    total = values * _MULTIPLIERS[0]
    for back in range(1, length):
        total += _earlier(values, groups, back) * _MULTIPLIERS[back]
    return total % _PRIME


def _earlier(values: Any, groups: Any, back: int) -> Any:
    """What stands `back` places before each value, or 0 before the start of its group."""
    values, owners = (tf.pad(each, [[back, 0]])[:-back] for each in (values, groups))
    return values * tf.cast(tf.equal(owners, groups), values.dtype)


_USUAL_BATCH = 64
# The bias is the weight of a term that every text has.
_VALUE_OF_BIAS = 0.1
# So that a learning_rate_constant that suits the other classifiers suits this one.
_TIMES_ADAMS_RATE = 0.7 / 0.003


@registry.register_model("t2tflow_linear")
class Linear(t2t_model.T2TModel):
    # With all-reduce only the leader's counts of terms are saved, so it has to see every shard.
    needs_all_shards = True

    def bottom(self, features: Any) -> Any:
        return features

    def body(self, features: Any) -> Any:
        """A sparse matrix of texts by buckets, in which each kind of term has the same norm."""
        size, count = self.hparams.num_buckets, tf.shape(features["inputs"], out_type=tf.int64)[0]
        if size < 4:
            raise InputError("The hparam num_buckets is below 4.", "Raise it with --hparams.")
        ids = tf.layers.flatten(features["inputs"])
        terms = find_terms(ids, self._subwords(), size)
        found_in = self._tally("document_frequencies", size, terms.buckets, terms.buckets)
        documents = self._tally("document_count", 1, tf.zeros([count], tf.int64), 0)
        if self.is_training:
            found_in, documents = found_in + 1, documents + tf.to_float(count)
        # A term that training never saw says nothing, and must not dilute the others.
        rarity = tf.sign(found_in) * (1 + tf.log((documents + 1) / (found_in + 1)))
        values = (1 + tf.log(tf.to_float(terms.counts))) * rarity
        groups = terms.texts * KINDS + terms.kinds
        squares = tf.math.unsorted_segment_sum(tf.square(values), groups, count * KINDS)
        values *= tf.gather(tf.rsqrt(tf.maximum(KINDS * squares, 1)), groups)
        values = tf.nn.dropout(values, rate=self.hparams.dropout)
        return tf.SparseTensor(tf.stack([terms.texts, terms.buckets], 1), values, [count, size])

    def top(self, body_output: Any, features: Any) -> Any:
        hparams, classes = self.hparams, self._problem_hparams.vocab_size["targets"]
        zeros = tf.zeros_initializer()
        with tf.variable_scope(f"class_label_modality_{classes}_{hparams.hidden_size}"):
            weights = tf.get_variable("weights", [hparams.num_buckets, classes], initializer=zeros)
            bias = tf.get_variable("bias", [classes], initializer=zeros)
            examples = self._tally("examples", classes, features["targets"], tf.range(classes))
        # Only the rows that the batch needs are fetched and updated.
        buckets, columns = tf.unique(body_output.indices[:, 1], tf.int64)
        matrix = tf.SparseTensor(
            tf.stack([body_output.indices[:, 0], columns], 1),
            body_output.values,
            [body_output.dense_shape[0], tf.size(buckets, out_type=tf.int64)],
        )
        logits = tf.sparse.sparse_dense_matmul(matrix, tf.gather(weights, buckets))
        logits += _VALUE_OF_BIAS * bias
        if self.is_training:
            # Logit adjustment: a rare class has to win by more, so its few examples teach more.
            logits += hparams.class_balance * tf.log1p(examples)
        return tf.reshape(logits, [-1, 1, 1, 1, classes])

    def loss(self, logits: Any, features: Any) -> Any:
        total, count = super().loss(logits, features)
        if not self.is_training:
            return total, count
        # The value is the mean. In the gradient, a text counts the same in a batch of any size.
        scaled = total / _USUAL_BATCH
        return scaled + tf.stop_gradient(total / count - scaled), tf.constant(1.0)

    def optimize(self, *args: Any, **kwargs: Any) -> Any:
        """T2T's cast would make the gradient dense, and each step as slow as the table is large."""
        cast = common_layers.cast_like

        def cast_if_dense(gradient: Any, variable: Any) -> Any:
            return gradient if isinstance(gradient, tf.IndexedSlices) else cast(gradient, variable)

        with patch.object(common_layers, "cast_like", cast_if_dense):
            return super().optimize(*args, **kwargs)

    def _subwords(self) -> list[str]:
        encoder = self._problem_hparams.vocabulary.get("inputs")
        gives = self._problem_hparams.modality.get("targets")
        if gives != modalities.ModalityType.CLASS_LABEL or not hasattr(
            encoder, "all_subtoken_strings"
        ):
            raise InputError(
                "t2tflow_linear takes subwords and gives a label, and this problem does not.",
                "Choose another --model.",
            )
        return list(encoder.all_subtoken_strings)

    def _tally(self, name: str, size: int, seen: Any, asked: Any) -> Any:
        """How often training met each of `asked` before this batch, in which it meets `seen`.

        Counting along needs no pass over the data, and a cluster or a child simply counts on.
        """
        tally = tf.get_variable(name, [size], initializer=tf.zeros_initializer(), trainable=False)
        before = tf.gather(tally, asked)
        if self.is_training:
            with tf.control_dependencies([before]):
                update = tf.scatter_add(tally, seen, tf.ones_like(seen, tf.float32))
            tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update.op)
        return before


@registry.register_optimizer
def t2tflow_adagrad(learning_rate: Any, hparams: Any) -> Any:
    """Plain gradient descent for a rare term, and ever smaller steps for a frequent one."""
    start = hparams.adagrad_start / _USUAL_BATCH**2
    return tf.train.AdagradOptimizer(_TIMES_ADAMS_RATE * learning_rate, start)


@registry.register_hparams
def t2tflow_linear() -> Any:
    return build_hparams_set("t2tflow_linear", common_hparams.basic_params1())
