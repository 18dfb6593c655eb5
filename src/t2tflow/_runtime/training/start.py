"""What a run's start changes: the graph that trains, and the weights of step 0.

The learning rate of a run that starts from a parent.

The parent's schedule was made for random weights. A child takes the rate at which that schedule
stood when the parent stopped, warms up to it while Adam's moments fill, and lets it fall to 0.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import learning_rate

from t2tflow._config.hparams import as_mapping
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Train
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.parent.vocabulary import check_is_parents
from t2tflow._runtime.parent.weights import freezing, in_words, labels_of, lay_over, listed
from t2tflow._runtime.pretrained import pretrained_values, refitted_head
from t2tflow._storage.staging import stage_directory

# With any of these in --hparams, the schedule is the user's.
_OF_THE_SCHEDULE = {
    "learning_rate_schedule",
    "learning_rate_warmup_steps",
    "learning_rate_decay_steps",
    "learning_rate_decay_scheme",
}
_ENDING_AT_ZERO = ("linear_decay", "cosdecay", "single_cycle_cos_decay", "multi_cycle_cos_decay")
_WARM_UP_SHARE, _DECAY_SHARE, _LEAST_SHARE_OF_PEAK = 0.1, 0.6, 0.1


def fine_tuning_rate(recipe: Recipe, hparams: Any) -> float | None:
    """None where T2T's schedule applies as it is."""
    if not recipe.parent or _OF_THE_SCHEDULE & as_mapping(recipe.hparams).keys():
        return None
    steady = copy.copy(hparams)
    factors = (factor.strip() for factor in hparams.learning_rate_schedule.split("*"))
    steady.learning_rate_schedule = "*".join(f for f in factors if f not in _ENDING_AT_ZERO)
    warm = max(1, hparams.learning_rate_warmup_steps)
    with tf.Graph().as_default(), tf.Session() as session:
        step, rate = tf.train.get_or_create_global_step(), _t2t_schedule(steady)
        # T2T divides the step by this.
        batches = hparams.optimizer_multistep_accumulate_steps or 1
        rates = []
        for at in (warm * batches, max(warm * batches, recipe.ancestor_steps)):
            step.load(at, session)
            rates.append(float(session.run(rate)))
    return max(_LEAST_SHARE_OF_PEAK * rates[0], rates[1])


_t2t_schedule = learning_rate.learning_rate_schedule


@contextmanager
def scheduled(rate: float | None) -> Iterator[None]:
    """For building a model."""

    def schedule(hparams: Any) -> Any:
        step, steps = tf.to_float(tf.train.get_or_create_global_step()), hparams.train_steps
        rising = (step + 1) / max(1.0, _WARM_UP_SHARE * steps)
        falling = (steps - step) / max(1.0, _DECAY_SHARE * steps)
        return rate * tf.clip_by_value(tf.minimum(rising, falling), 0.0, 1.0)

    chosen = learning_rate.learning_rate_schedule if rate is None else schedule
    with patch.object(learning_rate, "learning_rate_schedule", chosen):
        yield


class Start:
    def __init__(self, request: Train, experiment: Experiment, channel: Channel) -> None:
        self._recipe, self._directory = request.recipe, RunDir(request.output_dir)
        self._experiment, self._channel = experiment, channel
        self._rate = fine_tuning_rate(request.recipe, experiment.hparams)
        self._frozen: list[str] = []

    @contextmanager
    def building(self) -> Iterator[None]:
        with scheduled(self._rate), freezing(self._recipe.freeze) as self._frozen:
            yield

    def take_weights(self, values: Values) -> bool:
        """Lay those of the parent or the pretrained encoder, if any, over the random `values`."""
        if self._frozen:
            self._channel.note(f"train: these variables are frozen: {listed(self._frozen)}")
        if not self._recipe.parent:
            values |= (found := pretrained_values(values, self._experiment.hparams, self._channel))
            return bool(found)
        parent = ParentDir(stage_directory(self._directory.parent))
        check_is_parents(self._experiment, parent)
        loaded = lay_over(values, parent, labels_of(self._experiment))
        hparams = self._experiment.hparams
        if loaded.new_labels and (head := refitted_head(values, hparams, self._channel)):
            values |= head
            loaded.loaded = loaded.total - sum(value.size for value in head.values())
        loaded.frozen, loaded.learning_rate = self._frozen, self._rate
        self._directory.write(loaded)
        for text, is_warning in in_words(loaded):
            self._channel.note(text, warning=is_warning)
        if self._rate:
            self._channel.note(
                f"train: the learning rate rises to {self._rate:.2g}, and falls to 0"
            )
        return True
