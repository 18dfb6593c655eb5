"""Keeps the examples that a model or an ancestor was trained on out of its evaluation data."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.utils import registry

from t2tflow._config.requests import CheckUnseen, EmptyResult, ModelRequest
from t2tflow._config.statistics import overlap_file_name
from t2tflow._data.examples import seen_hashes, trained_on_mask
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.example_hashes import ExampleHasher
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow._storage import as_local_path
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError


def find_trained_on(request: ModelRequest, problem: Any, split: str) -> np.ndarray:
    """Return a mask of the examples of `split` that the model or an ancestor was trained on.

    The mask is empty if it is known that there are none.
    """
    if request.overlap == "none" and not request.ancestor_hashes:
        return np.zeros(0, bool)

    directory = as_local_path(request.shards)
    hasher = ExampleHasher(problem, directory)
    seen = []
    if request.overlap == "stored":
        seen.append(np.load(directory / overlap_file_name(problem.name)))
    elif request.overlap == "unknown":
        training = read_records(shard_files(problem, directory, "train"))
        seen.append(seen_hashes(hasher.hash_records(training)))
    if request.ancestor_hashes:
        seen.append(np.load(as_local_path(request.ancestor_hashes)))
    held_out = hasher.hash_records(read_records(shard_files(problem, directory, split)))
    return trained_on_mask(held_out, np.sort(np.concatenate(seen)))


def require_unseen(request: ModelRequest, is_trained_on: np.ndarray) -> None:
    """Raise `InputError` if the mask leaves no example to evaluate on."""
    if not (is_trained_on.size and is_trained_on.all()):
        return
    whose = "this model or an ancestor" if request.ancestor_hashes else "this model"
    if request.recipe.own_data:
        remedy = "Give --eval-data with examples that are kept out of training"
    else:
        remedy = "Have the problem generate other examples for evaluation than for training"
    raise InputError(
        f"All {is_trained_on.size:,} evaluation examples are in the training data of {whose}, so "
        "a score would only measure what it has memorized.",
        f"{remedy}. To do without scores, use `t2tflow train` and `t2tflow export`.",
    )


def check_unseen(request: CheckUnseen, _channel: Channel) -> EmptyResult:
    """Raise `InputError` if the evaluation would have no example to score."""
    registries.load_recipe(request.recipe, data_dir=str(request.shards))
    problem = registry.problem(request.recipe.problem)
    require_unseen(request, find_trained_on(request, problem, request.recipe.held_out_split))
    return EmptyResult()


@contextmanager
def unseen_examples_only(
    request: ModelRequest, experiment: Experiment, split: str
) -> Iterator[np.ndarray]:
    """Have the experiment read `split` without the examples that were trained on.

    This yields their mask. T2T's own evaluation reads the same shards as ours, and without any such
    examples those are the dataset's own.
    """
    is_trained_on = find_trained_on(request, experiment.problem, split)
    if not is_trained_on.any():
        yield is_trained_on
        return

    directory = as_local_path(request.shards)
    shards = shard_files(experiment.problem, directory, split)
    keeps = iter(~is_trained_on)
    with scratch_directory() as scratch:
        for entry in set(directory.iterdir()) - set(shards):
            (scratch / entry.name).symlink_to(entry.absolute())
        for shard in shards:
            _write_shard(scratch / shard.name, itertools.compress(read_records([shard]), keeps))
        with patch.object(experiment.hparams, "data_dir", str(scratch)):
            yield is_trained_on


def _write_shard(path: Path, records: Iterator[bytes]) -> None:
    """Write serialized examples to a TFRecord file."""
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
