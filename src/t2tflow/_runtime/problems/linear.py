"""The default text classifier: logistic regression on TF-IDF features, trained in mini-batches.

Normally each hash bucket has a weight for every class. With many classes, such a table would leave
room for too few buckets. The model is then *sparse*: a bucket has weights only for the classes that
its terms occur with, which `_runtime/training/sparse_weights.py` chooses before the first step.
"""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_hparams, modalities
from tensor2tensor.utils import registry

from t2tflow._runtime.problems.base import build_hparams_set
from t2tflow._runtime.problems.labels import labels_of_batch
from t2tflow._runtime.problems.terms import NUM_TERM_KINDS, TermModel, count_terms
from t2tflow.errors import InputError

# The gradient is the sum over the batch divided by this number, whatever the real batch size.
_REFERENCE_BATCH_SIZE = 64
# The bias is the weight of a term that every text has, with this value unless an hparam sets it.
_BIAS_FEATURE_VALUE = 0.1
# With this factor, a learning_rate_constant that suits Adam in the other classifiers suits Adagrad.
_LEARNING_RATE_FACTOR = 0.7 / 0.003
# The shares of words, 4-grams and bigrams in the squared norm of a sparse model's features. Among
# thousands of classes, some always share a text's 4-grams or bigrams by chance.
_SPARSE_KIND_SHARES = (4 / 6, 1 / 6, 1 / 6)

# A sparse model's variables hold a matrix of [buckets, classes] in compressed sparse row format.
SPARSE_OFFSETS = "sparse_offsets"
SPARSE_CLASSES = "sparse_classes"
SPARSE_WEIGHTS = "sparse_weights"


@registry.register_model("t2tflow_linear")
class Linear(TermModel):
    """Logistic regression on hashed TF-IDF features, with document frequencies counted online."""

    @property
    def _num_sparse_weights(self) -> int:
        """How many weights a sparse model has room for, or 0. Stored runs may lack the hparam."""
        return int(self.hparams.get("num_sparse_weights", 0))

    def bottom(self, features: Any) -> Any:
        """Return the features unchanged, because the body works on token ids."""
        return features

    def body(self, features: Any) -> Any:
        """Return the TF-IDF features as a sparse matrix of the shape [batch, num_buckets].

        Within each row, each kind of term is normalized by itself.
        """
        num_buckets = self.hparams.num_buckets
        batch_size = tf.shape(features["inputs"], out_type=tf.int64)[0]
        if num_buckets < 4:
            raise InputError("The hparam num_buckets is below 4.", "Raise it with --hparams.")
        ids = tf.layers.flatten(features["inputs"])
        self._check_gives_labels()
        terms = count_terms(ids, self.input_subwords(), num_buckets)
        # A term that training never saw gets the weight 0, so that it does not dilute the others.
        # A sparse model has many such terms, and a lone chance match among them has to be diluted.
        ignores_unseen = not self._num_sparse_weights
        values = self.tf_idf(terms, batch_size, num_buckets, ignores_unseen=ignores_unseen)
        if self._num_sparse_weights:
            values *= tf.gather(
                tf.sqrt(NUM_TERM_KINDS * tf.constant(_SPARSE_KIND_SHARES)), terms.kinds
            )
        values = tf.nn.dropout(values, rate=self.hparams.dropout)
        indices = tf.stack([terms.rows, terms.buckets], 1)
        return tf.SparseTensor(indices, values, [batch_size, num_buckets])

    def top(self, body_output: Any, features: Any) -> Any:
        """Return the logits of the sparse features, in the shape [batch, 1, 1, 1, classes]."""
        hparams = self.hparams
        num_classes = self._problem_hparams.vocab_size["targets"]
        zeros = tf.zeros_initializer()
        with tf.variable_scope(f"class_label_modality_{num_classes}_{hparams.hidden_size}"):
            if self._num_sparse_weights:
                logits = self._apply_sparse_weights(body_output, num_classes)
            else:
                shape = [hparams.num_buckets, num_classes]
                weights = tf.get_variable("weights", shape, initializer=zeros)
                logits = self.multiply(body_output, weights)
            bias = tf.get_variable("bias", [num_classes], initializer=zeros)
            _, labels = labels_of_batch(getattr(hparams, "problem", None), features["targets"])
            class_counts = self.running_count(
                "examples", num_classes, labels, tf.range(num_classes)
            )

        logits += hparams.get("bias_feature", _BIAS_FEATURE_VALUE) * bias
        if self.is_training:
            # Logit adjustment: a rare class has to win by more, so its few examples teach more.
            logits += hparams.class_balance * tf.log1p(class_counts)
        return tf.reshape(logits, [-1, 1, 1, 1, num_classes])

    def _apply_sparse_weights(self, tf_idf: Any, num_classes: int) -> Any:
        """Return the product of `tf_idf` and the sparse matrix of weights."""
        zeros = tf.zeros_initializer()
        size = self._num_sparse_weights
        num_offsets = self.hparams.num_buckets + 1
        offsets = tf.get_variable(SPARSE_OFFSETS, [num_offsets], tf.int32, zeros, trainable=False)
        classes = tf.get_variable(SPARSE_CLASSES, [size], tf.int32, zeros, trainable=False)
        weights = tf.get_variable(SPARSE_WEIGHTS, [size], initializer=zeros)

        # The terms that dropout has left out need no work.
        tf_idf = tf.sparse.retain(tf_idf, tf_idf.values > 0)
        rows, buckets = tf.unstack(tf.to_int32(tf_idf.indices), axis=1)
        spans = tf.ragged.range(tf.gather(offsets, buckets), tf.gather(offsets, buckets + 1))
        positions, terms = spans.values, spans.value_rowids()

        products = tf.gather(weights, positions) * tf.gather(tf_idf.values, terms)
        cells = tf.gather(rows, terms) * num_classes + tf.gather(classes, positions)
        num_cells = tf_idf.dense_shape[0] * num_classes
        sums = tf.math.unsorted_segment_sum(products, cells, num_cells)
        return tf.reshape(sums, [-1, num_classes])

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

    def _check_gives_labels(self) -> None:
        """Raise `InputError` unless the problem's targets are class labels."""
        if self._problem_hparams.modality.get("targets") != modalities.ModalityType.CLASS_LABEL:
            raise InputError(
                "t2tflow_linear takes subwords and gives a label, and this problem does not.",
                "Choose another --model.",
            )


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
