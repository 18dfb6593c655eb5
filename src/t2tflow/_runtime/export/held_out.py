"""A problem's stored examples, as questions for `Predictor` with their right answers.

A few evaluation inputs, to check each part of a new export with.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._config.text import normalized
from t2tflow._data.examples import EvalExample, halves, identity_of, make_example
from t2tflow._inference.codec import Question
from t2tflow._inference.encoders import EOS_ID
from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import is_pretrained, live_encoders
from t2tflow._runtime.features import (
    DIGEST_FEATURE,
    LABEL_FEATURE,
    SHOWN_FEATURE,
    UNKNOWN_LABEL_FEATURE,
)
from t2tflow._runtime.registries import FLAGS
from t2tflow._runtime.shards import read_records, shard_files

DECODES_PER_EVAL_STEP = 32


def records_of(experiment: Experiment, split: str) -> Iterator[bytes]:
    return read_records(shard_files(experiment.problem, Path(experiment.hparams.data_dir), split))


def held_out_records(experiment: Experiment, limit: int) -> list[bytes]:
    """Serialized evaluation examples, or training ones where the problem has no others."""
    for split in ("test" if FLAGS.eval_use_test_set else "eval", "train"):
        if records := list(itertools.islice(records_of(experiment, split), limit)):
            return records
    return []


def held_out_count(experiment: Experiment) -> int:
    return sum(1 for _ in records_of(experiment, "test" if FLAGS.eval_use_test_set else "eval"))


def scored_count(experiment: Experiment, interface: Interface) -> int:
    """The most examples whose answers an evaluation scores."""
    each = DECODES_PER_EVAL_STEP
    if interface.gives_labels and interface.takes == "text":
        # A label costs little, so the matrix covers at least what T2T's accuracy does.
        each = max(each, experiment.hparams.batch_size)
    return int(experiment.eval_spec.steps * each)


def held_out_examples(
    experiment: Experiment, interface: Interface, limit: int
) -> list[EvalExample]:
    return [parse_example(experiment, interface, r) for r in held_out_records(experiment, limit)]


def parse_example(experiment: Experiment, interface: Interface, record: bytes) -> EvalExample:
    """A language model is asked the first half of a text."""
    encoders = live_encoders(experiment)
    stored = tf.train.Example.FromString(record).features.feature
    shown = b"".join(stored[SHOWN_FEATURE].bytes_list.value).decode()
    unknown = b"".join(stored[UNKNOWN_LABEL_FEATURE].bytes_list.value).decode()
    if interface.takes == "image":
        label = unknown or encoders["targets"].decode(list(stored[LABEL_FEATURE].int64_list.value))
        picture = stored[interface.feature].bytes_list.value[0]
        identity = b"".join(stored[DIGEST_FEATURE].bytes_list.value) or picture
        return make_example(picture, str(label), identity, shown)
    ids = {name: list(stored[name].int64_list.value) for name in encoders}
    experiment.problem.maybe_reverse_and_copy(ids)
    reference = unknown or _decoded(
        encoders["targets"], ids["targets"], stop_at_eos=not interface.gives_labels
    )
    if interface.takes == "prompt":
        whole = reference
        question, reference = halves(whole)
    elif is_pretrained(experiment):
        # Spelt as the default classifier's, so that the gate knows an example in both.
        question, whole = shown, normalized(shown, "lower")
    else:
        whole = question = _decoded(encoders["inputs"], ids["inputs"], stop_at_eos=True)
    return make_example(question, reference, identity_of(whole), shown or question)


def _decoded(encoder: Any, ids: list[int], *, stop_at_eos: bool) -> str:
    return str(encoder.decode(ids[: ids.index(EOS_ID)] if stop_at_eos and EOS_ID in ids else ids))


_PROBES = 4
# Without spaces only the second limit holds, and an unknown character takes seven tokens.
_PROBE_WORDS, _PROBE_CHARACTERS = 20, 200


def probe_pairs(experiment: Experiment, interface: Interface) -> list[tuple[Question, str]]:
    """Short questions, with their right answers."""
    items = (item for item in held_out_examples(experiment, interface, 100) if item.input.strip())
    return [
        (_short(item.input) if isinstance(item.input, str) else item.input, _short(item.reference))
        for item in itertools.islice(items, _PROBES)
    ]


def _short(text: str) -> str:
    return " ".join(text.strip()[:_PROBE_CHARACTERS].split()[:_PROBE_WORDS])
