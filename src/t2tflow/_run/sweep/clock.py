"""Keeps a sweep inside its `--time-budget`, with time left to finish and export the winner.

A trial starts or goes on only if it could still reach the last rung in time, since no other can
win. The task's defaults always go on. The estimates come from the trials that have run.
"""

import time
from collections.abc import Sequence
from statistics import fmean

from t2tflow._config.durations import format_duration
from t2tflow._records.groups import Trial
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import RunDir

# The winner's evaluation and export take as long as this many trials need to start and be scored.
_CLOSING_ROUNDS = 2.0
_GATE_ROUNDS = 1.5
# Whatever the estimates say, the trials get this share of the budget to be compared in.
_MIN_SEARCH_SHARE = 0.5
# Until two trials can be compared, they go on while more than both of these is left.
_LAST_RESERVE_SHARE = 0.15
_LAST_RESERVE_SECONDS = 90
# A new trial needs this many times its estimate, so that its best rival can still finish after it.
_NEW_TRIAL_MARGIN = 1.1


class SweepClock:
    """The account of a sweep's time budget, over all of its invocations.

    Args:
        directory: The sweep's directory.
        budget: The seconds that the sweep may take in all.
        started: The Unix time at which this invocation began.
        rungs: The steps at which trials are scored.
        has_gate: Whether the winner goes through the gate.
    """

    def __init__(
        self,
        directory: RunDir,
        budget: int,
        started: float,
        rungs: Sequence[int],
        *,
        has_gate: bool,
    ) -> None:
        stored = directory.read(TimeBudget)
        self._record = TimeBudget(
            seconds=budget, deadline=started + budget - (stored.spent if stored else 0)
        )
        self._directory = directory
        self._rungs = rungs
        self._closing_rounds = _CLOSING_ROUNDS + (_GATE_ROUNDS if has_gate else 0)

    @property
    def budget(self) -> int:
        """The seconds that the sweep may take in all."""
        return self._record.seconds

    @property
    def seconds_left(self) -> float:
        """The seconds until the budget is used up. They are negative after that."""
        return self._record.deadline - time.time()

    def describe_overrun(self) -> str | None:
        """Return a warning if the saved time exceeds the budget by more than a tenth, or None."""
        if not self._record.is_overrun:
            return None
        return f"The sweep took {format_duration(self._record.spent)}, over its --time-budget."

    def save(self) -> None:
        """Store the time that has been spent, for a later invocation."""
        self._record.spent = self._record.spent_at(time.time())
        self._directory.write(self._record)

    def has_time_for(self, trial: Trial | None, trials: Sequence[Trial]) -> bool:
        """Return True if `trial`, or a new one for None, could still become the winner in time."""
        if trial and trial.is_default:
            return True
        needed = self._seconds_to_finish(trial, trials) * (1 if trial else _NEW_TRIAL_MARGIN)
        return needed + self._closing_seconds(trials) <= self.seconds_left

    def must_stop(self, leader: Trial | None, trials: Sequence[Trial], running_for: float) -> bool:
        """Return True if the rest of the time is needed for `leader`, the best trial so far.

        `running_for` is the seconds for which the leader has been training since its last score.
        """
        min_search_left = (1 - _MIN_SEARCH_SHARE) * self.budget
        if not (leader and has_comparison(trials)):
            reserve = max(_LAST_RESERVE_SHARE * self.budget, _LAST_RESERVE_SECONDS)
            return self.seconds_left < min(reserve, min_search_left)
        training = max(0.0, self._seconds_to_finish(leader, trials) - running_for)
        return self.seconds_left < min(training + self._closing_seconds(trials), min_search_left)

    def _seconds_to_finish(self, trial: Trial | None, trials: Sequence[Trial]) -> float:
        """Return an estimate of the time from the trial's last score to one at the last rung."""
        step = trial.scored_step if trial else 0
        rates = [rate for each in trials if (rate := _rate(each))]
        rate = (trial and _rate(trial)) or (fmean(rates) if rates else None)
        if rate is None:
            return 0.0
        rounds = sum(rung > step for rung in self._rungs)
        return (self._rungs[-1] - step) / rate + rounds * _overhead_seconds(trials)

    def _closing_seconds(self, trials: Sequence[Trial]) -> float:
        return self._closing_rounds * _overhead_seconds(trials)


def has_comparison(trials: Sequence[Trial]) -> bool:
    """Return True if two healthy trials have a score, or the only healthy one has."""
    is_scored = [bool(trial.scores) for trial in trials if not trial.error]
    return sum(is_scored) >= min(2, len(is_scored))


def _rate(trial: Trial) -> float | None:
    """Return the trial's steps per second, if it has trained."""
    return trial.result.steps_per_second if trial.result else None


def _overhead_seconds(trials: Sequence[Trial]) -> float:
    """Return how long a trial takes, for each rung, to start and to be scored."""
    measured = [trial.overhead_seconds for trial in trials if trial.overhead_seconds]
    return fmean(measured) if measured else 0.0
