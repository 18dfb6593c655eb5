"""Tests for the rules by which the gate promotes or rejects a model."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Selection
from t2tflow._evaluation.bootstrap import resample
from t2tflow._evaluation.gate_rules import (
    Rules,
    describe_excluded,
    describe_lost_classes,
    forgotten_classes,
    judge,
)
from t2tflow._evaluation.metrics import accuracy

DEFAULT_RULES = Rules(0.5)


def scored(own, **others):
    parts = {
        k: GateScores(score=v) if isinstance(v, int | float) else v
        for k, v in (others | {"own": own}).items()
    }
    return ExportScore(num_inputs=1, **parts)


def bootstrapped(is_right):
    measure = accuracy(["a" if right else "b" for right in is_right], ["a"] * len(is_right))
    return GateScores(score=100 * measure.value, resampled=100 * resample(measure))


def judged(new, served, rules=DEFAULT_RULES, *, lost=(), distinct=100, leaked=0):
    own = Selection(examples=100, distinct=distinct, left_out={"new_model_trained_on": leaked})
    test_set = GateTestSetSummary(takes="text", wants_labels=True, labels=[], own=own, earlier=own)
    return judge(test_set, new, served, lost, rules)


@pytest.mark.parametrize(
    ("score", "served", "floor", "passes"),
    [
        (5, None, None, True),
        (5, None, 6, False),
        (49.5, 50, None, True),
        (100 * 13 / 200, 100 * 14 / 200, None, True),
        (49.4, 50, 10, False),
        (50, 10, 60, False),
    ],
)
def test_a_model_passes_within_the_tolerance_and_above_the_floor(score, served, floor, passes):
    assert judged(scored(score), served and scored(served), Rules(0.5, floor))[0] is passes


def test_promotion_on_a_small_test_set_reports_the_undetectable_loss():
    assert "a loss of 4.6 points could go unseen" in judged(scored(9), scored(9), distinct=50)[1]
    assert "could go" not in judged(scored(9), scored(9), distinct=230)[1]


@pytest.mark.parametrize(("left", "passes"), [(0, False), (499, False), (990, True)])
def test_model_trained_on_most_of_the_served_models_test_set_is_rejected(left, passes):
    own = Selection(examples=500, distinct=500)
    earlier = Selection(
        examples=left, distinct=left, left_out={"new_model_trained_on": 1000 - left}
    )
    test_set = GateTestSetSummary(
        takes="text", wants_labels=True, labels=[], own=own, earlier=earlier
    )
    verdict = judge(test_set, scored(100), scored(50), (), DEFAULT_RULES)
    assert verdict[0] is passes and ("--gate-new-test" in verdict[1]) is not passes


def test_a_model_that_was_replaced_comes_back_only_if_it_is_better():
    again = Rules(0.5, must_be_better=True)
    assert [judged(scored(s), scored(50), again)[0] for s in (50, 50.1)] == [False, True]


@given(st.floats(0, 100), st.floats(0, 100), st.floats(0, 5), st.integers(1, 29))
def test_too_few_examples_are_never_a_promotion(score, served, tolerance, distinct):
    passes, reason = judged(scored(score), scored(served), Rules(tolerance), distinct=distinct)
    assert not passes and "Too few usable" in reason


def test_few_examples_suffice_for_a_first_model_or_a_wide_tolerance():
    assert judged(scored(50), None, distinct=3)[0]
    assert judged(scored(50), scored(50), Rules(100), distinct=3)[0]


def test_equal_scores_from_different_predictions_need_more_examples():
    def blocks(*wrong):
        return bootstrapped([n not in wrong for n in range(50)])

    assert judged(scored(blocks(1)), scored(blocks(1)))[0]
    passes, reason = judged(scored(blocks(1)), scored(blocks(2)))
    assert not passes and "too few examples to tell the models apart" in reason


@pytest.mark.parametrize(
    ("examples", "gained", "least", "most"), [(200, 0.02, 0, 0.1), (3200, 0.032, 0.8, 1)]
)
def test_gate_rarely_promotes_a_worse_model_or_rejects_an_equal_one(examples, gained, least, most):
    """The new model loses 3.2% of the examples, and gains some others."""
    rng, passes = random.Random(0), 0
    served = [n % 2 == 0 for n in range(examples)]
    served_scores = scored(bootstrapped(served))
    for _ in range(40):
        new = [right ^ (rng.random() < 2 * (0.032 if right else gained)) for right in served]
        passes += judged(scored(bootstrapped(new)), served_scores)[0]
    assert least <= passes / 40 <= most


def test_loss_on_leaked_examples_must_stay_within_twice_the_tolerance():
    served = scored(99, with_leaked=99)
    assert judged(scored(99, with_leaked=98.2), served, leaked=1)[0]
    passes, reason = judged(scored(100, with_leaked=90), served, leaked=11)
    assert not passes and "trained on 11 more" in reason and "90.00 against 99.00" in reason


def test_regression_on_the_earlier_test_set_blocks_promotion():
    passes, reason = judged(scored(100, earlier=70), scored(70, earlier=100))
    assert not passes and "70.00 against 100.00" in reason and "--gate-new-test" in reason


def test_large_bleu_drop_is_caught_when_chrf_is_unchanged():
    served = scored(GateScores(score=60, bleu=33))
    assert judged(scored(GateScores(score=60, bleu=31.5)), served)[0]
    assert "Its BLEU is 2.00" in judged(scored(GateScores(score=60, bleu=2)), served)[1]


def test_lost_class_blocks_promotion_of_a_better_model():
    passes, reason = judged(scored(99), scored(80), Rules(100), lost=["a b"])
    assert not passes and "--gate-allow-lost='a b'" in reason
    assert "'7' and 92 more" in describe_lost_classes([str(n) for n in range(100)])


def test_class_counts_as_lost_when_it_is_rarely_predicted_correctly():
    served = GateScores(score=90, right={"gone": 3, "faint": 20, "halved": 20, "rare": 2})
    new = GateScores(score=90, right={"faint": 4, "halved": 10})
    assert forgotten_classes(scored(new), scored(served)) == {"gone", "faint"}
    assert forgotten_classes(scored(90, earlier=new), scored(90, earlier=served)) == {
        "gone",
        "faint",
    }


def test_excluded_examples_are_described_by_reason():
    assert describe_excluded({}) == ""
    words = describe_excluded({"served_model_trained_on": 1200, "over_the_limit": 3})
    assert "1,200 that the served model was trained on, 3 over the limit" in words
