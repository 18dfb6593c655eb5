"""What a sweep's scores show: which trials are tied with the best, and which settings matter.

Scores are compared only at the same step. Every judgement is against the noise between seeds, which
is measured if the sweep has enough trials that differ only in their seed, and assumed otherwise.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from t2tflow._config.metrics import metric_cost, metric_name
from t2tflow._records.groups import Trial
from t2tflow.results import SeedNoise, SettingEffect

# A difference of this many standard deviations arises by chance about one time in twenty.
_SIGNIFICANT_DEVIATIONS = 2.0
# With this many degrees of freedom, the measured noise replaces the assumed one.
_MIN_DEGREES_OF_FREEDOM = 4
# Student's t is about 1 + this / (degrees of freedom) times as wide as the normal distribution.
_T_CORRECTION = 1.5
# On an evaluation set of any size, seeds move a score by this share of its distance from perfect.
_ASSUMED_RELATIVE_NOISE = 0.01
_PERFECT_SCORES = {
    **dict.fromkeys(("bleu", "chrf"), 100.0),
    **dict.fromkeys(("accuracy", "accuracy_per_sequence", "accuracy_top5", "macro_f1"), 1.0),
    **dict.fromkeys(("micro_f1", "mrr", "recall_at_10"), 1.0),
    **dict.fromkeys(("neg_log_perplexity", "bits_per_character", "calibration_error"), 0.0),
}
# The values of a setting that was drawn from a range are compared in this many groups.
_GROUPS_OF_A_RANGE = 3
# The best and worst of many groups are further apart by chance. This factor follows Tukey's range.
_WIDENING_BY_GROUPS = 0.45


@dataclass(frozen=True)
class Analysis:
    """The comparison of a sweep's healthy trials."""

    trials: Sequence[Trial]
    metric: str
    scored_units: int
    """About how many tokens or labels each score was computed on."""
    _noise_by_step: dict[int, SeedNoise] = field(default_factory=dict, init=False, compare=False)

    def gap(self, trial: Trial, best: Trial) -> float | None:
        """Return by how much `best` leads at the last step of `trial`, or None without a score."""
        step = trial.scored_step
        if step not in best.scores:
            return None
        return self._cost(trial, step) - self._cost(best, step)

    def is_tied(self, trial: Trial, best: Trial) -> bool | None:
        """Return True if another seed might have closed the gap, or None if there is no gap."""
        if (gap := self.gap(trial, best)) is None:
            return None
        is_replicate = _without_seed(trial) == _without_seed(best)
        return is_replicate or gap <= self.noise(trial.scored_step).margin

    def noise(self, step: int) -> SeedNoise:
        """Return how much the seed alone moves a score at `step`, which some trial has reached."""
        if step not in self._noise_by_step:
            self._noise_by_step[step] = self._estimate_noise(step)
        return self._noise_by_step[step]

    def _estimate_noise(self, step: int) -> SeedNoise:
        replicates = defaultdict(list)
        for trial in self._scored_at(step):
            replicates[_without_seed(trial)].append(trial.scores[step])
        deviation, freedom = _pooled_deviation(replicates.values())

        is_measured = freedom >= _MIN_DEGREES_OF_FREEDOM
        deviations = _SIGNIFICANT_DEVIATIONS
        if is_measured:
            deviations *= 1 + _T_CORRECTION / freedom
        else:
            best = min(self._scored_at(step), key=lambda trial: self._cost(trial, step))
            deviation = max(deviation, self._assumed_deviation(best.scores[step]))
        # The difference of two scores has the noise of both.
        margin = deviations * math.sqrt(2) * deviation
        return SeedNoise(step=step, deviation=deviation, margin=margin, is_measured=is_measured)

    def _assumed_deviation(self, score: float) -> float:
        """Return the usual noise of a score, which is larger for a poor one and a small test."""
        perfect = _PERFECT_SCORES.get(metric_name(self.metric))
        if perfect is None:
            return _ASSUMED_RELATIVE_NOISE * abs(score)
        scale = perfect or 1.0
        distance = max(abs(perfect - score) / scale, 1 / self.scored_units)
        sampling_error = math.sqrt(distance / self.scored_units)
        return scale * math.hypot(_ASSUMED_RELATIVE_NOISE * distance, sampling_error)

    def effects(self, drawn: Collection[str]) -> list[SettingEffect]:
        """Return the effect of each setting that differs between trials, the largest first.

        Each is taken at the step with the most scores. `drawn` names the settings from ranges.
        """
        steps = {step for trial in self.trials for step in trial.scores}
        if not steps:
            return []
        step = max(steps, key=lambda step: (len(self._scored_at(step)), step))
        names = {name for trial in self.trials for name in _settings(trial)} - {"seed"}
        effects = (self._effect(name, step, drawn) for name in sorted(names))
        return sorted(filter(None, effects), key=lambda effect: -effect.effect)

    def _effect(self, name: str, step: int, drawn: Collection[str]) -> SettingEffect | None:
        """Return how far apart the mean scores of a setting's values are, if it has several."""
        pairs = [
            (_settings(trial)[name], self._cost(trial, step))
            for trial in self._scored_at(step)
            if name in _settings(trial)
        ]
        groups = _group_by_range(pairs) if name in drawn else _group_by_value(pairs)
        if len(groups) < 2:
            return None
        best, *_, worst = sorted(groups, key=lambda label: fmean(groups[label]))
        margin = self.noise(step).margin
        if name in drawn and len(drawn) > 1:
            # A grid balances its other settings, whereas drawn ones add to the noise of a group.
            deviation, freedom = _pooled_deviation(groups.values())
            widening = 1 + _T_CORRECTION / freedom if freedom else math.inf
            scatter = _SIGNIFICANT_DEVIATIONS * widening * math.sqrt(2) * (deviation or margin)
            margin = max(margin, scatter)
        effect = fmean(groups[worst]) - fmean(groups[best])
        margin *= math.sqrt((1 / len(groups[best]) + 1 / len(groups[worst])) / 2)
        margin *= 1 + _WIDENING_BY_GROUPS * math.log(len(groups) / 2)
        matters = effect > margin if math.isfinite(margin) else None
        return SettingEffect(
            name=name, step=step, best=best, worst=worst, effect=effect, matters=matters
        )

    def _scored_at(self, step: int) -> list[Trial]:
        return [trial for trial in self.trials if step in trial.scores]

    def _cost(self, trial: Trial, step: int) -> float:
        return metric_cost(self.metric, trial.scores[step])


def _settings(trial: Trial) -> dict[str, str]:
    """Return everything that a sweep may vary, with the trial's values."""
    return {"hparams_set": trial.hparams_set, **trial.settings}


def _without_seed(trial: Trial) -> tuple[tuple[str, str], ...]:
    """Return a key that is the same for trials that differ only in their seed."""
    return tuple(sorted(item for item in _settings(trial).items() if item[0] != "seed"))


def _pooled_deviation(groups: Collection[list[float]]) -> tuple[float, int]:
    """Return the standard deviation of values within their groups, and its degrees of freedom."""
    freedom = sum(len(group) - 1 for group in groups)
    squares = sum((value - fmean(group)) ** 2 for group in groups for value in group)
    return (math.sqrt(squares / freedom) if freedom else 0.0), freedom


def _group_by_value(pairs: Sequence[tuple[str, float]]) -> dict[str, list[float]]:
    """Map each value of a setting to the costs of the trials that have it."""
    groups = defaultdict(list)
    for value, cost in pairs:
        groups[value].append(cost)
    return groups


def _group_by_range(pairs: Sequence[tuple[str, float]]) -> dict[str, list[float]]:
    """Map the lowest, the middle and the highest numbers of a setting to their trials' costs."""
    by_value = _group_by_value(pairs)
    values = sorted(by_value, key=float)
    size = max(1, math.ceil(len(values) / _GROUPS_OF_A_RANGE))
    parts = (values[start : start + size] for start in range(0, len(values), size))
    return {
        " to ".join(dict.fromkeys((part[0], part[-1]))): [c for v in part for c in by_value[v]]
        for part in parts
    }
