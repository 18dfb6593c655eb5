"""Sets up a run that starts from a parent or a pretrained encoder.

That covers the weights at step 0, the frozen variables, and a child's learning rate. The parent's
schedule was made for random weights. A child takes the rate that this schedule had when the parent
stopped, warms up to it while Adam's moments fill, and lets it decay to 0.

A sparse linear model gets the layout of its weights here too, with or without a parent.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import learning_rate

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Train
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.parent.vocabulary import check_same_vocabulary
from t2tflow._runtime.parent.weights import (
    describe_loaded_weights,
    experiment_labels,
    freeze_variables,
    join_abbreviated,
    load_parent_weights,
)
from t2tflow._runtime.pretrained import load_pretrained_weights, refit_head
from t2tflow._runtime.training.sparse_weights import choose_sparse_weights
from t2tflow._storage.staging import stage_directory

# If --hparams sets any of these, the user's schedule applies unchanged.
_SCHEDULE_HPARAMS = {
    "learning_rate_schedule",
    "learning_rate_warmup_steps",
    "learning_rate_decay_steps",
    "learning_rate_decay_scheme",
}
_FACTORS_THAT_DECAY_TO_ZERO = (
    "linear_decay",
    "cosdecay",
    "single_cycle_cos_decay",
    "multi_cycle_cos_decay",
)
# The fraction of the training steps, at the start, in which the rate rises.
_WARM_UP_FRACTION = 0.1
# The fraction of the training steps, at the end, in which the rate falls to 0.
_DECAY_FRACTION = 0.6
# A child's rate is at least this fraction of the parent's rate at the end of its warm-up.
_MIN_FRACTION_OF_PEAK = 0.1

_t2t_schedule = learning_rate.learning_rate_schedule


def fine_tuning_rate(recipe: Recipe, hparams: Any) -> float | None:
    """Return a child's peak learning rate, or None if T2T's schedule applies unchanged.

    T2T's schedule applies to a run without a parent, and where the user has set its hparams.
    """
    if not recipe.parent or _SCHEDULE_HPARAMS & parse_hparams(recipe.hparams).keys():
        return None

    without_final_decay = copy.copy(hparams)
    factors = (factor.strip() for factor in hparams.learning_rate_schedule.split("*"))
    without_final_decay.learning_rate_schedule = "*".join(
        factor for factor in factors if factor not in _FACTORS_THAT_DECAY_TO_ZERO
    )
    warm_up_steps = max(1, hparams.learning_rate_warmup_steps)

    with tf.Graph().as_default(), tf.Session() as session:
        global_step = tf.train.get_or_create_global_step()
        rate = _t2t_schedule(without_final_decay)

        def rate_at(step: int) -> float:
            global_step.load(step, session)
            return float(session.run(rate))

        # T2T divides the global step by the number of accumulated batches.
        peak_step = warm_up_steps * (hparams.optimizer_multistep_accumulate_steps or 1)
        peak_rate = rate_at(peak_step)
        final_rate = rate_at(max(peak_step, recipe.ancestor_steps))
    return max(_MIN_FRACTION_OF_PEAK * peak_rate, final_rate)


@contextmanager
def fine_tuning_schedule(rate: float | None, last_step: Any) -> Iterator[None]:
    """Make a model that is built in this context warm up to `rate`, hold it, and decay to 0.

    The decay ends at the tensor `last_step`. If `rate` is None, the model keeps T2T's schedule.
    """

    def schedule(hparams: Any) -> Any:
        step = tf.to_float(tf.train.get_or_create_global_step())
        steps = tf.to_float(last_step)
        rising = (step + 1) / tf.maximum(1.0, _WARM_UP_FRACTION * steps)
        falling = (steps - step) / tf.maximum(1.0, _DECAY_FRACTION * steps)
        return rate * tf.clip_by_value(tf.minimum(rising, falling), 0.0, 1.0)

    chosen = learning_rate.learning_rate_schedule if rate is None else schedule
    with patch.object(learning_rate, "learning_rate_schedule", chosen):
        yield


class WarmStart:
    """Applies a run's parent or pretrained encoder, and its --freeze option, if it has any."""

    def __init__(self, request: Train, experiment: Experiment, channel: Channel) -> None:
        self._recipe = request.recipe
        self._run_dir = RunDir(request.output_dir)
        self._experiment = experiment
        self._channel = channel
        self._rate = fine_tuning_rate(request.recipe, experiment.hparams)
        self._frozen: list[str] = []

    @contextmanager
    def build_scope(self, last_step: Any) -> Iterator[None]:
        """Apply --freeze, and the fine-tuning schedule up to `last_step`, to a model built here."""
        with (
            fine_tuning_schedule(self._rate, last_step),
            freeze_variables(self._recipe.freeze) as self._frozen,
        ):
            yield

    def apply_initial_weights(self, values: Values) -> bool:
        """Overwrite the random `values` in place with the parent's or the pretrained weights.

        A sparse linear model gets its layout too. Return False if `values` is unchanged.
        """
        if self._frozen:
            self._channel.note(
                f"train: these variables are frozen: {join_abbreviated(self._frozen)}"
            )
        if not self._recipe.parent:
            hparams = self._experiment.hparams
            initial = load_pretrained_weights(values, hparams, self._channel)
            initial |= choose_sparse_weights(values, hparams, self._channel)
            values |= initial
            return bool(initial)

        self._apply_parent_weights(values)
        return True

    def _apply_parent_weights(self, values: Values) -> None:
        """Overwrite `values` with the parent's weights, and record and report what was loaded."""
        parent = ParentDir(stage_directory(self._run_dir.parent))
        check_same_vocabulary(self._experiment, parent)
        loaded = load_parent_weights(values, parent, experiment_labels(self._experiment))
        hparams = self._experiment.hparams
        values |= choose_sparse_weights(values, hparams, self._channel, parent.encoders().labels)
        if loaded.new_labels and (head := refit_head(values, hparams, self._channel)):
            values |= head
            loaded.loaded = loaded.total - sum(value.size for value in head.values())

        loaded.frozen = self._frozen
        loaded.learning_rate = self._rate
        self._run_dir.write(loaded)

        for text, is_warning in describe_loaded_weights(loaded):
            self._channel.note(text, warning=is_warning)

        if self._rate:
            self._channel.note(
                f"train: the learning rate rises to {self._rate:.2g}, and falls to 0"
            )
