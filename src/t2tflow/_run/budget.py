"""Keeps the account of `--time-budget`, over all the invocations of a run.

The flow turns what is left of the budget into a deadline, and says how much work the later stages
will have. The leader of the training job knows the machine's speed, and so decides when to stop.
"""

import time
from collections.abc import Collection
from contextlib import suppress

from t2tflow._config.durations import format_duration
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import (
    DECODES_PER_EVAL_STEP,
    MAX_COMPARED_EXAMPLES,
    MAX_REAL_TEXT_EXAMPLES,
    PAIRS_PER_EVAL_STEP,
)
from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._records.progress import TimeBudget
from t2tflow._run.planning.defaults import steps_per_epoch
from t2tflow._run.planning.plan import Plan
from t2tflow.errors import _ContactLostError

_SAVE_INTERVAL_SECONDS = 10.0
# For each later stage: its jobs, and its graph building as a multiple of the training graph's.
_JOBS_AND_GRAPHS = {
    "evaluate": (1, 1.0),
    "export": (2, 2.0),
    "gate": (3, 1.0),
    "compare": (3, 1.0),
}
# Writing the report and the records takes about this long.
_CLOSING_SECONDS = 3.0
# The cost of a token in a forward pass and in a beam search, relative to its cost in training.
_FORWARD_COST = 0.4
_DECODING_COST = 5.0
# Trying an example as real text takes about as long as this many predictions.
_REAL_TEXT_COST = 3


class BudgetClock:
    """Measures the time that a run has taken, and stores it for the leader and later invocations.

    Args:
        plan: The plan of this invocation, whose time counts from when the plan was begun.
        budget: The seconds that the run may take in all.
        attaches: Whether a job of an earlier invocation is still running, and keeps its deadline.
    """

    def __init__(self, plan: Plan, budget: int, *, attaches: bool) -> None:
        self._plan = plan
        stored = plan.directory.read(TimeBudget)
        if stored and attaches:
            self.record = stored
        else:
            remaining = budget - (stored.spent if stored else 0)
            self.record = TimeBudget(seconds=budget, deadline=plan.started + remaining)
        self._saved_at = 0.0

    @property
    def spent(self) -> float:
        """The seconds that this invocation and the earlier ones have taken."""
        return self.record.spent_at(time.time())

    def reserve_for_later_stages(
        self, recipe: Recipe, description: Description, statistics: DatasetStatistics
    ) -> None:
        """Note how much work is to come after training, and store the record."""
        stages = [stage for stage in _JOBS_AND_GRAPHS if stage in self._plan.stages]
        if recipe.parent and recipe.decodes and "evaluate" in stages:
            stages += ["evaluate", "evaluate"]
        jobs = sum(_JOBS_AND_GRAPHS[stage][0] for stage in stages)
        self.record.later_seconds = _CLOSING_SECONDS + jobs * self._plan.backend.job_start_seconds
        self.record.later_graphs = sum(_JOBS_AND_GRAPHS[stage][1] for stage in stages)
        self.record.later_steps = _later_batches(stages, recipe, description, statistics)
        self.record.spent = self.spent
        self._plan.directory.write(self.record)

    def describe_overrun(self) -> str | None:
        """Return a warning if the run has exceeded its budget by more than a tenth, or None."""
        self.record.spent = self.spent
        if not self.record.is_overrun:
            return None
        budget = format_duration(self.record.seconds)
        return f"The run took {format_duration(self.spent)}, which is over --time-budget {budget}."

    def save(self, *, at_once: bool = False) -> None:
        """Store the time that has been spent, at intervals. An unreachable bucket is no error."""
        if at_once or time.monotonic() - self._saved_at > _SAVE_INTERVAL_SECONDS:
            self._saved_at = time.monotonic()
            self.record.spent = self.spent
            with suppress(_ContactLostError):
                self._plan.directory.write(self.record)


def _later_batches(
    stages: Collection[str], recipe: Recipe, description: Description, statistics: DatasetStatistics
) -> float:
    """Return roughly how many training steps take as long as the model's work in `stages`."""
    batches_per_epoch = steps_per_epoch(description, statistics) or 0
    batches_per_example = batches_per_epoch / statistics.examples["train"]
    held_out = statistics.examples[recipe.held_out_split]
    per_step = PAIRS_PER_EVAL_STEP if recipe.embeds else DECODES_PER_EVAL_STEP
    decoded = min(held_out, per_step * recipe.eval_steps)

    forward_batches = 0.0
    predictions = 2 * decoded if "gate" in stages else 0
    if "compare" in stages:
        predictions += 2 * min(held_out, MAX_COMPARED_EXAMPLES)
    if "evaluate" in stages:
        forward_batches = min(recipe.eval_steps, held_out * batches_per_example)
    if "evaluate" in stages and recipe.decodes:
        predictions += decoded
        if recipe.task is TRANSLATE:
            predictions += _REAL_TEXT_COST * min(decoded, MAX_REAL_TEXT_EXAMPLES)
        if recipe.parent:
            predictions += 2 * (min(held_out, MAX_COMPARED_EXAMPLES) + MAX_COMPARED_EXAMPLES)

    prediction_cost = _FORWARD_COST + _DECODING_COST * _decoded_share(statistics.profile)
    if recipe.embeds:
        prediction_cost = _FORWARD_COST
    batches = _FORWARD_COST * forward_batches + prediction_cost * predictions * batches_per_example
    return batches / recipe.accumulate


def _decoded_share(profile: Profile) -> float:
    """Return the tokens that a prediction generates, as a share of those in an example's length.

    A classifier generates none, and a language model is scored without generating any.
    """
    if profile.classes or not {"inputs", "targets"} <= profile.lengths.keys():
        return 0
    targets, longer = (
        sum(length * count for length, count in profile.lengths[side].items())
        for side in ("targets", "longer")
    )
    return targets / longer
