"""Confidence intervals and the paired test, by the bootstrap that sacreBLEU uses (Koehn, 2004)."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

# These two are sacreBLEU's values, so that both draw the same resamples.
_RESAMPLES = 1000
_SEED = 12345
# A 95% interval leaves 2.5% of the resamples in each tail.
_TAIL_RESAMPLES = _RESAMPLES // 40
_Z_95 = 1.96


class Measure(NamedTuple):
    """A metric of one model's predictions, which can be computed for any resample of them."""

    compute: Callable[[np.ndarray], float]
    """Returns the score, given how many times each example counts."""
    examples: int
    signature: str = ""
    """sacreBLEU's description of the metric, which names the tokenizer."""
    is_share: bool = False
    """Whether the score is a share of the examples, such as those that are right."""

    @property
    def value(self) -> float:
        """The score on all examples."""
        return self.compute(np.ones(self.examples))


class Estimate(NamedTuple):
    """A score, its values on the bootstrap resamples, and its confidence interval."""

    value: float
    resampled: np.ndarray
    interval: tuple[float, float]
    """The 95% confidence interval."""
    signature: str


def _wilson_interval(share: float, examples: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of a share.

    The bootstrap would give an interval of zero width to a model that gets all of a few examples
    right.
    """
    correction = _Z_95**2 / examples
    spread = math.sqrt(correction * share * (1 - share) + correction**2 / 4)
    low, high = ((share + correction / 2 + sign * spread) / (1 + correction) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def resample(measure: Measure, groups: Sequence[Hashable] | None = None) -> np.ndarray:
    """Return the score on each bootstrap resample. Every model gets the same resamples.

    Examples that have the same item in `groups` are drawn together, so that the repeats of an
    input do not pass for more evidence.
    """
    numbers: dict[Hashable, int] = {}
    keys = range(measure.examples) if groups is None else groups
    group_ids = np.array([numbers.setdefault(key, len(numbers)) for key in keys])
    random = np.random.default_rng(_SEED)
    count = len(numbers)
    draws = (np.bincount(random.choice(count, count), minlength=count) for _ in range(_RESAMPLES))
    return np.array([measure.compute(times_drawn[group_ids]) for times_drawn in draws])


def estimate(measure: Measure) -> Estimate:
    """Return a score with its 95% confidence interval."""
    value = measure.value
    resampled = resample(measure)
    if measure.is_share:
        interval = _wilson_interval(value, measure.examples)
    else:
        ordered = sorted(resampled.tolist())
        interval = ordered[_TAIL_RESAMPLES], ordered[-1 - _TAIL_RESAMPLES]
    return Estimate(value, resampled, interval, measure.signature)


class PairedTest(NamedTuple):
    """How a model's score differs from a baseline's on the same examples."""

    change: float
    standard_error: float
    p_value: float
    """How often the choice of examples alone would give so large a change."""


def paired_test(baseline: tuple[float, ArrayLike], model: tuple[float, ArrayLike]) -> PairedTest:
    """Compare two scores, each given with its values on the same resamples."""
    change = model[0] - baseline[0]
    resampled = np.subtract(model[1], baseline[1])
    gaps = np.abs(resampled)
    as_large = np.sum(gaps - gaps.mean() > abs(change))
    # sacreBLEU would find a system to differ significantly from itself.
    p_value = float(as_large + 1) / (len(gaps) + 1) if change else 1.0
    return PairedTest(change, float(resampled.std()), p_value)
