"""Scores the weights on held-out examples while training goes on, inside the leader's process.

The model is built a second time, in a graph of its own and without dropout. The weights reach it
through memory, as they reach a checkpoint, so it works alike for one trainer and for a cluster.
"""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.layers import modalities
from tensor2tensor.utils import metrics, registry

from t2tflow._config.job import EVALUATING
from t2tflow._config.requests import Train
from t2tflow._records.progress import ValidationCurve, ValidationPoint
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Values, Variables
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.training.checkpointer import Checkpointer
from t2tflow._runtime.unseen import unseen_examples_only

_VALIDATIONS_PER_RUN = 12
_MIN_INTERVAL_STEPS = 25
_MAX_INTERVAL_STEPS = 1000
# The sample is as large as this many training batches, which take about 4 steps' time to score.
_SAMPLE_BATCHES = 12
# Before a model has seen its data a few times, a flat curve is the noise of a high learning rate.
_MIN_EPOCHS_FOR_A_PLATEAU = 3


class Validator:
    """Measures the validation curve, and sees to it that the best weights have a checkpoint.

    Those weights are kept in memory, and written only if later ones turn out clearly worse or
    training is interrupted.
    """

    def __init__(self, request: Train, experiment: Experiment, channel: Channel) -> None:
        self._request = request
        self._channel = channel
        self._run_dir = RunDir(request.output_dir)
        self.curve = ValidationCurve()
        self._previous_step = 0
        self._best: tuple[ValidationPoint, Values] | None = None
        """The best weights of this process, unless they have a checkpoint already."""

        with tf.Graph().as_default():
            # No random number is drawn here, but --deterministic refuses an op without a seed.
            tf.set_random_seed(0)
            self._session = tf.Session(config=tf.ConfigProto(allow_soft_placement=True))
            with unseen_examples_only(request, experiment, request.recipe.held_out_split):
                features, _ = self._build_input_pipeline(experiment)
                self._batches = list(self._read_sample(features, experiment))
            self._sums = _build_sums(experiment, features)
            self._variables = Variables()
            self._session.run(tf.tables_initializer())

    def _build_input_pipeline(self, experiment: Experiment) -> Any:
        """Add T2T's pipeline for the evaluation data, and return a batch's features and labels."""
        with tf.device("/cpu:0"):
            batches = experiment.eval_spec.input_fn({}, experiment.config)
            iterator = tf.data.make_initializable_iterator(batches)
            self._session.run(iterator.initializer)
            return iterator.get_next()

    def _read_sample(self, features: dict[str, Any], experiment: Experiment) -> Iterator[Any]:
        """Yield the first batches, each as a `feed_dict` for the tensors in `features`."""
        tensors = list(features.values())
        has_tokens = experiment.problem.batch_size_means_tokens
        size = 0
        while size < _SAMPLE_BATCHES * experiment.hparams.batch_size:
            try:
                arrays = self._session.run(tensors)
            except tf.errors.OutOfRangeError:
                return
            size += max(np.size(a) if has_tokens else len(np.atleast_1d(a)) for a in arrays)
            yield dict(zip(tensors, arrays, strict=True))

    def resume(self, step: int) -> None:
        """Continue the stored curve from `step`, where a session begins."""
        self.curve = ValidationCurve.resumed_at(self._run_dir, self._request.validates_on, step)
        self._previous_step = self.curve.points[-1].step if self.curve.points else 0
        if self._best and self._best[0].step > step:
            self._best = None

    def plateau_step(self) -> int | None:
        """Return the step at which training was seen to have stopped improving, or None."""
        earliest = math.ceil(_MIN_EPOCHS_FOR_A_PLATEAU * self._request.steps_per_epoch)
        return self.curve.plateau_step(earliest)

    def is_due(self, step: int, last_step: int) -> bool:
        """Return True if the weights at `step` should be scored, in a run of `last_step` steps."""
        interval = np.clip(
            last_step // _VALIDATIONS_PER_RUN, _MIN_INTERVAL_STEPS, _MAX_INTERVAL_STEPS
        )
        return bool(step - self._previous_step >= interval and last_step - step >= interval / 2)

    def validate(
        self, values: Values, checkpointer: Checkpointer, *, ends_training: bool = False
    ) -> None:
        """Score `values`, and add them to the stored curve."""
        self._channel.heartbeat.activity = EVALUATING
        step = self._previous_step = int(values["global_step"])
        self._variables.load(self._session, values)
        totals = np.zeros(3)
        for batch in self._batches:
            totals += self._session.run(self._sums, batch)
            self._channel.heartbeat.scored_batches += 1
        log_probability, correct, count = totals
        if not count or not np.isfinite(totals).all():
            return

        point = ValidationPoint(
            step=step,
            loss=round(-log_probability / count, 5),
            accuracy=round(correct / count, 5),
            count=round(count),
            ends_training=ends_training,
        )
        earlier = [known for known in self.curve.points if known.step < point.step]
        self.curve.points = [*earlier, point]
        self._run_dir.write(self.curve)
        self._channel.note(
            f"train: at step {point.step:,}, the validation loss is {point.loss:.3f} and the "
            f"accuracy {point.accuracy:.1%}"
        )

        if all(point.accuracy >= known.accuracy for known in earlier):
            self._best = point, values
        elif self._best and self._best[0].is_clearly_better(point):
            self.save_best(checkpointer)

    def save_best(self, checkpointer: Checkpointer) -> None:
        """Write a checkpoint of the best weights, if they are only in memory."""
        if self._best:
            checkpointer.save_earlier(self._best[1])
            self._best = None


def is_worth_validating(request: Train) -> bool:
    """Return True if the run validates, and is long enough for a curve."""
    return bool(request.validates_on) and request.recipe.schedule_steps >= 2 * _MIN_INTERVAL_STEPS


def _build_sums(experiment: Experiment, features: dict[str, Any]) -> Any:
    """Build the model, and return a batch's log-probability, correct predictions and weight."""
    hparams = copy.copy(experiment.hparams)
    model = registry.model(experiment.model)(hparams, tf.estimator.ModeKeys.EVAL)
    labels = features["targets"]
    logits, _ = model(dict(features))

    weights_fn = modalities.get_weights_fn(hparams.problem_hparams.modality["targets"])
    functions = experiment.problem.eval_metric_fns(hparams)
    sums = []
    for name in (metrics.Metrics.NEG_LOG_PERPLEXITY, metrics.Metrics.ACC):
        scores, weights = functions[name](logits, labels, weights_fn=weights_fn)
        sums.append(tf.reduce_sum(scores if name != metrics.Metrics.ACC else scores * weights))
    return tf.stack([*sums, tf.reduce_sum(weights)])
