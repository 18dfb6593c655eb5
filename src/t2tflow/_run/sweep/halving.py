"""Asynchronous successive halving: decides which trial trains next, and how far.

A *rung* is a training step at which trials are compared. A trial that is in the better half of
those scored at its rung so far goes on to the next, which is twice as far. No worker has to wait
for the rest of a rung. This is ASHA, from Li et al., "A System for Massively Parallel
Hyperparameter Tuning" (2020).
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from t2tflow._config.metrics import metric_cost
from t2tflow._records.groups import Trial

# At less than an eighth of a run, a score says little about the finished model.
_MAX_RUNGS = 4
# While more trials can be drawn, none leaves its first rung before this many have a score there.
_MIN_RIVALS = 4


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
        step = trial.scored_step
        return trial.error is not None, -step, metric_cost(metric, trial.scores.get(step, 0))

    return sorted(trials, key=sort_key)


@dataclass(frozen=True)
class Halving:
    """The rules for a sweep with these rungs. They set `goal` and `stopped` on the trials."""

    rungs: Sequence[int]
    metric: str
    promotes_first: bool = False
    """Whether a trial that has earned a further rung goes before one that has not begun.

    That costs more steps in all, but has a finished model sooner.
    """

    def next_trial(
        self,
        trials: Sequence[Trial],
        running: Container[str] = (),
        *,
        expects_more: bool = False,
        has_time: Callable[[Trial], bool] = lambda _: True,
    ) -> Trial | None:
        """Return a trial to train up to its `goal`, or None if none may start now.

        `running` names the trials that are training. With `expects_more`, further trials can still
        be drawn. A trial for which `has_time` is False is left as it is.
        """
        healthy = [trial for trial in trials if trial.error is None]
        for trial in healthy:
            trial.goal = trial.goal or self._first_rung(trial)
        busy = [trial for trial in healthy if trial.name in running]
        idle = [t for t in healthy if t.name not in running and not t.stopped and has_time(t)]
        due = [trial for trial in idle if trial.goal not in trial.scores]
        paused = [t for t in idle if t.goal in t.scores and t.goal < self.rungs[-1]]

        earned = [trial for trial in paused if self._is_in_better_half(trial, healthy)]
        if expects_more:
            earned = [trial for trial in earned if not self._awaits_rivals(trial, healthy)]
        if earned and (self.promotes_first or not due):
            return self._promote(rank_trials(earned, self.metric)[0])
        if due:
            return max(due, key=lambda trial: (trial.scored_step, trial.is_default))
        if expects_more:
            return None

        # A trial that is alone at its rung goes on once no other can still arrive there.
        for trial in sorted(paused, key=lambda trial: trial.goal):
            is_alone = len(self._scored_at(trial.goal, healthy)) == 1
            if is_alone and all(other.goal > trial.goal for other in busy):
                return self._promote(trial)
        # If every trial that advanced has failed, the best of the others continues.
        best = next(iter(rank_trials(healthy, self.metric)), None)
        if best and not busy and best.scores and best.scored_step < self.rungs[-1]:
            return self._promote(best) if has_time(best) else None
        return None

    def rank_unfinished(self, trials: Sequence[Trial]) -> list[Trial]:
        """Return the trials best first, for a search that may end before any has finished.

        Until one has, the task's defaults come first. An early lead favours weak regularization,
        and is no reason to give them up.
        """
        ranking = rank_trials(trials, self.metric)
        if any(self.rungs[-1] in trial.scores and not trial.error for trial in trials):
            return ranking
        return sorted(ranking, key=lambda trial: not trial.is_default or bool(trial.error))

    def stop_the_rest(self, trials: Sequence[Trial]) -> list[Trial]:
        """Stop the trials that wait below the last rung, and return them.

        That is final, so a trial that joins later only competes with their scores.
        """
        waiting = [
            trial
            for trial in trials
            if not (trial.error or trial.stopped) and 0 < trial.scored_step < self.rungs[-1]
        ]
        for trial in waiting:
            trial.stopped = True
        return waiting

    def _first_rung(self, trial: Trial) -> int:
        """Return the first rung that is not inside the trial's warm-up, or else the last rung."""
        return next((rung for rung in self.rungs if rung >= trial.warmup_steps), self.rungs[-1])

    def _scored_at(self, rung: int, trials: Sequence[Trial]) -> list[Trial]:
        """Return the trials that have a score at `rung`, best first."""
        scored = (trial for trial in trials if rung in trial.scores)
        return sorted(scored, key=lambda trial: metric_cost(self.metric, trial.scores[rung]))

    def _awaits_rivals(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        """Return True if a drawn trial is at its first rung, with too few rivals there."""
        is_new = not trial.is_default and len(trial.scores) == 1
        return is_new and len(self._scored_at(trial.goal, trials)) < _MIN_RIVALS

    def _is_in_better_half(self, trial: Trial, trials: Sequence[Trial]) -> bool:
        """Return True if `trial` has earned its next rung. The task's defaults always have."""
        scored = self._scored_at(trial.goal, trials)
        return trial.is_default or any(each is trial for each in scored[: len(scored) // 2])

    def _promote(self, trial: Trial) -> Trial:
        """Set the trial's goal to its next rung, and return the trial."""
        trial.goal = next(rung for rung in self.rungs if rung > trial.scored_step)
        trial.stopped = False
        return trial
