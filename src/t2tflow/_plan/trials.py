"""A sweep's trials: each hparams set, crossed with the grid and with draws from a range."""

import itertools
import math
import re
from typing import Any

from t2tflow._records.sweep import Trial
from t2tflow._spec.hparams import split_at_commas
from t2tflow._spec.requests import Interval, Range
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.params import SweepParams

_MOST_TRIALS = 1000
_PLAIN = re.compile(r"[\w.=,-]{1,100}", re.ASCII)

Values = dict[str, str]


def list_trials(params: SweepParams, default_set: str, draws: list[Values]) -> list[Trial]:
    sets = params.hparams_sets or [default_set]
    axes = {
        name.strip(): split_at_commas(values)
        for name, _, values in (axis.partition("=") for axis in params.grid or ())
    }
    count = len(sets) * math.prod(map(len, axes.values())) * (len(draws) or 1)
    if count > _MOST_TRIALS:
        raise InputError(
            f"That makes {count:,} trials, and the limit is {_MOST_TRIALS:,}.",
            "Give fewer values, or draw --samples from an --hparams-range.",
        )
    trials = {}
    for name, draw, *point in itertools.product(sets, draws or [{}], *axes.values()):
        values = dict(draw) | dict(zip(axes, point, strict=True))  # type: ignore[arg-type]
        hparams = ",".join(f"{key}={value}" for key, value in sorted(values.items()))
        trial = Trial(name=_name(str(name), hparams), hparams_set=str(name), hparams=hparams)
        trials[trial.name] = trial
    return list(trials.values())


def _name(hparams_set: str, hparams: str) -> str:
    if not hparams:
        return hparams_set
    changes = hparams if _PLAIN.fullmatch(hparams) else value_digest(hparams)[:8]
    return f"{hparams_set}+{changes.replace(',', '+')}"


def draw_from(ranged: Range, samples: int, seed: int) -> list[Values]:
    """The same draws each time, and more samples begin with those of fewer."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return [
        {name: asked.suggest_categorical(name, values) for name, values in ranged.choices.items()}
        | {name: _draw(asked, name, interval) for name, interval in ranged.intervals.items()}
        for asked in (study.ask() for _ in range(samples))
    ]


def _draw(asked: Any, name: str, interval: Interval) -> str:
    suggest = asked.suggest_int if interval.integer else asked.suggest_float
    kind = int if interval.integer else float
    low, high = kind(interval.low), kind(interval.high)
    value = suggest(name, low, high, log=interval.logarithmic)
    value = low + high - value if interval.mirrored else value
    return str(value) if interval.integer else f"{min(max(float(f'{value:.4g}'), low), high)!r}"
