"""The default text classifier: logistic regression on TF-IDF, learnt a batch at a time."""

from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_hparams, common_layers, modalities
from tensor2tensor.utils import registry, t2t_model

from t2tflow._runtime.problems.base import build_hparams_set
from t2tflow._runtime.problems.terms import KINDS, find_terms
from t2tflow.errors import InputError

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
