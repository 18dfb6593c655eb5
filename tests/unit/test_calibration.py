"""Tests for calibrating a classifier's confidence with temperature scaling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from t2tflow._evaluation import calibration


def error_at(logits, labels, temperature):
    confidences = np.exp(calibration.scaled_log_probabilities(logits, temperature)).max(1)
    bins = calibration.confidence_bins(confidences, logits.argmax(1) == labels)
    return calibration.calibration_error(bins)


@settings(max_examples=10)
@given(st.sampled_from([0.2, 0.4, 3, 8]), st.integers(0, 9))
def test_fitted_temperature_corrects_underconfidence_and_overconfidence(factor, seed):
    random = np.random.default_rng(seed)
    truth = 2 * random.normal(size=(3000, 4))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(1)
    fitted = calibration.fit_temperature(factor * truth, labels)
    assert fitted == pytest.approx(factor, rel=0.1)
    assert error_at(factor * truth, labels, fitted) < 0.04 < error_at(factor * truth, labels, 1)


def test_three_correct_predictions_do_not_calibrate_to_full_confidence():
    logits = np.array([[1.0, 0]] * 3)
    temperature = calibration.fit_temperature(logits, np.zeros(3, int))
    assert 0.75 < np.exp(calibration.scaled_log_probabilities(logits, temperature))[0, 0] < 0.95
