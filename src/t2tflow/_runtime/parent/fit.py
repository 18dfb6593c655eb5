"""Builds a child's model before it has any data, to see whether the parent's weights fit it."""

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
from t2tflow._runtime.parent.encoders import NO_VOCABULARY
from t2tflow._runtime.parent.vocabulary import check_is_parents, hand_down
from t2tflow._runtime.parent.weights import Shapes, frozen_among, match, shapes_at, trainable_names
from t2tflow._runtime.problems.labels import write_labels
from t2tflow._storage import Location
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError


def without_data(recipe: Recipe, parent: ParentDir, directory: Path, room: int = 0) -> Experiment:
    """With the parent's vocabulary and labels, and shards that are empty."""
    registries.load(recipe)
    problem = registry.problem(registries.base_problem(recipe))
    hand_down(parent, problem, directory)
    if recipe.own_data and recipe.own_data.has_labels:
        write_labels(str(directory), parent.encoders().labels)
    for pattern in registries.shard_patterns(problem).values():
        (directory / pattern.replace("*", "-00000-of-00001")).touch()
    return make_experiment(
        ModelRequest(recipe=recipe, shards=directory, output_dir=directory, room_for_answers=room)
    )


def _shapes_of(experiment: Experiment) -> tuple[Shapes, list[str]]:
    """And the variables that training changes."""
    with tf.Graph().as_default():
        tf.train.get_or_create_global_step()
        batch = experiment.eval_spec.input_fn({}, experiment.config)
        if not isinstance(batch, tuple):
            batch = tf.data.make_initializable_iterator(batch).get_next()
        features, labels = batch
        experiment.model_spec(features, labels, tf.estimator.ModeKeys.EVAL)
        return variable_shapes(), trainable_names()


def check_parent(recipe: Recipe, parent: ParentDir, checkpoint: Location, channel: Channel) -> None:
    """Raise InputError unless the parent's `checkpoint` fits the model of `recipe`."""
    channel.heartbeat.activity = "checking the parent"
    with scratch_directory() as scratch:
        try:
            experiment = without_data(recipe, parent, scratch)
        except NO_VOCABULARY:
            if recipe.own_data:
                raise
            # The problem needs files that only its datagen makes. The leader checks again.
            return
        check_is_parents(experiment, parent)
        shapes, trainable = _shapes_of(experiment)
    matched = match(shapes, shapes_at(checkpoint))
    frozen = frozen_among([*matched.sources, *matched.new], trainable, recipe.freeze)
    if random := [name for name in matched.new if name in frozen]:
        raise InputError(
            f"--freeze would leave {random[0]} at its random start, since the parent lacks it.",
            "Give a narrower pattern.",
        )
