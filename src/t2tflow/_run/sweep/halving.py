"""Successive halving: which trials train next, and how far.

All trials train to the first rung. The better half goes on to the next, which is twice as far.
"""

from collections.abc import Sequence

from t2tflow._config.metrics import cost
from t2tflow._records.groups import Trial

# At less than an eighth of a run, a score says more about the warm-up than about the model.
_MOST_RUNGS = 4


def rungs_for(trials: int, train_steps: int) -> list[int]:
    halvings = range(min(_MOST_RUNGS, trials.bit_length()))
    return sorted({max(1, train_steps >> times) for times in halvings})


def ranked(trials: Sequence[Trial], metric: str) -> list[Trial]:
    """The best first: by how far each came, and then by its score there. Failures come last."""

    def standing(trial: Trial) -> tuple[bool, int, float]:
        step = max(trial.scores, default=0)
        return trial.error is not None, -step, cost(metric, trial.scores.get(step, 0))

    return sorted(trials, key=standing)


def next_round(trials: Sequence[Trial], rungs: Sequence[int], metric: str) -> list[Trial]:
    """Judge the trials that have their score, and return those that now have a `goal` to reach.

    A verdict stands, so a trial that joins later competes with the scores on record and changes
    nothing for the others.
    """
    sound = [trial for trial in trials if trial.error is None]
    for trial in sound:
        trial.goal = trial.goal or rungs[0]
    steps = sorted({*rungs, *(trial.goal for trial in sound)})
    for rung, following in zip(steps, [*steps[1:], None], strict=True):
        here = [trial for trial in sound if trial.goal == rung and not trial.stopped]
        if due := [trial for trial in here if rung not in trial.scores]:
            return due
        if following:
            rivals = [trial for trial in sound if rung in trial.scores]
            rivals.sort(key=lambda trial: cost(metric, trial.scores[rung]))
            for trial in here:
                trial.stopped = trial not in rivals[: max(1, len(rivals) // 2)]
                trial.goal = rung if trial.stopped else following
    if sound and all(trial.stopped for trial in sound):
        # Every survivor has failed, so the best of the rest gets its turn.
        best = ranked(sound, metric)[0]
        best.stopped, best.goal = False, next(step for step in steps if step > best.goal)
        return [best]
    return []
