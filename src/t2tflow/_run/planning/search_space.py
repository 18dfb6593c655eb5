"""A sweep's search space: its hparams sets, crossed with its grid and with samples from ranges."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.recipe import Recipe
from t2tflow._config.search_space import (
    SWEPT_DATA_PARAMETERS,
    Range,
    Sample,
    parse_grid,
    parse_search,
)
from t2tflow._records.groups import Trial
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.params import SweepParams

MAX_TRIALS = 1000
_DEFAULT_SAMPLES = 8
# Settings that match this can be written out in the name of a trial's directory.
_SAFE_IN_DIRECTORY_NAME = re.compile(r"[\w.=,-]{1,100}", re.ASCII)


@dataclass(frozen=True)
class SearchSpace:
    """What a sweep varies. Each sample is tried with every hparams set and every grid point."""

    hparams_sets: Sequence[str]
    grid: dict[str, list[str]]
    ranges: Range
    max_samples: int
    run_parameters: Sequence[str]
    """The names that stand for parameters of a run, and not for hparams."""
    tries_defaults: bool = False
    """Whether the task has chosen the ranges, in which case its defaults are a trial too."""

    @classmethod
    def from_params(
        cls, params: SweepParams, recipe: Recipe, registered: Range | None = None
    ) -> Self:
        """Return the space of a sweep whose trials start from `recipe`, or raise InputError.

        `registered` is what T2T says of `--hparams-range`.
        """
        grid = parse_grid(params.grid or ())
        tries_defaults = not (params.hparams_sets or grid or params.hparams_range or params.search)
        inline = parse_search(_task_ranges(recipe) if tries_defaults else params.search or ())
        registered = registered or Range()
        replaced = {*grid, *inline}
        ranges = Range(
            choices={k: v for k, v in registered.choices.items() if k not in replaced},
            intervals={k: v for k, v in registered.intervals.items() if k not in replaced} | inline,
        )

        hparams_sets = params.hparams_sets or [str(recipe.hparams_set)]
        per_sample = len(hparams_sets) * math.prod(map(len, grid.values()))
        unlimited = max(1, MAX_TRIALS // per_sample - 1)
        max_samples = params.samples or (unlimited if params.time_budget else _DEFAULT_SAMPLES)
        count = per_sample * (max_samples if ranges.names or params.hparams_range else 1)
        if count > MAX_TRIALS:
            raise InputError(
                f"That makes {count:,} trials, and the limit is {MAX_TRIALS:,}.",
                "Give fewer values, or draw --samples from ranges, with --search.",
            )
        run_parameters = ("seed", *(SWEPT_DATA_PARAMETERS if recipe.own_data else ()))
        return cls(hparams_sets, grid, ranges, max_samples, run_parameters, tries_defaults)

    @property
    def max_trials(self) -> int:
        """The number of trials, once every sample has been drawn."""
        samples = self.max_samples if self.ranges.names else 1
        return len(self.trials_for({})) * samples + self.tries_defaults

    @property
    def varied_data_parameters(self) -> set[str]:
        """The parameters, such as `vocab_size`, that give the trials different datasets."""
        return {*self.grid, *self.ranges.names}.intersection(self.run_parameters) - {"seed"}

    def listed_trials(self) -> list[Trial]:
        """Return the trials that need no sample."""
        if self.tries_defaults:
            return [trial.model_copy(update={"is_default": True}) for trial in self.trials_for({})]
        return [] if self.ranges.names else self.trials_for({})

    def example_trials(self) -> list[Trial]:
        """Return the trials that are checked up front: all listed ones, and each range's ends."""
        ends = self.ranges.ends() if self.ranges.names else []
        return self.listed_trials() + [trial for end in ends for trial in self.trials_for(end)]

    def trials_for(self, sample: Sample) -> list[Trial]:
        """Return a trial with the values of `sample` for each hparams set and grid point."""
        trials = {}
        points = itertools.product(*self.grid.values())
        for hparams_set, point in itertools.product(self.hparams_sets, points):
            values = dict(sorted((sample | dict(zip(self.grid, point, strict=True))).items()))
            name = _trial_name(hparams_set, _join(values))
            params = {k: v for k, v in values.items() if k in self.run_parameters}
            hparams = _join({k: v for k, v in values.items() if k not in params})
            trials[name] = Trial(name=name, hparams_set=hparams_set, hparams=hparams, params=params)
        return list(trials.values())

    def samples_of(self, trials: Iterable[Trial]) -> list[Sample]:
        """Return the distinct samples of `trials` in their order, if they lie in the ranges."""
        samples: list[Sample] = []
        for trial in trials:
            sample = {k: v for k, v in trial.settings.items() if k not in self.grid}
            if sample and sample not in samples and self.ranges.contains(sample):
                samples.append(sample)
        return samples


def _task_ranges(recipe: Recipe) -> list[str]:
    """Return the ranges that suit the recipe's task and model, or raise InputError if none do."""
    ranges = recipe.task.search_spaces.get(str(recipe.hparams_set), {}) if recipe.task else {}
    fixed = parse_hparams(recipe.hparams)
    free = [f"{name}={text}" for name, text in ranges.items() if name not in fixed]
    if not free:
        raise InputError("There is nothing to sweep.", "Give --search, --grid or --hparams-sets.")
    return free


def _join(values: Sample) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items())


def _trial_name(hparams_set: str, settings: str) -> str:
    """Return a trial's directory name: its hparams set, then its settings or a digest of them."""
    if not settings:
        return hparams_set
    is_safe = _SAFE_IN_DIRECTORY_NAME.fullmatch(settings)
    changes = settings if is_safe else value_digest(settings)[:8]
    return f"{hparams_set}+{changes.replace(',', '+')}"
