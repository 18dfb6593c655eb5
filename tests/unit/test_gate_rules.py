"""Tests for the rules by which the gate promotes or rejects a model."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from benchmarks.gate_simulation import SWEEP_TRIALS, Simulation
from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Points, Selection
from t2tflow._evaluation.bootstrap import Loss
from t2tflow._evaluation.gate_rules import (
    Rival,
    Rules,
    describe_excluded,
    describe_lost_classes,
    judge,
    min_examples_for_equal_models,
)

DEFAULT = Rules(0.5)
HELD_OUT = Rules(0.5, is_held_out=True)


def scores(value, examples=5000, bleu=None, **right):
    """Return scores that are the same on every resample."""

    def points(value):
        return None if value is None else Points(value=value, resampled=[value] * 1000)

    return GateScores(score=points(value), distinct=examples, bleu=points(bleu), right=right)


def model(own, **others):
    tests = {"own": own, "baseline": 50} | others
    tests = {name: scores(v) if isinstance(v, int | float) else v for name, v in tests.items()}
    return ExportScore(num_inputs=1, baseline_description="guessing", **tests)


def judged(new, old=None, rules=DEFAULT, *, missing=(), has_earlier=False):
    own = Selection(examples=100, distinct=100, left_out={"new_model_trained_on": 11})
    test_set = GateTestSetSummary(
        takes="text", gives="label", labels=[], own=own, earlier=own if has_earlier else None
    )
    return judge(test_set, new, old and Rival("version 7", old, missing), rules)


def needed_examples(reason):
    return int(re.search(r"[Aa]bout ([\d,]+)", reason)[1].replace(",", ""))


@pytest.mark.parametrize(
    ("score", "served", "floor", "passes"),
    [(49.5, 50, None, True), (6.5, 7, None, True), (49.4, 50, 10, False), (50, 10, 60, False)],
)
def test_a_model_passes_within_the_tolerance_and_above_the_floor(score, served, floor, passes):
    assert judged(model(score), model(served), Rules(0.5, floor)).passes is passes


@pytest.mark.parametrize(
    ("own", "floor", "passes"),
    [
        (scores(46), None, False),
        (scores(50), None, False),
        (scores(46), 40, False),
        (scores(46), 0, True),
        (scores(55), None, True),
        (scores(55), 60, False),
        (scores(55, examples=30), None, False),
    ],
)
def test_a_first_model_must_clearly_beat_the_trivial_baseline(own, floor, passes):
    judgement = judged(model(own), rules=Rules(0.5, floor))
    assert judgement.passes is passes and "50.00 for guessing" in judgement.reason


@given(st.integers(20, 5000), st.integers(0, 15))
def test_the_bound_is_close_to_the_exact_one_where_that_is_known(examples, lost):
    exact = 100 * beta.ppf(0.975, lost + 1, examples - lost)
    assert Loss.from_counts(lost, 0, examples).upper_bound == pytest.approx(exact, rel=0.12)


def test_identical_predictions_need_enough_examples_and_the_refusal_says_how_many():
    few, enough = model(scores(90, examples=360)), model(scores(90, examples=370))
    refusal = judged(few, few)
    assert not refusal.passes and "too few to tell" in refusal.reason
    assert needed_examples(refusal.reason) == min_examples_for_equal_models(0.5) == 370
    assert judged(enough, enough).passes and judged(few, few, Rules(1)).passes


def test_the_advised_number_of_examples_does_promote_an_equal_model():
    small = Simulation(1000)
    old = np.arange(1000) % 10 > 0
    new = old ^ np.isin(np.arange(1000), [*range(100, 350, 10), *range(101, 351, 10)])
    large = Simulation(needed_examples(small.judge(new, old).reason))
    assert 0.7 <= large.share_promoted(lambda old: large.changed(old, 0.025, 0.025), 60) < 0.95


@pytest.mark.parametrize("size", [30, 400])
@pytest.mark.parametrize("gained", [0, 0.02])
def test_a_model_that_is_worse_by_twice_the_tolerance_is_rarely_promoted(size, gained):
    test = Simulation(size)
    assert test.share_promoted(lambda old: test.changed(old, 0.01 + gained, gained), 200) <= 0.05


def test_a_clearly_better_model_passes_on_few_examples_unless_it_has_lost_half_a_class():
    test = Simulation(300)
    assert test.share_promoted(lambda old: test.changed(old, 0.01, 0.06), 50) >= 0.8
    assert test.share_promoted(test.without_half_a_class, 200) <= 0.05


@pytest.mark.parametrize(
    ("old", "new", "is_lost"),
    [
        ("1" * 21, "1" * 7 + "0" * 14, True),
        ("1" * 20, "1" * 17 + "000", False),
        ("1" * 10, "1" * 3 + "0" * 7, True),
        ("1" * 10, "1" * 7 + "000", False),
        ("111", "000", True),
        ("11", "00", False),
        ("1" * 30 + "0" * 70, "1" * 10 + "0" * 90, True),
        ("1" * 20 + "0" * 80, "0" * 100, True),
    ],
)
def test_a_class_that_is_lost_blocks_a_better_model(old, new, is_lost):
    judgement = judged(model(scores(95, fraud=new)), model(scores(90, fraud=old)))
    assert judgement.passes is not is_lost
    assert list(judgement.lost_classes) == (["fraud"] if is_lost else [])
    assert ("--gate-allow-lost=fraud" in judgement.reason) is is_lost
    assert ("under 20 examples" in judgement.reason) is (len(old) < 20 and not is_lost)


def test_a_higher_tolerance_excuses_doubt_about_a_class_but_not_a_proven_loss():
    old = model(scores(90, fraud="1" * 14 + "0" * 6))
    doubtful, lost = (model(scores(90, fraud="1" * n + "0" * (20 - n))) for n in (10, 2))
    assert "examples of that class" in judged(doubtful, old).reason
    assert judged(doubtful, old, Rules(1)).passes and not judged(lost, old, Rules(100)).passes


def test_the_winner_of_a_sweep_is_rarely_promoted_for_its_luck():
    test = Simulation(400)
    assert test.share_promoted(test.best_of_worse_trials, 100, candidates=SWEEP_TRIALS) <= 0.05
    assert test.share_promoted(test.best_of_worse_trials, 100) > 0.1


def test_chance_among_many_rare_classes_does_not_block_a_model():
    old = {f"class {number}": "111" for number in range(2000)}
    new = old | {f"class {number}": "110" for number in range(300)} | {"class 0": "000"}
    assert judged(model(scores(90, **new)), model(scores(90, **old))).passes


def test_a_missing_label_blocks_a_better_model_at_any_tolerance():
    judgement = judged(model(99), model(80), Rules(100), missing=["a b"])
    assert not judgement.passes and "--gate-allow-lost='a b'" in judgement.reason
    assert "'7' and 92 more" in describe_lost_classes([str(n) for n in range(100)])


def test_a_model_that_was_replaced_comes_back_only_if_it_is_clearly_better():
    again = Rules(0.5, must_be_better=True)
    assert [judged(model(s), model(50), again).passes for s in (50.01, 51)] == [False, True]


def test_leaked_examples_count_as_wrong():
    served = model(99, with_leaked=99)
    assert judged(model(99, with_leaked=98.8), served).passes
    judgement = judged(model(100, with_leaked=90), served)
    assert not judgement.passes and "trained on 11 more" in judgement.reason


@pytest.mark.parametrize("rules", [DEFAULT, HELD_OUT])
def test_a_loss_on_the_earlier_examples_blocks_promotion(rules):
    judgement = judged(model(100, earlier=70), model(70, earlier=100), rules)
    assert not judgement.passes and "70.00 against 100.00" in judgement.reason
    assert "--gate-new-test" in judgement.reason


def test_only_examples_that_damaged_training_files_cannot_change_rule_out_a_loss():
    few_earlier = model(90, earlier=scores(90, examples=50))
    few_own = model(scores(90, examples=50), earlier=90)
    assert [judged(m, m).passes for m in (few_earlier, few_own)] == [True, False]
    assert [judged(m, m, HELD_OUT).passes for m in (few_earlier, few_own)] == [False, True]
    assert not judged(model(99), model(90), HELD_OUT, has_earlier=True).passes


def test_a_gain_on_new_examples_with_a_loss_on_earlier_ones_makes_no_best_model():
    old = model(80, earlier=90)
    found = [judged(model(90, earlier=earlier), old) for earlier in (89.8, 90)]
    assert [(one.passes, one.is_clearly_better) for one in found] == [(True, False), (True, True)]


def test_large_bleu_drop_is_caught_when_chrf_is_unchanged():
    served = model(scores(60, bleu=33))
    assert judged(model(scores(60, bleu=31.5)), served).passes
    assert "Its BLEU is 31.00 points below" in judged(model(scores(60, bleu=2)), served).reason


def test_excluded_examples_are_described_by_reason():
    assert describe_excluded({}) == ""
    words = describe_excluded({"served_model_trained_on": 1200, "over_the_limit": 3})
    assert "1,200 that the served model was trained on, 3 over the limit" in words
