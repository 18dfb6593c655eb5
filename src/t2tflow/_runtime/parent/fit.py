"""Checks that a parent's weights fit the child's model, by building the model before datagen."""

from pathlib import Path

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import registry

from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import ModelRequest
from t2tflow._records.parent import ParentDir
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import variable_shapes
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.parent.encoders import MISSING_VOCABULARY_ERRORS
from t2tflow._runtime.parent.vocabulary import check_same_vocabulary, copy_parent_vocabulary
from t2tflow._runtime.parent.weights import (
    Shapes,
    match_variables,
    read_checkpoint_shapes,
    select_frozen,
    trainable_variable_names,
)
from t2tflow._runtime.problems.labels import write_labels
from t2tflow._storage import Location
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError


def check_parent(recipe: Recipe, parent: ParentDir, checkpoint: Location, channel: Channel) -> None:
    """Raise `InputError` unless the parent's `checkpoint` fits the model of `recipe`."""
    channel.heartbeat.activity = "checking the parent"
    with scratch_directory() as scratch:
        try:
            experiment = make_experiment_without_data(recipe, parent, scratch)
        except MISSING_VOCABULARY_ERRORS:
            if recipe.own_data:
                raise
            # The problem needs files that only its datagen makes. The leader checks again later.
            return
        check_same_vocabulary(experiment, parent)
        shapes, trainable = _inspect_variables(experiment)

    matched = match_variables(shapes, read_checkpoint_shapes(checkpoint))
    frozen = select_frozen([*matched.sources, *matched.new], trainable, recipe.freeze)
    frozen_and_new = [name for name in matched.new if name in frozen]
    if frozen_and_new:
        raise InputError(
            f"--freeze would leave {frozen_and_new[0]} at its random initial value, since the "
            "parent lacks it.",
            "Give a narrower pattern.",
        )


def make_experiment_without_data(
    recipe: Recipe, parent: ParentDir, directory: Path, min_extra_length: int = 0
) -> Experiment:
    """Return an experiment on the parent's vocabulary and labels, and on empty shards.

    Those files are written to `directory`. `min_extra_length` is a lower bound for the decode
    hparam `extra_length`.
    """
    registries.load_recipe(recipe)
    problem = registry.problem(registries.base_problem_name(recipe))
    copy_parent_vocabulary(parent, problem, directory)
    if recipe.own_data and recipe.own_data.has_labels:
        write_labels(str(directory), parent.encoders().labels)
    for pattern in registries.shard_patterns(problem).values():
        (directory / pattern.replace("*", "-00000-of-00001")).touch()

    request = ModelRequest(
        recipe=recipe,
        shards=directory,
        output_dir=directory,
        min_decode_extra_length=min_extra_length,
    )
    return make_experiment(request)


def _inspect_variables(experiment: Experiment) -> tuple[Shapes, list[str]]:
    """Build the model, and return its variables' shapes and the names of the trainable ones."""
    with tf.Graph().as_default():
        tf.train.get_or_create_global_step()
        batch = experiment.eval_spec.input_fn({}, experiment.config)
        if not isinstance(batch, tuple):
            batch = tf.data.make_initializable_iterator(batch).get_next()
        features, labels = batch
        experiment.build_model(features, labels, tf.estimator.ModeKeys.EVAL)
        return variable_shapes(), trainable_variable_names()
