"""Temperature scaling, and how far a classifier's confidence is from its accuracy."""

import math
from typing import NamedTuple

import numpy as np

_WIDEST_LOG_SCALE, _HALVINGS = math.log(100), 30
_BINS = 10


class Bin(NamedTuple):
    examples: int
    confidence: float
    accuracy: float


def scaled(logits: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    """Log-probabilities, in a row for each example. There may be a temperature for each too."""
    shifted = (logits - logits.max(1, keepdims=True)) / np.reshape(temperature, (-1, 1))
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The likeliest one, given a standard normal prior on its logarithm.

    Without the prior, a few examples that are all answered right would make every answer certain.
    """
    behind = logits - logits[np.arange(len(labels)), labels][:, None]
    low, high = -_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        temperature = math.exp(middle)
        expected = float((np.exp(scaled(behind, temperature)) * behind).sum())
        # The slope of the loss in the logarithm of the temperature.
        low, high = (low, middle) if middle - expected / temperature > 0 else (middle, high)
    return round(math.exp((low + high) / 2), 6)


def bins_of(confidences: np.ndarray, are_right: np.ndarray) -> list[Bin]:
    """Of equal width, and without the empty ones."""
    places = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    members = (places == place for place in np.unique(places))
    return [
        Bin(int(each.sum()), float(confidences[each].mean()), float(are_right[each].mean()))
        for each in members
    ]


def calibration_error(bins: list[Bin]) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy."""
    gaps = sum(each.examples * abs(each.confidence - each.accuracy) for each in bins)
    return gaps / sum(each.examples for each in bins)


def error_by_chance(confidences: np.ndarray, draws: int = 100) -> float:
    """What so few examples would show on average, if each confidence were exactly true."""
    random = np.random.default_rng(0)
    outcomes = (random.random(len(confidences)) < confidences for _ in range(draws))
    return sum(calibration_error(bins_of(confidences, each)) for each in outcomes) / draws
