"""The values that a pretrained classifier's variables have at step 0.

The last layer's first weights, by linear discriminant analysis of the encoder's vectors.

With a random last layer, the first steps would damage the encoder, and a few examples a class would
not mend it. This one starts from the class means. Cross-validation says how far the spread within
the classes can be trusted beside them, and how sure the answers should be.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.pretrained import STORED_WEIGHTS
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values, Variables
from t2tflow._runtime.parent.weights import is_weight
from t2tflow._runtime.problems.bert import Encoder
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow.errors import InputError

_FOLDS = 5
# At 1, the nearest class mean wins.
_SHRINKAGES = (1.0, 0.9, 0.7, 0.4, 0.1)
_SHARPNESSES = np.geomspace(1e-3, 1, 31)
# For classes of one example, which cannot be cross-validated.
_UNTESTED = (1.0, 0.05)
_LEAST_VARIANCE = 1e-6


def _discriminant(vectors: Any, labels: Any, classes: int, shrinkage: float) -> tuple[Any, Any]:
    """A class without examples gets the mean of all."""
    centre, width = vectors.mean(0), vectors.shape[1]
    centred, counts = vectors - centre, np.bincount(labels, minlength=classes)
    means = np.zeros([classes, width])
    np.add.at(means, labels, centred / counts[labels, None])
    deviations = centred - means[labels]
    within = deviations.T @ deviations / len(vectors)
    sphere = max(float(centred.var(0).mean()), _LEAST_VARIANCE) * np.eye(width)
    kernel = np.linalg.solve((1 - shrinkage) * within + shrinkage * sphere, means.T)
    return kernel, -centre @ kernel - (means.T * kernel).sum(0) / 2


def _loss(logits: Any, labels: Any) -> float:
    shifted = logits - logits.max(1, keepdims=True)
    right = shifted[np.arange(len(labels)), labels]
    return float(np.mean(np.log(np.exp(shifted).sum(1)) - right))


def _cross_validated(vectors: Any, labels: Any, classes: int) -> tuple[float, float]:
    counts = np.bincount(labels, minlength=classes)
    # Dealt out class by class, so that no fold takes all of one.
    folds = np.argsort(np.argsort(labels, kind="stable")) % _FOLDS
    is_tested = counts[labels] > 1
    if not is_tested.any():
        return _UNTESTED
    losses = {}
    for shrinkage in _SHRINKAGES:
        logits = np.zeros([len(labels), classes])
        for fold in range(_FOLDS):
            aside = is_tested & (folds == fold)
            kernel, bias = _discriminant(vectors[~aside], labels[~aside], classes, shrinkage)
            logits[aside] = vectors[aside] @ kernel + bias
        for sharpness in _SHARPNESSES:
            losses[shrinkage, sharpness] = _loss(sharpness * logits[is_tested], labels[is_tested])
    return min(losses, key=losses.__getitem__)


def fit_head(vectors: Any, labels: Any, counts: Any) -> tuple[Any, Any]:
    """The kernel and the bias. `counts` has each class's examples in all of the data."""
    vectors, counts = np.asarray(vectors, np.float64), np.asarray(counts)
    shrinkage, sharpness = _cross_validated(vectors, labels, len(counts))
    kernel, bias = _discriminant(vectors, labels, len(counts), shrinkage)
    prior = np.log((counts + 0.5) / (counts + 0.5).mean())
    return (sharpness * kernel).astype(np.float32), (sharpness * bias + prior).astype(np.float32)


# Training does the rest, so the last layer starts from a sample.
_SAMPLE, _FEWEST_OF_A_CLASS = 512, 10
_TOKENS_IN_A_BATCH = 1024


def pretrained_values(fresh: Values, hparams: Any, channel: Channel) -> Values:
    """To lay over `fresh`. Nothing for a model without a pretrained encoder."""
    text = hparams.problem_hparams.vocabulary.get("inputs")
    if not isinstance(text, PretrainedEncoder):
        return {}
    # Imported here, since no other run has a use for that library.
    from t2tflow._data.pretrained.weights import read_weights

    channel.heartbeat.activity = "loading the pretrained encoder"
    if not (file := Path(hparams.data_dir, STORED_WEIGHTS)).is_file():
        raise InputError(f"{file}, the encoder's weights, is missing.", "Run datagen again.")
    weights = read_weights(file, text.vocabulary.architecture, str(file.parent))
    head, used, examples = _fitted_head(fresh, weights, hparams, channel)
    found = {_full_name(f"body/{name}", fresh): weights[name] for name in used}
    channel.note(
        f"train: {sum(value.size for value in found.values()):,} weights are the pretrained "
        f"encoder's, and the last layer starts from {examples:,} examples"
    )
    return found | head


def refitted_head(values: Values, hparams: Any, channel: Channel) -> Values:
    """For a child with new labels, whose random weights would never catch up with the rest."""
    if not isinstance(hparams.problem_hparams.vocabulary.get("inputs"), PretrainedEncoder):
        return {}
    weights = {
        name.partition("/body/")[2]: value for name, value in values.items() if is_weight(name)
    }
    head, _, examples = _fitted_head(values, weights, hparams, channel)
    channel.note(
        f"train: for the new labels, the last layer is fitted anew to {examples:,} examples"
    )
    return head


def _fitted_head(
    values: Values, weights: Values, hparams: Any, channel: Channel
) -> tuple[Values, list[str], int]:
    """With the encoder's weights that it took, and the number of examples."""
    texts, labels, counts = _sample(hparams)
    vocabulary = hparams.problem_hparams.vocabulary["inputs"].vocabulary
    vectors, used = _summaries(
        Encoder(vocabulary, hparams.num_hidden_layers), weights, texts, channel
    )
    scope = f"class_label_modality_{len(counts)}_{hparams.hidden_size}/dense"
    names = (_full_name(f"{scope}/{name}", values) for name in ("kernel", "bias"))
    return (
        dict(zip(names, fit_head(vectors, np.array(labels), counts), strict=True)),
        used,
        len(texts),
    )


def _full_name(name: str, fresh: Values) -> str:
    matches = [full for full in fresh if full.endswith(f"/{name}")]
    if len(matches) != 1:
        raise InputError(
            f"The model has no one variable {name} for the pretrained encoder to set.",
            "With --pretrained, a model of your own has to keep the variables of t2tflow_bert.",
        )
    return matches[0]


def _sample(hparams: Any) -> tuple[list[list[int]], list[int], list[int]]:
    """Texts with their labels, and how many each class has in all. The shards are shuffled."""
    problem = hparams.problem
    counts, longest = [0] * problem.num_classes, problem.max_length(hparams)
    most = max(_FEWEST_OF_A_CLASS, _SAMPLE // len(counts))
    texts, labels = [], []
    for record in read_records(shard_files(problem, Path(hparams.data_dir), "train")):
        stored = tf.train.Example.FromString(record).features.feature
        label = stored["targets"].int64_list.value[0]
        counts[label] += 1
        if counts[label] <= most:
            texts.append(list(stored["inputs"].int64_list.value[:longest]))
            labels.append(label)
    return texts, labels, counts


def _batches(texts: list[list[int]]) -> Iterator[list[int]]:
    """Of texts with one length, by their places."""
    alike = defaultdict(list)
    for place, ids in enumerate(texts):
        alike[len(ids)].append(place)
    for length, places in alike.items():
        size = max(1, _TOKENS_IN_A_BATCH // length)
        yield from (places[start : start + size] for start in range(0, len(places), size))


def _summaries(
    encoder: Encoder, weights: Values, texts: list[list[int]], channel: Channel
) -> tuple[Any, list[str]]:
    """And the weights that it took. A graph of its own keeps this off a cluster's servers."""
    vectors = np.zeros([len(texts), encoder.vocabulary.architecture.width], np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        ids = tf.placeholder(tf.int32, [None, None])
        with tf.variable_scope(tf.get_variable_scope(), use_resource=True):
            summary = encoder.summary(ids)
        Variables().load(session, weights)
        for places in _batches(texts):
            vectors[places] = session.run(summary, {ids: [texts[place] for place in places]})
            channel.heartbeat.scored_batches += 1
        return vectors, [variable.op.name for variable in tf.global_variables()]
