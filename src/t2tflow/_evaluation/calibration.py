"""Temperature and Platt scaling, and how far a classifier's confidence is from its accuracy."""

import math
from typing import NamedTuple

import numpy as np

# The temperature is searched for between 1/100 and 100.
_MAX_LOG_TEMPERATURE = math.log(100)
_BISECTION_STEPS = 30
_BINS = 10


class Bin(NamedTuple):
    """The number, mean confidence and accuracy of the examples in one range of confidence."""

    examples: int
    confidence: float
    accuracy: float


def scaled_log_probabilities(logits: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    """Return the log-softmax of the logits divided by the temperature, one row per example.

    `temperature` is a single value, or one value for each example.
    """
    shifted = (logits - logits.max(1, keepdims=True)) / np.reshape(temperature, (-1, 1))
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the most likely temperature, given a standard normal prior on its logarithm.

    Without the prior, a few examples that are all predicted correctly would make every prediction
    certain.
    """
    relative_logits = logits - logits[np.arange(len(labels)), labels][:, None]
    low, high = -_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        temperature = math.exp(middle)
        expected = float(
            (np.exp(scaled_log_probabilities(relative_logits, temperature)) * relative_logits).sum()
        )
        # The derivative of the loss with respect to the logarithm of the temperature.
        slope = middle - expected / temperature
        if slope > 0:
            high = middle
        else:
            low = middle
    return round(math.exp((low + high) / 2), 6)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities that these log-odds stand for."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def fit_platt_scaling(logits: np.ndarray, applies: np.ndarray) -> tuple[float, float]:
    """Return the temperature and the offset that suit the logits of labels which apply or not.

    All labels share the two, since most have too few held-out examples for their own. The
    temperature's logarithm and the offset each have a standard normal prior.
    """
    # Imported here, since SciPy would slow the start of every flow.
    from scipy.optimize import minimize

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = logits / math.exp(parameters[0])
        shifted = scaled + parameters[1]
        errors = sigmoid(shifted) - applies
        loss = np.sum(np.logaddexp(0, shifted) - applies * shifted) + parameters @ parameters / 2
        return float(loss), parameters + np.array([-np.sum(errors * scaled), np.sum(errors)])

    bounds = [(-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE), (None, None)]
    log_temperature, offset = minimize(loss_and_gradient, [0.0, 0.0], jac=True, bounds=bounds).x
    return round(math.exp(log_temperature), 6), round(float(offset), 6)


def confidence_bins(confidences: np.ndarray, is_correct: np.ndarray) -> list[Bin]:
    """Group the examples into confidence bins of equal width, and return the non-empty bins."""
    bin_indices = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    members = (bin_indices == index for index in np.unique(bin_indices))
    return [
        Bin(int(group.sum()), float(confidences[group].mean()), float(is_correct[group].mean()))
        for group in members
    ]


def calibration_error(bins: list[Bin]) -> float:
    """Return the expected calibration error: the mean gap between confidence and accuracy."""
    gaps = sum(group.examples * abs(group.confidence - group.accuracy) for group in bins)
    return gaps / sum(group.examples for group in bins)


def error_by_chance(confidences: np.ndarray, draws: int = 100) -> float:
    """Return the mean calibration error of a perfectly calibrated model on so few examples."""
    random = np.random.default_rng(0)
    outcomes = (random.random(len(confidences)) < confidences for _ in range(draws))
    return sum(calibration_error(confidence_bins(confidences, group)) for group in outcomes) / draws
