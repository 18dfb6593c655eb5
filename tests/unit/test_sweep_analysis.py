"""Tests of what a sweep concludes from its scores, and of how it divides a time budget."""

import random
import time

import pytest

from t2tflow._records.groups import Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._run.sweep.analysis import Analysis
from t2tflow._run.sweep.clock import SweepClock
from t2tflow._run.sweep.halving import rank_trials
from t2tflow.results import RunResult

METRIC = "neg_log_perplexity"


def trial(hparams, scores, seed=None):
    params = {} if seed is None else {"seed": str(seed)}
    name = f"{hparams}+{seed}"
    return Trial(name=name, hparams_set="set", hparams=hparams, params=params, scores=scores)


def analyse(trials):
    return Analysis(trials, METRIC, scored_units=15_000)


def test_a_stopped_trial_is_compared_with_the_best_at_its_own_step():
    best, stopped = trial("a=1", {120: -3.93, 480: -3.34}), trial("a=2", {120: -3.99})
    analysis = analyse([best, stopped])
    assert analysis.gap(stopped, best) == pytest.approx(0.06)
    assert analysis.is_tied(stopped, best)
    assert not analysis.is_tied(trial("a=3", {120: -4.5}), best)
    assert analysis.is_tied(trial("a=4", {60: -5.0}), best) is None


def test_trials_that_differ_only_in_their_seed_are_always_tied():
    trials = [trial("a=1", {9: score}, seed) for seed, score in enumerate([-1.0, -2.0])]
    assert analyse(trials).is_tied(trials[1], trials[0])


@pytest.mark.parametrize("deviation", [0.001, 0.3])
@pytest.mark.parametrize(("lead", "low", "high"), [(0, 0, 0.1), (8, 0.9, 1)])
def test_seeds_measure_the_noise_so_that_a_real_lead_counts_and_luck_does_not(
    deviation, lead, low, high
):
    rng, beats_all_others = random.Random(0), []
    for _ in range(200):
        trials = [
            trial(f"a={a}", {9: rng.gauss(-5 + (a == 0) * lead * deviation, deviation)}, seed)
            for a in range(2)
            for seed in range(3)
        ]
        best, *others = rank_trials(trials, METRIC)
        analysis = analyse(trials)
        assert analysis.noise(9).is_measured
        rivals = [other for other in others if other.hparams != best.hparams]
        beats_all_others.append(not any(analysis.is_tied(rival, best) for rival in rivals))
    assert low <= sum(beats_all_others) / 200 <= high


def test_a_small_test_set_ties_more():
    trials = [trial("a=1", {9: 0.95}), trial("a=2", {9: 0.92})]
    ties = [Analysis(trials, "accuracy", n).is_tied(trials[1], trials[0]) for n in (100, 10_000)]
    assert ties == [True, False]


def test_a_grids_effects_name_the_setting_that_mattered():
    trials = [
        trial(f"idle={idle},rate={rate}", {9: -3 + rate / 2 + idle / 1000})
        for rate in (1, 2)
        for idle in (1, 2)
    ]
    rate, idle = analyse(trials).effects(drawn=())
    assert (rate.name, rate.best, rate.worst, rate.matters) == ("rate", "2", "1", True)
    assert rate.effect == pytest.approx(0.5) and not idle.matters


@pytest.mark.parametrize(("drawn", "matters"), [({"rate"}, True), ({"rate", "idle"}, None)])
def test_three_draws_tell_the_effect_of_one_range_and_not_of_two(drawn, matters):
    trials = [trial(f"rate={rate}", {9: rate - 4}) for rate in (1, 2, 3)]
    assert [effect.matters for effect in analyse(trials).effects(drawn)] == [matters]


def test_a_drawn_setting_does_not_get_the_credit_for_another():
    rng, found = random.Random(0), []
    for _ in range(100):
        draws = [(rng.random(), rng.random()) for _ in range(12)]
        trials = [trial(f"idle={idle},rate={rate}", {9: rate - 3}) for rate, idle in draws]
        found += [e.name for e in analyse(trials).effects(drawn={"rate", "idle"}) if e.matters]
    assert found.count("rate") >= 95 and found.count("idle") <= 10


@pytest.mark.parametrize(
    ("spent", "new_fits", "leader_fits", "must_stop"),
    [(0, True, True, False), (200, False, True, False), (560, False, False, True)],
)
def test_a_trial_goes_on_only_while_it_could_still_finish(
    tmp_path, spent, new_fits, leader_fits, must_stop
):
    leader = trial("a=1", {400: -2})
    leader.result = RunResult(status="succeeded", steps_per_second=1)
    leader.overhead_seconds = 20
    SweepClock(RunDir(tmp_path), 1000, time.time() - spent, [400, 800], has_gate=False).save()

    clock = SweepClock(RunDir(tmp_path), 1000, time.time(), [400, 800], has_gate=False)
    assert clock.has_time_for(None, [leader]) == new_fits
    assert clock.has_time_for(leader, [leader]) == leader_fits
    assert clock.must_stop(leader, [leader], running_for=0) == must_stop
    assert not clock.must_stop(leader, [leader], running_for=300)
    assert clock.has_time_for(leader.model_copy(update={"is_default": True}), [leader])


@pytest.mark.parametrize("scores", [{}, {400: -2}])
@pytest.mark.parametrize(("spent", "must_stop"), [(600, False), (840, False), (860, True)])
def test_trials_get_most_of_the_budget_for_their_first_comparison(
    tmp_path, scores, spent, must_stop
):
    trials = [trial("a=1", scores), trial("a=2", {})]
    trials[0].result = RunResult(status="succeeded", steps_per_second=0.1)
    clock = SweepClock(RunDir(tmp_path), 1000, time.time() - spent, [400, 800], has_gate=False)
    assert clock.must_stop(trials[0], trials, running_for=0) == must_stop
