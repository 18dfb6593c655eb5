"""Parses what a sweep varies: the values of `--grid`, and the ranges of `--search`."""

import math
import re
from collections.abc import Iterable

from pydantic import BaseModel

from t2tflow._config.hparams import split_at_commas

# Maps the names of settings to their values, as text.
Sample = dict[str, str]

# A sweep can vary these parameters of a run, beside hparams. They change the run's dataset.
SWEPT_DATA_PARAMETERS = ("vocab_size", "image_size", "replay", "synthetic_share")
_RANGE_ADVICE = "write NAME=LOW:HIGH or NAME=LOW:HIGH:log, and give it again for another name"


class Interval(BaseModel):
    """A numeric range that a sweep samples one setting from."""

    low: float
    high: float
    integer: bool = False
    logarithmic: bool = False
    mirrored: bool = False
    """Whether the samples are concentrated near `high`."""

    def format(self, value: float) -> str:
        """Return a value of the range as text. A float has four significant digits."""
        if self.integer:
            return str(round(value))
        return repr(min(max(float(f"{value:.4g}"), self.low), self.high))


class Range(BaseModel):
    """The settings that a sweep draws values for, by name."""

    choices: dict[str, list[str]] = {}
    intervals: dict[str, Interval] = {}

    @property
    def names(self) -> set[str]:
        """The names of all the settings."""
        return {*self.choices, *self.intervals}

    def contains(self, values: Sample) -> bool:
        """Return True if `values` has exactly these settings, each with a value in its range."""
        if values.keys() != self.names:
            return False
        try:
            numbers = [(float(values[name]), each) for name, each in self.intervals.items()]
        except ValueError:
            return False
        return all(values[name] in choices for name, choices in self.choices.items()) and all(
            each.low <= number <= each.high and (number.is_integer() or not each.integer)
            for number, each in numbers
        )

    def ends(self) -> list[Sample]:
        """Return the lowest value of each setting, and then the highest."""
        return [
            {name: choices[index] for name, choices in self.choices.items()}
            | {name: i.format((i.low, i.high)[index]) for name, i in self.intervals.items()}
            for index in (0, -1)
        ]


def parse_grid(axes: Iterable[str]) -> dict[str, list[str]]:
    """Map the name in each NAME=VALUE,VALUE to its values, or raise ValueError."""
    grid: dict[str, list[str]] = {}
    for name, _, values in (axis.partition("=") for axis in axes):
        if not name.strip().isidentifier() or not split_at_commas(values) or "=" in values:
            raise ValueError("write NAME=VALUE,VALUE, and give it again for another hparam")
        if name.strip() in grid:
            raise ValueError("give each hparam once, with all its values")
        grid[name.strip()] = split_at_commas(values)
    return grid


def parse_search(ranges: Iterable[str]) -> dict[str, Interval]:
    """Map the name in each NAME=LOW:HIGH[:log] to its interval, or raise ValueError."""
    intervals: dict[str, Interval] = {}
    for name, _, text in (item.partition("=") for item in ranges):
        if not name.strip().isidentifier():
            raise ValueError(_RANGE_ADVICE)
        if name.strip() in intervals:
            raise ValueError("give each name once")
        intervals[name.strip()] = _parse_interval(text)
    return intervals


def _parse_interval(text: str) -> Interval:
    """Parse LOW:HIGH[:log], or raise ValueError. Whole bounds give whole values."""
    parts = [part.strip() for part in text.lower().split(":")]
    if parts[2:] not in ([], ["log"]):
        raise ValueError(_RANGE_ADVICE)
    try:
        low, high = map(float, parts[:2])
    except ValueError:
        raise ValueError(_RANGE_ADVICE) from None
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        raise ValueError("give a LOW that is below HIGH")
    if parts[2:] and low <= 0:
        raise ValueError("a range with :log has to begin above 0")
    is_whole = all(re.fullmatch(r"[-+]?\d+", part) for part in parts[:2])
    return Interval(low=low, high=high, integer=is_whole, logarithmic=bool(parts[2:]))
