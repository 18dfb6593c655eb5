"""Gives an experiment's model the handling of real text that its training data calls for."""

import itertools
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._inference.engines.base import EXTRA_LENGTH_RATIO
from t2tflow._inference.translation.translator import TextHandler, make_handler
from t2tflow._records.text_profile import TextProfile
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.encoders import to_inference_encoder
from t2tflow._runtime.export.held_out import read_split
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.problems.translate import MAX_LENGTH_FACTOR, Translate, token_ratio
from t2tflow._runtime.translation.lexicon import learn_lexicon
from t2tflow._runtime.translation.profiling import profile_pairs, sample_pairs

# Each shard is a shuffled part of the data, so the first records are a fair sample.
_MAX_READ_EXAMPLES = 30_000

# A process has one dataset, and profiling its shards takes seconds.
_profile_cache: dict[str, TextProfile] = {}


def text_profile(experiment: Experiment) -> TextProfile | None:
    """Return the profile of the experiment's data, or None unless its task is `translate`.

    A dataset that was stored without a profile gets one from its training shards.
    """
    if not isinstance(experiment.problem, Translate):
        return None
    directory = experiment.hparams.data_dir
    if stored := TextProfile.read(Path(directory, TextProfile.file_name)):
        return stored
    if directory not in _profile_cache:
        encoders = problem_encoders(experiment)
        records = itertools.islice(read_split(experiment, "train"), _MAX_READ_EXAMPLES)
        pairs = sample_pairs(_decode_pair(record, encoders) for record in records)
        _profile_cache[directory] = profile_pairs(pairs, learn_lexicon(pairs))
        _profile_cache[directory].token_ratio = token_ratio(pairs, encoders)
    return _profile_cache[directory]


def _decode_pair(record: bytes, encoders: dict[str, Any]) -> tuple[str, str]:
    """Return the input and the target of a serialized example, without their end tokens."""
    features = tf.train.Example.FromString(record).features.feature
    source, target = (
        str(encoders[name].decode(features[name].int64_list.value[:-1]))
        for name in ("inputs", "targets")
    )
    return source, target


def text_handler(experiment: Experiment) -> TextHandler | None:
    """Return the handling of real text that the experiment's export will have, if any."""
    profile = text_profile(experiment)
    if profile is None:
        return None
    return make_handler(profile, to_inference_encoder(problem_encoders(experiment)["inputs"]))


def limit_output_length(experiment: Experiment) -> None:
    """Make a translator's length limit follow its input's length, so that a loop ends early.

    This adds a decode hparam. A limit that the user has set stays as it is.
    """
    profile = text_profile(experiment)
    if profile and profile.parallel and not experiment.has_given_length_limit:
        ratio = max(1.0, MAX_LENGTH_FACTOR * profile.token_ratio - 1)
        if EXTRA_LENGTH_RATIO not in experiment.decode_hparams:
            experiment.decode_hparams.add_hparam(EXTRA_LENGTH_RATIO, ratio)
