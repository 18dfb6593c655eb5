"""Computes the initial weights of a model that has a pretrained encoder.

The encoder's weights are read from the dataset. A classifier's last layer, or head, is fitted by
linear discriminant analysis (LDA) of the encoder's output vectors, or for sets of labels by
logistic regression. With a random head, the first steps would damage the encoder, and a few
examples per class would not repair it.

LDA's head starts from the class means. Cross-validation chooses the shrinkage, which says how
far the within-class covariance is trusted, and the logit scale, which sets the confidence.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.pretrained import STORED_WEIGHTS
from t2tflow._evaluation.calibration import scaled_log_probabilities, sigmoid
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values, Variables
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
_LABEL_SET_SAMPLE_SIZE = 2048
_TOKENS_PER_BATCH = 1024
# The logistic regression has this L2 penalty, for vectors whose spread is 1.
_PENALTY = 0.1
_MAX_ITERATIONS = 50


def read_encoder_weights(values: Values, hparams: Any, channel: Channel) -> Values:
    """Return the pretrained weights that replace entries of a model's `values`, by variable name.

    The result is empty for a model without a pretrained encoder. Raise `InputError` if the weights
    file is missing.
    """
    input_encoder = hparams.problem_hparams.vocabulary.get("inputs")
    if not isinstance(input_encoder, PretrainedEncoder):
        return {}

    # Imported here, because only these runs need the library that reads the weights.
    from t2tflow._data.pretrained.weights import read_weights

    channel.heartbeat.activity = "loading the pretrained encoder"
    if not (file := Path(hparams.data_dir, STORED_WEIGHTS)).is_file():
        raise InputError(f"{file}, the encoder's weights, is missing.", "Run datagen again.")

    architecture = input_encoder.vocabulary.architecture
    used = architecture.model_copy(update={"layers": hparams.num_hidden_layers})
    weights = read_weights(file, used, str(file.parent))
    return {_find_variable_name(f"body/{name}", values): weights[name] for name in weights}


def load_pretrained_weights(initial_values: Values, hparams: Any, channel: Channel) -> Values:
    """Return the result of `read_encoder_weights`, and for a classifier a fitted head too."""
    weights = read_encoder_weights(initial_values, hparams, channel)
    if not weights:
        return {}
    num_weights = sum(value.size for value in weights.values())
    text = f"train: {num_weights:,} weights are the pretrained encoder's"
    if hasattr(hparams.problem, "num_classes"):
        head, num_examples = _fit_head_on_sample(initial_values | weights, hparams, channel)
        text += f", and the last layer starts from {num_examples:,} examples"
        weights |= head
    channel.note(text)
    return weights


def refit_head(values: Values, hparams: Any, channel: Channel) -> Values:
    """Return a head that is fitted to a child's labels, or nothing without a pretrained encoder.

    This is for a child with new labels, whose random weights would never catch up with the rest.
    """
    if not isinstance(hparams.problem_hparams.vocabulary.get("inputs"), PretrainedEncoder):
        return {}

    head, num_examples = _fit_head_on_sample(values, hparams, channel)
    channel.note(
        f"train: for the new labels, the last layer is refitted to {num_examples:,} examples"
    )
    return head


def _fit_head_on_sample(values: Values, hparams: Any, channel: Channel) -> tuple[Values, int]:
    """Encode a sample of the training data with the model's `values`, and fit the head to it.

    Return the head's kernel and bias by variable name, and the number of examples in the sample.
    """
    weights = {name.partition("/body/")[2]: value for name, value in values.items()}
    texts, labels, counts = _sample_examples(hparams)
    vocabulary = hparams.problem_hparams.vocabulary["inputs"].vocabulary
    encoder = BertEncoder(vocabulary, hparams.num_hidden_layers)
    vectors = _encode_texts(encoder, weights, texts, channel)

    if hparams.problem.has_label_sets:
        kernel, bias = fit_label_set_head(vectors, labels, len(counts))
    else:
        kernel, bias = fit_head(vectors, np.ravel(labels), counts)
    scope = f"class_label_modality_{len(counts)}_{hparams.hidden_size}/dense"
    head = {
        _find_variable_name(f"{scope}/kernel", values): kernel,
        _find_variable_name(f"{scope}/bias", values): bias,
    }
    return head, len(texts)


def _find_variable_name(suffix: str, values: Values) -> str:
    """Return the name in `values` that ends in `suffix`. Raise `InputError` unless it is unique."""
    matches = [name for name in values if name.endswith(f"/{suffix}")]
    if len(matches) != 1:
        raise InputError(
            f"The model needs exactly one variable {suffix} for the pretrained encoder to set.",
            "With --pretrained, a model of your own has to keep the variables of t2tflow_bert.",
        )
    return matches[0]


def _sample_examples(hparams: Any) -> tuple[list[list[int]], list[list[int]], list[int]]:
    """Return sampled token ids, their labels, and each class's count in the whole training set.

    The sample is the first examples of each class, which is random because the shards are shuffled.
    For sets of labels it is the first examples of all, so that each label keeps its frequency.
    """
    problem = hparams.problem
    counts = [0] * problem.num_classes
    max_length = problem.max_length(hparams)
    max_per_class = max(_MIN_SAMPLE_PER_CLASS, _SAMPLE_SIZE // len(counts))
    texts: list[list[int]] = []
    labels = []
    for record in read_records(shard_files(problem, Path(hparams.data_dir), "train")):
        features = tf.train.Example.FromString(record).features.feature
        ids = [label for label in features["targets"].int64_list.value if label >= 0]
        for label in ids:
            counts[label] += 1
        if problem.has_label_sets:
            is_sampled = len(texts) < _LABEL_SET_SAMPLE_SIZE
        else:
            is_sampled = counts[ids[0]] <= max_per_class
        if is_sampled:
            texts.append(list(features["inputs"].int64_list.value[:max_length]))
            labels.append(ids)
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
) -> Any:
    """Return the encoder's vector for each text.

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
    return vectors


def fit_label_set_head(vectors: Any, labels: list[list[int]], num_labels: int) -> tuple[Any, Any]:
    """Return the kernel and bias of a logistic regression for each label, on encoder vectors."""
    # Imported here, since every training and evaluation job loads this module.
    from scipy.optimize import minimize

    applies = np.zeros([len(labels), num_labels])
    for row, ids in enumerate(labels):
        applies[row, ids] = 1
    centre, width = vectors.mean(0), vectors.shape[1]
    # An encoder's vectors may all be alike, so the penalty goes by their spread.
    spread = math.sqrt(max(float(vectors.var(0).sum()), _MIN_VARIANCE))
    inputs = np.hstack([(vectors - centre) / spread, np.ones([len(vectors), 1])])
    share = (applies.sum(0) + 0.5) / (len(labels) + 1)
    prior = np.vstack([np.zeros([width, num_labels]), np.log(share / (1 - share))])

    def loss_and_gradient(flat: Any) -> tuple[float, Any]:
        logits = inputs @ (prior + flat.reshape(prior.shape))
        loss = np.sum(np.logaddexp(0, logits) - applies * logits) + _PENALTY * flat @ flat / 2
        return float(loss), (inputs.T @ (sigmoid(logits) - applies)).ravel() + _PENALTY * flat

    options = {"maxiter": _MAX_ITERATIONS}
    fitted = minimize(
        loss_and_gradient, np.zeros(prior.size), jac=True, method="L-BFGS-B", options=options
    )
    weights = prior + fitted.x.reshape(prior.shape)
    kernel = weights[:-1] / spread
    return kernel.astype(np.float32), (weights[-1] - centre @ kernel).astype(np.float32)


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
