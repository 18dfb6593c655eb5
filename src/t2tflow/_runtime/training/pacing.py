"""Moves the end of training forward, to fit a time budget or because validation has levelled off.

The learning rate's final decay follows that end, so a run that ends early is still annealed.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import learning_rate

from t2tflow._config.durations import describe_duration, format_duration
from t2tflow._config.hparams import parse_hparams
from t2tflow._config.no_code_tasks.base import MAX_WARMUP_FRACTION, WARMUP_STEPS
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import Train
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow.errors import RunFailedError

# After a plateau, the learning rate falls to 0 over this many further steps for each step so far.
_ANNEALING_FRACTION = 0.15
# The last validation and checkpoint take about as long as this many steps.
_CLOSING_STEPS = 8
# A budget must have room for this many steps.
_MIN_STEPS = 20
# This fraction of a budget is kept back, for later stages that take longer than expected.
_BUDGET_MARGIN = 0.01
# The speed is measured for this long before the duration is announced.
_SETTLING_SECONDS = 10.0


class Pacer:
    """Decides the step at which the learning rate schedule ends, and with it training.

    Args:
        request: The training request.
        channel: Where the user is told how long training will take.
        build_seconds: How long the training graph took to build, which measures this machine.
    """

    def __init__(self, request: Train, channel: Channel, *, build_seconds: float) -> None:
        self._recipe = request.recipe
        self._channel = channel
        self._build_seconds = build_seconds
        has_budget = request.recipe.time_budget is not None
        self._budget = RunDir(request.output_dir).read(TimeBudget) if has_budget else None
        self._rate_known_since: float | None = None
        self._has_announced = False

    def last_step(self, step: int, rate: float | None, plateau_step: int | None) -> int:
        """Return where the schedule should end, as seen from `step`.

        `rate` is the speed in steps per second, once it is known. `plateau_step` is the step at
        which validation was seen to have stopped improving, if it has. This raises
        `RunFailedError` if the time budget turns out to have room for hardly any steps.
        """
        last_step = self._recipe.schedule_steps
        if plateau_step and self._recipe.stops_on_plateau:
            last_step = min(last_step, math.ceil(plateau_step * (1 + _ANNEALING_FRACTION)))
            if step == plateau_step and last_step < self._recipe.schedule_steps:
                self._announce_plateau(last_step)
        if budget := self._budget:
            seconds = self._training_seconds_left(budget)
            later_steps = budget.later_steps + _CLOSING_STEPS
            if rate:
                affordable = step + int(rate * seconds - later_steps)
                if step <= _MIN_STEPS and affordable < min(_MIN_STEPS, last_step):
                    raise _no_time_error(budget, seconds - later_steps / rate)
                last_step = min(last_step, affordable)
            elif step > _CLOSING_STEPS:
                # A resumed run goes by its pace so far, or it would return to the peak rate.
                spent = budget.spent_at(time.time())
                last_step = min(last_step, step + int(step / max(spent, 1) * seconds))
        return max(last_step, step)

    def _announce_plateau(self, last_step: int) -> None:
        self._channel.note(
            f"train: validation has stopped improving, so training ends at step {last_step:,}"
        )

    def announce_duration(self, steps_left: int, rate: float | None) -> None:
        """Tell the user, once, how long training will take, when `rate` has had time to settle."""
        if not rate or self._has_announced:
            return
        self._rate_known_since = self._rate_known_since or time.monotonic()
        if time.monotonic() - self._rate_known_since > _SETTLING_SECONDS:
            self._has_announced = True
            unless = ", unless it stops improving sooner" if self._recipe.stops_on_plateau else ""
            duration = describe_duration(steps_left / rate)
            self._channel.note(f"train: this will take about {duration} more{unless}")

    def check_time_to_train(self) -> None:
        """Raise `RunFailedError` if a run that has not trained yet has no time left for it."""
        if (budget := self._budget) and (seconds := self._training_seconds_left(budget)) <= 0:
            raise _no_time_error(budget, seconds)

    def _training_seconds_left(self, budget: TimeBudget) -> float:
        """Return the time to the deadline, less the later stages' start-up and graph building."""
        reserved = budget.later_seconds + budget.later_graphs * self._build_seconds
        return budget.deadline - time.time() - reserved - _BUDGET_MARGIN * budget.seconds


def _no_time_error(budget: TimeBudget, training_seconds: float) -> RunFailedError:
    """Return the error for a budget that leaves only `training_seconds`, which may be negative."""
    needed = budget.seconds - training_seconds
    return RunFailedError(
        f"--time-budget {format_duration(budget.seconds)} leaves no time to train. "
        f"Starting and the other stages take about {format_duration(needed)}.",
        f"Give --time-budget {format_duration(60 * math.ceil(3 * needed / 60))} or more.",
    )


@contextmanager
def schedule_ending_at(last_step: Any, recipe: Recipe) -> Iterator[None]:
    """Make the linear decay of a model that is built in this context end at the tensor `last_step`.

    The decay keeps its share of the run. An automatic warm-up shrinks too, where it has to.
    """
    t2t_factor = learning_rate.learning_rate_factor
    given = parse_hparams(recipe.hparams)
    may_end_early = recipe.time_budget or recipe.stops_on_plateau

    def factor(name: str, step: Any, hparams: Any) -> Any:
        if not may_end_early or "linear_decay" not in hparams.learning_rate_schedule:
            return t2t_factor(name, step, hparams)
        end = tf.to_float(last_step) / (hparams.optimizer_multistep_accumulate_steps or 1)
        if name == "linear_decay":
            length = tf.minimum(float(hparams.learning_rate_decay_steps), end)
            if recipe.task:
                length = hparams.learning_rate_decay_steps * end / hparams.train_steps
            return tf.clip_by_value((end - step) / length, 0.0, 1.0)
        if name == "linear_warmup" and recipe.task and WARMUP_STEPS not in given:
            length = tf.to_float(hparams.learning_rate_warmup_steps)
            return tf.minimum(1.0, step / tf.minimum(length, MAX_WARMUP_FRACTION * end))
        return t2t_factor(name, step, hparams)

    with patch.object(learning_rate, "learning_rate_factor", factor):
        yield
