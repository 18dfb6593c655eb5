"""Draws the values of a sweep's next trial with Optuna's TPE, from how the earlier ones ranked.

A study is built anew for each draw. All that a sweep has learnt is therefore in its stored trials.
"""

import warnings
from collections.abc import Sequence
from typing import Any

from t2tflow._config.search_space import Interval, Range, Sample

# Until this many samples have a score, the draws are random.
RANDOM_SAMPLES = 4
# A range of whole numbers or choices may run out of new values.
_MAX_ATTEMPTS = 200
# If TPE proposes only known values this many times, the further attempts are random.
_TPE_ATTEMPTS = 5


def draw_sample(
    space: Range, ranked: Sequence[Sample], unscored: Sequence[Sample], seed: int
) -> Sample | None:
    """Return values that no earlier sample has, or None if there seem to be none left.

    `ranked` holds the samples that have a result, best first, and `unscored` the others.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    distributions = {name: _distribution(each) for name, each in space.intervals.items()}
    for name, choices in space.choices.items():
        distributions[name] = optuna.distributions.CategoricalDistribution(choices)
    known = [*ranked, *unscored]
    draw_seed = (seed * 1009 + len(known)) % 2**32

    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.TPESampler(seed=draw_seed, n_startup_trials=RANDOM_SAMPLES)
        study = optuna.create_study(sampler=sampler)
        # TPE uses only the order of results, so the ranks compare trials that stopped at any rung.
        for rank, sample in enumerate(ranked):
            values = {name: _to_optuna(space, name, text) for name, text in sample.items()}
            study.add_trial(
                optuna.trial.create_trial(params=values, distributions=distributions, value=rank)
            )
        for attempt in range(_MAX_ATTEMPTS):
            if attempt == _TPE_ATTEMPTS:
                study.sampler = optuna.samplers.RandomSampler(draw_seed)
            drawn = study.ask(distributions).params
            sample = {name: _from_optuna(space, name, value) for name, value in drawn.items()}
            if sample not in known:
                return sample
    return None


def _distribution(interval: Interval) -> Any:
    """Return Optuna's distribution for `interval`."""
    from optuna.distributions import FloatDistribution, IntDistribution

    if interval.integer:
        return IntDistribution(int(interval.low), int(interval.high), log=interval.logarithmic)
    return FloatDistribution(interval.low, interval.high, log=interval.logarithmic)


def _mirror(interval: Interval, value: float) -> float:
    """Map a value between Optuna's scale and the setting's, in either direction."""
    mirrored = interval.low + interval.high - value if interval.mirrored else value
    return min(max(mirrored, interval.low), interval.high)


def _to_optuna(space: Range, name: str, text: str) -> object:
    """Return a setting's value as Optuna would have drawn it."""
    if (interval := space.intervals.get(name)) is None:
        return text
    value = _mirror(interval, float(text))
    return round(value) if interval.integer else value


def _from_optuna(space: Range, name: str, value: Any) -> str:
    """Return a value that Optuna has drawn as the setting's text."""
    interval = space.intervals.get(name)
    return interval.format(_mirror(interval, value)) if interval else str(value)
