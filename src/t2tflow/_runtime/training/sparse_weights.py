"""Chooses the pairs of a hash bucket and a class that get a weight in a sparse linear model.

One pass over the training data finds the classes that each bucket's terms occur with. The result is
stored in the model's variables, so every trainer, checkpoint and export has the same layout.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from scipy.sparse import csr_array

from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values
from t2tflow._runtime.problems.labels import labels_of_batch
from t2tflow._runtime.problems.linear import SPARSE_CLASSES, SPARSE_OFFSETS, SPARSE_WEIGHTS
from t2tflow._runtime.problems.terms import WORD_KIND, TermCounts, count_terms
from t2tflow.errors import InputError

# This bounds the work of a step. A term that occurs with more classes says little about most.
_MAX_CLASSES_PER_BUCKET = 64
_TOKENS_PER_BATCH = 2**17
# The pass counts this many times as many pairs as the model has room for, and forgets the rarest.
_SPARE_ROOM_FACTOR = 2


def choose_sparse_weights(
    values: Values, hparams: Any, channel: Channel, parent_labels: Sequence[str] = ()
) -> Values:
    """Return a sparse linear model's variables for step 0, or nothing for any other model.

    A child's `values` hold its parent's matrix, whose columns are the `parent_labels`. The child
    keeps those weights for the labels that it has too, and its own pairs start from 0. Raises
    `InputError` if `values` hold any other weights, since their layout is unknown.
    """
    suffix = f"/{SPARSE_WEIGHTS}"
    scope = next((name.removesuffix(suffix) for name in values if name.endswith(suffix)), None)
    if scope is None or not hparams.get("num_sparse_weights"):
        return {}

    channel.heartbeat.activity = "finding the terms of each class"
    names = [f"{scope}/{name}" for name in (SPARSE_WEIGHTS, SPARSE_CLASSES, SPARSE_OFFSETS)]
    capacity = hparams.num_sparse_weights
    num_classes = hparams.problem_hparams.vocab_size["targets"]
    shape = (hparams.num_buckets, num_classes)

    inherited = csr_array(shape, dtype=np.float32)
    if parent_labels:
        labels = hparams.problem_hparams.vocabulary["targets"].decode_list(range(num_classes))
        arrays = tuple(values[name] for name in names)
        parent = csr_array(arrays, shape=(hparams.num_buckets, len(parent_labels)))
        inherited = parent @ _label_mapping(parent_labels, labels)
    elif values[names[0]].any():
        raise InputError(
            "warm_start_from loads a sparse classifier's weights without the terms and classes "
            "that they belong to.",
            "Give that model as --init-from instead.",
        )

    scores = _score_pairs(_read_terms(hparams, channel), shape, _SPARE_ROOM_FACTOR * capacity)
    chosen = _keep_best(_keep_best_of_each_row(scores + abs(inherited)), capacity)
    weights = np.zeros(capacity, np.float32)
    if inherited.nnz and chosen.nnz:
        inherited.sort_indices()
        weights[: chosen.nnz] = inherited[_row_of_each_entry(chosen), chosen.indices]
    classes = np.pad(chosen.indices, (0, capacity - chosen.nnz))

    channel.note(f"train: {chosen.nnz:,} pairs of a term and a class have a weight")
    layout = (weights, classes.astype(np.int32), chosen.indptr.astype(np.int32))
    return dict(zip(names, layout, strict=True))


def _label_mapping(parent_labels: Sequence[str], labels: Sequence[str]) -> Any:
    """Return the matrix that has a 1 where a parent's label, by row, is a child's, by column."""
    _, rows, columns = np.intersect1d(
        np.array(parent_labels, object), np.array(labels, object), return_indices=True
    )
    ones = np.ones(len(rows), np.float32)
    return csr_array((ones, (rows, columns)), shape=(len(parent_labels), len(labels)))


def _read_terms(hparams: Any, channel: Channel) -> Iterator[tuple[TermCounts, Any]]:
    """Yield the terms of each training batch, and the row and the class id of each of its labels.

    This uses a separate graph, which keeps the work off a cluster's servers.
    """
    subwords = hparams.problem_hparams.vocabulary["inputs"].all_subtoken_strings
    boundaries = [2**power for power in range(5, _TOKENS_PER_BATCH.bit_length())]
    batch_sizes = [*(_TOKENS_PER_BATCH // length for length in boundaries), 1]
    with tf.Graph().as_default() as graph:
        examples = hparams.problem.dataset(
            tf.estimator.ModeKeys.TRAIN, hparams.data_dir, hparams=hparams, shuffle_files=False
        )
        batches = examples.bucket_by_sequence_length(
            lambda example: tf.size(example["inputs"]), boundaries, batch_sizes
        )
        iterator = tf.data.make_initializable_iterator(batches)
        batch = iterator.get_next()
        terms = count_terms(batch["inputs"], subwords, hparams.num_buckets)
        labels = labels_of_batch(hparams.problem, batch["targets"])

    with tf.Session(graph=graph, config=tf.ConfigProto(device_count={"GPU": 0})) as session:
        session.run(iterator.initializer)
        while True:
            try:
                yield session.run((terms, labels))
            except tf.errors.OutOfRangeError:
                return
            channel.heartbeat.scored_batches += 1


def _score_pairs(
    batches: Iterator[tuple[TermCounts, Any]], shape: tuple[int, int], max_pairs: int
) -> Any:
    """Return a sparse matrix that tells how typical each bucket is of each class.

    A column is the sum of the class's texts, each as a unit vector, divided by the square root of
    their number. A 4-gram or bigram that only one text has is left out, as it adds mostly noise.
    """
    sums = csr_array(shape, dtype=np.float32)
    class_sizes = np.zeros(shape[1], np.int64)
    ngram_frequencies = np.zeros(shape[0], np.int64)
    for terms, (rows, labels) in batches:
        lengths = np.bincount(terms.rows)
        shares = lengths[terms.rows].astype(np.float32) ** -0.5
        by_text = csr_array((shares, (terms.buckets, terms.rows)), shape=(shape[0], len(lengths)))
        ones = np.ones(len(rows), np.float32)
        sums += by_text @ csr_array((ones, (rows, labels)), shape=(len(lengths), shape[1]))
        if sums.nnz > max_pairs:
            sums = _keep_best(sums, max_pairs * 3 // 4)
        class_sizes += np.bincount(labels, minlength=shape[1])
        ngrams = terms.buckets[terms.kinds != WORD_KIND]
        ngram_frequencies += np.bincount(ngrams, minlength=shape[0])

    sums.data /= np.sqrt(class_sizes[sums.indices])
    return _masked(sums, ngram_frequencies[_row_of_each_entry(sums)] != 1)


def _keep_best_of_each_row(scores: Any) -> Any:
    """Return a sparse matrix with only the `_MAX_CLASSES_PER_BUCKET` best entries of each row."""
    rows = _row_of_each_entry(scores)
    ranks = np.empty(scores.nnz, np.int64)
    ranks[np.lexsort((-scores.data, rows))] = np.arange(scores.nnz) - scores.indptr[rows]
    return _masked(scores, ranks < _MAX_CLASSES_PER_BUCKET)


def _keep_best(scores: Any, count: int) -> Any:
    """Return a sparse matrix with only the `count` best entries of `scores`."""
    if scores.nnz <= count:
        return scores
    keep = np.zeros(scores.nnz, bool)
    keep[np.argpartition(-scores.data, count)[:count]] = True
    return _masked(scores, keep)


def _masked(matrix: Any, keep: Any) -> Any:
    """Return a sparse matrix with only those stored entries of `matrix` where `keep` is true."""
    result = matrix.copy()
    result.data *= keep
    result.eliminate_zeros()
    return result


def _row_of_each_entry(matrix: Any) -> Any:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
