"""Reads a problem's shards back into inputs and references, in the form that `Predictor` takes."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.recipe import UserData
from t2tflow._config.requests import DECODES_PER_EVAL_STEP, PAIRS_PER_EVAL_STEP
from t2tflow._config.text import normalize_text
from t2tflow._data.examples import (
    EvalExample,
    hash_rows,
    make_example,
    seen_hashes,
    split_in_half,
    text_identity,
)
from t2tflow._inference.codec import ModelInput
from t2tflow._inference.encoders import EOS_ID
from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.features import (
    DIGEST_FEATURE,
    LABEL_FEATURE,
    LINES_FEATURE,
    REFERENCE_FEATURE,
    SHOWN_FEATURE,
    stored_text,
)
from t2tflow._runtime.problems.corpus import is_synthetic_shard
from t2tflow._runtime.registries import FLAGS
from t2tflow._runtime.shards import read_records, shard_files

_NUM_PROBES = 4
_MAX_PROBE_WORDS = 20
# Only this limit shortens text without spaces, where an unknown character takes seven tokens.
_MAX_PROBE_CHARACTERS = 200


def read_split(experiment: Experiment, split: str) -> Iterator[bytes]:
    """Return an iterator over the serialized examples of one split of the experiment's data."""
    return read_records(shard_files(experiment.problem, Path(experiment.hparams.data_dir), split))


def _held_out_split() -> str:
    """Return the name of the split that T2T evaluates on."""
    return "test" if FLAGS.eval_use_test_set else "eval"


def held_out_records(experiment: Experiment, limit: int) -> list[bytes]:
    """Return up to `limit` serialized evaluation examples, or training ones if there are none."""
    for split in (_held_out_split(), "train"):
        if records := list(itertools.islice(read_split(experiment, split), limit)):
            return records
    return []


def held_out_examples(
    experiment: Experiment, interface: Interface, limit: int
) -> list[EvalExample]:
    """Return up to `limit` parsed evaluation examples, or training ones if there are none.

    The further references of these examples' inputs follow, beyond the limit.
    """
    records = held_out_records(experiment, limit)
    if len(records) == limit and interface.takes == interface.gives == "text":
        inputs = {_input_ids(experiment, record) for record in records}
        others = itertools.islice(read_split(experiment, _held_out_split()), limit, None)
        records += (record for record in others if _input_ids(experiment, record) in inputs)
    return [parse_example(experiment, interface, record) for record in records]


def _input_ids(experiment: Experiment, record: bytes) -> tuple[int, ...]:
    """Return the token ids of a serialized example's input."""
    features = tf.train.Example.FromString(record).features.feature
    return tuple(_token_ids(experiment, features)["inputs"])


def _token_ids(experiment: Experiment, features: Any) -> dict[str, list[int]]:
    """Return the ids of an example's inputs and targets, in the direction that the model learns."""
    ids = {name: list(features[name].int64_list.value) for name in ("inputs", "targets")}
    experiment.problem.maybe_reverse_and_copy(ids)
    return ids


def held_out_targets(
    experiment: Experiment, interface: Interface, limit: int | None
) -> Iterator[Sequence[Hashable]]:
    """Yield the label, or the target's token ids, of each of the first evaluation examples."""
    for record in itertools.islice(read_split(experiment, _held_out_split()), limit):
        features = tf.train.Example.FromString(record).features.feature
        ids = _token_ids(experiment, features)
        if interface.gives_labels:
            unknown = features[REFERENCE_FEATURE].bytes_list.value
            yield (unknown or features[LABEL_FEATURE].int64_list.value or ids["targets"])[:1]
        else:
            # T2T's metrics do not count padding.
            yield [token for token in ids["targets"] if token]


def tokens_per_character(experiment: Experiment) -> float:
    """Return the evaluation targets' tokens per character. An end counts as one of each."""
    encoder = problem_encoders(experiment)["targets"]
    tokens = characters = 0
    for record in read_split(experiment, _held_out_split()):
        features = tf.train.Example.FromString(record).features.feature
        ids = _token_ids(experiment, features)
        tokens += len(ids["targets"])
        characters += len(_decode_ids(encoder, ids["targets"], stop_at_eos=True)) + 1
    return tokens / characters


def count_held_out(experiment: Experiment) -> int:
    """Return the number of examples in the split that is evaluated on."""
    return sum(1 for _ in read_split(experiment, _held_out_split()))


def max_scored_examples(experiment: Experiment, interface: Interface) -> int:
    """Return the maximum number of examples whose predictions an evaluation scores."""
    per_step = DECODES_PER_EVAL_STEP
    if interface.retrieval:
        per_step = PAIRS_PER_EVAL_STEP
    elif interface.gives_labels and interface.takes == "text":
        # A label is cheap to predict, so the confusion matrix covers at least the examples that
        # T2T's accuracy does.
        per_step = max(per_step, experiment.hparams.batch_size)
    return int(experiment.eval_spec.steps * per_step)


def parse_example(experiment: Experiment, interface: Interface, record: bytes) -> EvalExample:
    """Decode a serialized `tf.Example` into an input and its reference.

    For a language model, the input is the first half of the text, and the reference is the rest.
    """
    encoders = problem_encoders(experiment)
    features = tf.train.Example.FromString(record).features.feature
    display = stored_text(features, SHOWN_FEATURE) or ""
    reference = stored_text(features, REFERENCE_FEATURE)

    if not interface.is_scorable:
        # Such a model has no reference, and its targets need not be text.
        values = features[interface.feature]
        if interface.takes == "image":
            return make_example(values.bytes_list.value[0], "", values.bytes_list.value[0])
        input_ids = _token_ids(experiment, features)[interface.feature]
        text = _decode_ids(encoders[interface.feature], input_ids, stop_at_eos=True)
        return make_example(text, "", text_identity(text))

    if interface.takes == "image":
        label_ids = list(features[LABEL_FEATURE].int64_list.value)
        label = reference or encoders["targets"].decode(label_ids)
        image = features[interface.feature].bytes_list.value[0]
        identity = b"".join(features[DIGEST_FEATURE].bytes_list.value) or image
        return make_example(image, str(label), identity, display)

    ids = {name: list(features[name].int64_list.value) for name in encoders}
    experiment.problem.maybe_reverse_and_copy(ids)
    if reference is None:
        reference = _decode_ids(
            encoders["targets"], ids["targets"], stop_at_eos=not interface.gives_labels
        )
    if interface.takes == "prompt":
        identity_text = reference
        input_text, reference = split_in_half(identity_text)
    elif getattr(experiment.problem, "keeps_training_text", False):
        input_text = display
        # This is the default classifier's normalization, so that the gate recognizes the same
        # example in the data of both kinds of model.
        identity_text = normalize_text(display, "lower")
    else:
        input_text = _decode_ids(encoders["inputs"], ids["inputs"], stop_at_eos=True)
        identity_text = input_text
        if original := features[LINES_FEATURE].bytes_list.value:
            input_text = original[0].decode()
    return make_example(input_text, reference, text_identity(identity_text), display or input_text)


def hash_training_examples(
    experiment: Experiment, interface: Interface, user_data: UserData | None
) -> np.ndarray:
    """Return the sorted hashes of the training examples, as `SeenExamples` takes them."""
    hashes = [np.zeros(0, np.uint64)]
    for shard in shard_files(experiment.problem, Path(experiment.hparams.data_dir), "train"):
        rows = hash_rows(parse_example(experiment, interface, r) for r in read_records([shard]))
        hashes.append(seen_hashes(rows, is_synthetic=is_synthetic_shard(shard, user_data)))
    return np.unique(np.concatenate(hashes))


def _decode_ids(encoder: Any, ids: list[int], *, stop_at_eos: bool) -> str:
    """Decode `ids` as text. With `stop_at_eos`, ignore everything from the first EOS token on."""
    if stop_at_eos and EOS_ID in ids:
        ids = ids[: ids.index(EOS_ID)]
    return str(encoder.decode(ids))


def probe_pairs(experiment: Experiment, interface: Interface) -> list[tuple[ModelInput, str]]:
    """Return a few short evaluation inputs with their references, to test a new export with."""
    examples = held_out_examples(experiment, interface, 100)
    non_blank = [example for example in examples if example.input.strip()]
    return [
        (_shorten(e.input) if isinstance(e.input, str) else e.input, _shorten(e.reference))
        for e in non_blank[:_NUM_PROBES]
    ]


def _shorten(text: str) -> str:
    """Truncate `text` to the length of a probe, and collapse its white space."""
    return " ".join(text.strip()[:_MAX_PROBE_CHARACTERS].split()[:_MAX_PROBE_WORDS])
