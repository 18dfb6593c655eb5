"""Temperature scaling, and the choice of the default classifier."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saving import as_csv, saved

from t2tflow._metrics import calibration
from t2tflow._plan.groups import plan_group
from t2tflow._plan.plan import make_plan
from t2tflow.params import Params, SweepParams


def error_at(logits, labels, temperature):
    confidences = np.exp(calibration.scaled(logits, temperature)).max(1)
    bins = calibration.bins_of(confidences, logits.argmax(1) == labels)
    return calibration.calibration_error(bins)


@settings(max_examples=10)
@given(st.sampled_from([0.2, 0.4, 3, 8]), st.integers(0, 9))
def test_the_fitted_temperature_undoes_a_models_doubt_or_certainty(factor, seed):
    random = np.random.default_rng(seed)
    truth = 2 * random.normal(size=(3000, 4))
    labels = (truth + random.gumbel(size=truth.shape)).argmax(1)
    fitted = calibration.fit_temperature(factor * truth, labels)
    assert fitted == pytest.approx(factor, rel=0.1)
    assert error_at(factor * truth, labels, fitted) < 0.04 < error_at(factor * truth, labels, 1)


def test_three_right_answers_do_not_make_a_model_certain():
    logits = np.array([[1.0, 0]] * 3)
    temperature = calibration.fit_temperature(logits, np.zeros(3, int))
    assert 0.75 < np.exp(calibration.scaled(logits, temperature))[0, 0] < 0.95


def test_commands_that_tune_the_first_default_classifier_still_get_it(tmp_path):
    rows = [("text", "label"), *((f"word {n}", "ab"[n % 2]) for n in range(40))]
    data = {"train_data": str(saved(tmp_path / "a.csv", as_csv(rows)))}
    data |= {name: str(tmp_path / name) for name in ("data_dir", "output_dir")}
    assert make_plan(Params(**data, hparams="dropout=0.1")).recipe.model == "t2tflow_linear"
    assert make_plan(Params(**data, hparams="num_filters=4")).recipe.model == "t2tflow_bag_of_words"
    for varied in ({"grid": ["hidden_size=8,16"]}, {"hparams_range": "basic_range1", "samples": 2}):
        swept = plan_group(SweepParams(**data, **varied))
        assert swept.shared_data.recipe.hparams_set == "t2tflow_classify"
