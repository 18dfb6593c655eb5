"""Computes the initial weights of a classifier that has a pretrained encoder.

The encoder's weights are read from the dataset. The last layer, or head, is fitted by linear
discriminant analysis (LDA) of the encoder's output vectors. With a random head, the first steps
would damage the encoder, and a few examples per class would not repair it.

The fitted head starts from the class means. Cross-validation chooses the shrinkage, which says how
far the within-class covariance is trusted, and the logit scale, which sets the confidence.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.pretrained import STORED_WEIGHTS
from t2tflow._evaluation.calibration import scaled_log_probabilities
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values, Variables
from t2tflow._runtime.parent.weights import is_weight
from t2tflow._runtime.problems.bert import BertEncoder
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow.errors import InputError

_FOLDS = 5
# The candidates for how far the covariance is shrunk towards a multiple of the identity matrix. At
# 1, the nearest class mean wins.
_SHRINKAGES = (1.0, 0.9, 0.7, 0.4, 0.1)
_LOGIT_SCALES = np.geomspace(1e-3, 1, 31)
# These apply if no class has more than one example, which rules out cross-validation.
_DEFAULT_SHRINKAGE_AND_SCALE = (1.0, 0.05)
_MIN_VARIANCE = 1e-6
# Training does the rest, so the head is fitted to a sample of about this many examples.
_SAMPLE_SIZE = 512
_MIN_SAMPLE_PER_CLASS = 10
_TOKENS_PER_BATCH = 1024


def load_pretrained_weights(initial_values: Values, hparams: Any, channel: Channel) -> Values:
    """Return the pretrained encoder's weights and a fitted head, by variable name.

    They are meant to replace entries of `initial_values`. The result is empty for a model without a
    pretrained encoder. Raise `InputError` if the weights file is missing.
    """
    input_encoder = hparams.problem_hparams.vocabulary.get("inputs")
    if not isinstance(input_encoder, PretrainedEncoder):
        return {}

    # Imported here, because only these runs need the library that reads the weights.
    from t2tflow._data.pretrained.weights import read_weights

    channel.heartbeat.activity = "loading the pretrained encoder"
    if not (file := Path(hparams.data_dir, STORED_WEIGHTS)).is_file():
        raise InputError(f"{file}, the encoder's weights, is missing.", "Run datagen again.")

    weights = read_weights(file, input_encoder.vocabulary.architecture, str(file.parent))
    head, used_names, num_examples = _fit_head_on_sample(initial_values, weights, hparams, channel)
    encoder_weights = {
        _find_variable_name(f"body/{name}", initial_values): weights[name] for name in used_names
    }
    num_weights = sum(value.size for value in encoder_weights.values())
    channel.note(
        f"train: {num_weights:,} weights are the pretrained "
        f"encoder's, and the last layer starts from {num_examples:,} examples"
    )
    return encoder_weights | head


def refit_head(values: Values, hparams: Any, channel: Channel) -> Values:
    """Return a head that is fitted to a child's labels, or nothing without a pretrained encoder.

    This is for a child with new labels, whose random weights would never catch up with the rest.
    """
    if not isinstance(hparams.problem_hparams.vocabulary.get("inputs"), PretrainedEncoder):
        return {}

    weights = {
        name.partition("/body/")[2]: value for name, value in values.items() if is_weight(name)
    }
    head, _, num_examples = _fit_head_on_sample(values, weights, hparams, channel)
    channel.note(
        f"train: for the new labels, the last layer is refitted to {num_examples:,} examples"
    )
    return head


def _fit_head_on_sample(
    values: Values, weights: Values, hparams: Any, channel: Channel
) -> tuple[Values, list[str], int]:
    """Encode a sample of the training data with the encoder's `weights`, and fit the head to it.

    Return the head's kernel and bias under their names in the model's `values`, the names of the
    encoder weights that were used, and the number of examples in the sample.
    """
    texts, labels, counts = _sample_examples(hparams)
    vocabulary = hparams.problem_hparams.vocabulary["inputs"].vocabulary
    encoder = BertEncoder(vocabulary, hparams.num_hidden_layers)
    vectors, used_names = _encode_texts(encoder, weights, texts, channel)

    kernel, bias = fit_head(vectors, np.array(labels), counts)
    scope = f"class_label_modality_{len(counts)}_{hparams.hidden_size}/dense"
    head = {
        _find_variable_name(f"{scope}/kernel", values): kernel,
        _find_variable_name(f"{scope}/bias", values): bias,
    }
    return head, used_names, len(texts)


def _find_variable_name(suffix: str, values: Values) -> str:
    """Return the name in `values` that ends in `suffix`. Raise `InputError` unless it is unique."""
    matches = [name for name in values if name.endswith(f"/{suffix}")]
    if len(matches) != 1:
        raise InputError(
            f"The model needs exactly one variable {suffix} for the pretrained encoder to set.",
            "With --pretrained, a model of your own has to keep the variables of t2tflow_bert.",
        )
    return matches[0]


def _sample_examples(hparams: Any) -> tuple[list[list[int]], list[int], list[int]]:
    """Return sampled token ids, their labels, and each class's count in the whole training set.

    The sample is the first examples of each class, which is random because the shards are shuffled.
    """
    problem = hparams.problem
    counts = [0] * problem.num_classes
    max_length = problem.max_length(hparams)
    max_per_class = max(_MIN_SAMPLE_PER_CLASS, _SAMPLE_SIZE // len(counts))
    texts = []
    labels = []
    for record in read_records(shard_files(problem, Path(hparams.data_dir), "train")):
        features = tf.train.Example.FromString(record).features.feature
        label = features["targets"].int64_list.value[0]
        counts[label] += 1
        if counts[label] <= max_per_class:
            texts.append(list(features["inputs"].int64_list.value[:max_length]))
            labels.append(label)
    return texts, labels, counts


def _batch_by_length(texts: list[list[int]]) -> Iterator[list[int]]:
    """Yield batches of indices into `texts`. All texts of a batch have the same length."""
    indices_by_length = defaultdict(list)
    for index, ids in enumerate(texts):
        indices_by_length[len(ids)].append(index)
    for length, indices in indices_by_length.items():
        size = max(1, _TOKENS_PER_BATCH // length)
        yield from (indices[start : start + size] for start in range(0, len(indices), size))


def _encode_texts(
    encoder: BertEncoder, weights: Values, texts: list[list[int]], channel: Channel
) -> tuple[Any, list[str]]:
    """Return the encoder's vector for each text, and the names of the encoder's variables.

    This uses a separate graph, which keeps the work off a cluster's servers.
    """
    vectors = np.zeros([len(texts), encoder.vocabulary.architecture.width], np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        ids = tf.placeholder(tf.int32, [None, None])
        with tf.variable_scope(tf.get_variable_scope(), use_resource=True):
            summary = encoder.pooled_output(ids)
        Variables().load(session, weights)
        for indices in _batch_by_length(texts):
            vectors[indices] = session.run(summary, {ids: [texts[index] for index in indices]})
            channel.heartbeat.scored_batches += 1
        return vectors, [variable.op.name for variable in tf.global_variables()]


def fit_head(vectors: Any, labels: Any, counts: Any) -> tuple[Any, Any]:
    """Return the kernel and bias of a last layer that is fitted to labelled encoder vectors.

    `counts` has the number of examples of each class in the whole training set, and gives the
    prior.
    """
    vectors = np.asarray(vectors, np.float64)
    counts = np.asarray(counts)
    shrinkage, logit_scale = _choose_shrinkage_and_scale(vectors, labels, len(counts))
    kernel, bias = _fit_lda(vectors, labels, len(counts), shrinkage)
    prior = np.log((counts + 0.5) / (counts + 0.5).mean())
    kernel = logit_scale * kernel
    bias = logit_scale * bias + prior
    return kernel.astype(np.float32), bias.astype(np.float32)


def _choose_shrinkage_and_scale(vectors: Any, labels: Any, num_classes: int) -> tuple[float, float]:
    """Return the shrinkage and logit scale with the lowest cross-validated loss."""
    counts = np.bincount(labels, minlength=num_classes)
    # The folds are stratified, so that no fold has all examples of a class.
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    is_tested = counts[labels] > 1
    if not is_tested.any():
        return _DEFAULT_SHRINKAGE_AND_SCALE

    losses = {}
    for shrinkage in _SHRINKAGES:
        logits = np.zeros([len(labels), num_classes])
        for fold in range(_FOLDS):
            held_out = is_tested & (folds == fold)
            kernel, bias = _fit_lda(vectors[~held_out], labels[~held_out], num_classes, shrinkage)
            logits[held_out] = vectors[held_out] @ kernel + bias
        for logit_scale in _LOGIT_SCALES:
            losses[shrinkage, logit_scale] = _cross_entropy(
                logit_scale * logits[is_tested], labels[is_tested]
            )
    return min(losses, key=losses.__getitem__)


def _fit_lda(vectors: Any, labels: Any, num_classes: int, shrinkage: float) -> tuple[Any, Any]:
    """Return the kernel and bias of a linear discriminant with a shrunken covariance.

    A class without examples gets the mean of all vectors as its mean.
    """
    centre = vectors.mean(0)
    width = vectors.shape[1]
    centred = vectors - centre
    counts = np.bincount(labels, minlength=num_classes)
    means = np.zeros([num_classes, width])
    np.add.at(means, labels, centred / counts[labels, None])

    deviations = centred - means[labels]
    covariance = deviations.T @ deviations / len(vectors)
    isotropic = max(float(centred.var(0).mean()), _MIN_VARIANCE) * np.eye(width)
    kernel = np.linalg.solve((1 - shrinkage) * covariance + shrinkage * isotropic, means.T)
    return kernel, -centre @ kernel - (means.T * kernel).sum(0) / 2


def _cross_entropy(logits: Any, labels: Any) -> float:
    """Return the mean softmax cross-entropy of the logits."""
    log_probabilities = scaled_log_probabilities(logits, 1.0)
    return float(-log_probabilities[np.arange(len(labels)), labels].mean())
