"""Successive halving: decides which trials train next, and how far.

A *rung* is a training step at which trials are compared. All trials train to the first rung. The
better half continues to the next one, which is twice as far.
"""

from collections.abc import Sequence

from t2tflow._config.metrics import metric_cost
from t2tflow._records.groups import Trial

# At less than an eighth of a run, a score says more about the warm-up than about the model.
_MAX_RUNGS = 4


def rung_steps(num_trials: int, train_steps: int) -> list[int]:
    """Return the steps at which trials are compared, in order. The last one is `train_steps`."""
    num_rungs = min(_MAX_RUNGS, num_trials.bit_length())
    return sorted({max(1, train_steps >> halvings) for halvings in range(num_rungs)})


def rank_trials(trials: Sequence[Trial], metric: str) -> list[Trial]:
    """Return the trials best first: by the step that each reached, and then by its score there.

    Trials that failed come last.
    """

    def sort_key(trial: Trial) -> tuple[bool, int, float]:
        """Return a key that is lower for a better trial."""
        step = max(trial.scores, default=0)
        return trial.error is not None, -step, metric_cost(metric, trial.scores.get(step, 0))

    return sorted(trials, key=sort_key)


def next_round(trials: Sequence[Trial], rungs: Sequence[int], metric: str) -> list[Trial]:
    """Stop or advance the trials that have reached their rung, and return those to train next.

    This sets `goal` and `stopped` on the trials, and returns an empty list when all are finished.
    A decision is final, so a trial that joins later competes with the stored scores and changes
    nothing for the others.
    """
    healthy = [trial for trial in trials if trial.error is None]
    for trial in healthy:
        trial.goal = trial.goal or rungs[0]

    steps = sorted({*rungs, *(trial.goal for trial in healthy)})
    for rung, next_rung in zip(steps, [*steps[1:], None], strict=True):
        at_rung = [trial for trial in healthy if trial.goal == rung and not trial.stopped]
        if unscored := [trial for trial in at_rung if rung not in trial.scores]:
            return unscored
        if next_rung:
            scored = [trial for trial in healthy if rung in trial.scores]
            scored.sort(key=lambda trial: metric_cost(metric, trial.scores[rung]))
            better_half = scored[: max(1, len(scored) // 2)]
            for trial in at_rung:
                trial.stopped = trial not in better_half
                trial.goal = rung if trial.stopped else next_rung

    if healthy and all(trial.stopped for trial in healthy):
        # Every trial that advanced has failed, so the best of the stopped ones continues.
        best = rank_trials(healthy, metric)[0]
        best.goal = next(step for step in steps if step > best.goal)
        best.stopped = False
        return [best]
    return []
