"""Tests of which predictions count as degenerate."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._evaluation.degenerate import describe_degeneracy
from t2tflow._inference.predictions import Flag, make_candidate

TEXTS = [f"text {number}" for number in range(10)]


def describe(texts, references=TEXTS, flags=()):
    return describe_degeneracy([make_candidate(text, 0, flags) for text in texts], references)


@given(st.lists(st.sampled_from(["", " ", "a", "b", "c"])))
def test_correct_predictions_are_never_degenerate(references):
    assert describe(references, references) is None


def test_empty_and_constant_predictions_are_degenerate():
    assert describe([" "] * 6 + TEXTS[6:]) == "6 of 10 predictions are empty"
    assert describe(["a"] * 6 + TEXTS[6:]) == "6 of 10 predictions are the same"
    assert describe([""] * 2 + TEXTS[2:]) is None


def test_a_frequent_label_is_degenerate_only_if_no_other_is_predicted():
    labels = ["ham"] * 8 + ["spam"] * 2
    assert describe(["ham"] * 9 + ["spam"], labels) is None
    assert describe(["ham"] * 10, labels) == "10 of 10 predictions are the same"


@pytest.mark.parametrize("flag", [Flag.LOOP, Flag.TRUNCATED])
def test_endless_predictions_are_degenerate(flag):
    assert describe(TEXTS, flags=[flag]).startswith("10 of 10 predictions never end")


def test_a_prediction_keeps_its_flags_when_its_score_is_calibrated():
    calibrated = make_candidate("spam", -2, [Flag.PARTLY_READ], cut=True)._replace(score=-1)
    assert (calibrated, calibrated.cut) == (("spam", -1), True)
    assert calibrated.warnings == [Flag.PARTLY_READ.describe()]
