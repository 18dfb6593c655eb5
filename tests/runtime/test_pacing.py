"""Tests of where training ends under a time budget or on a plateau, with a simulated clock."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import tensorflow.compat.v1 as tf
from hypothesis import given
from hypothesis import strategies as st
from tensor2tensor.utils import learning_rate

from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.recipe import Recipe
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.problems.translate import t2tflow_translate
from t2tflow._runtime.training import leader, pacing
from t2tflow.errors import RunFailedError


def recipe(**changes):
    values = {"problem": TRANSLATE.problem, "task_defaults": TRANSLATE.defaults}
    return Recipe(**values | changes, data_dir="/data", tmp_dir="/data")


@pytest.fixture(scope="module")
def make_pacer(tmp_path_factory):
    """Return a function that makes a pacer, and a clock which starts at 0, for a 10-minute run."""
    directory = tmp_path_factory.mktemp("run")
    later = {"later_seconds": 10, "later_graphs": 3, "later_steps": 40}
    RunDir(directory).write(TimeBudget(seconds=600, deadline=600, **later))

    def make(**changes):
        pacing.time = clock = SimpleNamespace(now=0, time=lambda: clock.now)
        request = SimpleNamespace(recipe=recipe(**changes), output_dir=directory)
        return pacing.Pacer(request, Mock(), build_seconds=4), clock

    real_time = pacing.time
    yield make
    pacing.time = real_time


@given(st.floats(0.05, 2), st.floats(0.5, 2), st.integers(0, 300))
def test_a_budget_is_kept_through_a_change_of_speed_and_an_outage(make_pacer, cost, factor, outage):
    pacer, clock = make_pacer(time_budget="10m", train_steps=10**6)
    step = busy = 0
    while step < pacer.last_step(step, step / busy if step else None, None):
        seconds = cost * (factor if step > 20 else 1)
        step += 1
        busy += seconds
        clock.now += seconds + (outage if step == 30 else 0)
    assert 540 <= clock.now + 10 + 3 * 4 + 40 * cost * factor <= 660


def test_a_resumed_run_keeps_its_pace_until_it_has_measured_one(make_pacer):
    pacer, clock = make_pacer(time_budget="10m", train_steps=10**6)
    clock.now = 500
    assert 1100 < pacer.last_step(1000, None, None) < 1200


def test_a_budget_without_time_to_train_is_refused(make_pacer):
    pacer, clock = make_pacer(time_budget="10m")
    pacer.check_time_to_train()
    clock.now = 590
    with pytest.raises(RunFailedError, match=r"(?s)leaves no time to train.*--time-budget 31m"):
        pacer.check_time_to_train()


def test_a_budget_that_the_later_stages_use_up_is_refused_once_the_speed_is_known(make_pacer):
    pacer, _ = make_pacer(time_budget="10m")
    with pytest.raises(RunFailedError, match="leaves no time to train"):
        pacer.last_step(3, 0.1, None)


def test_a_stall_does_not_count_towards_the_speed(monkeypatch):
    times = iter([0, 1, 2, 3, 303, 304])
    monkeypatch.setattr(leader, "time", SimpleNamespace(monotonic=lambda: next(times)))
    meter = leader.RateMeter()
    for step in range(1, 7):
        meter.tick(step, step)
    assert meter.rate == 1


def test_a_plateau_ends_only_a_run_whose_steps_are_automatic(make_pacer):
    assert make_pacer(train_steps=5000)[0].last_step(1000, 5, 1000) == 1150
    for changes in ({"sources": {"train_steps": "user"}}, {"horizon": 5000}):
        assert make_pacer(train_steps=5000, **changes)[0].last_step(1000, 5, 1000) == 5000


def rates(last_step, steps, **changes):
    """Return the default schedule's rates at `steps`, as fractions of its peak."""
    hparams = t2tflow_translate()
    hparams.train_steps = 2000
    with tf.Graph().as_default(), tf.Session() as session:
        global_step = tf.train.get_or_create_global_step()
        with pacing.schedule_ending_at(tf.constant(last_step), recipe(**changes)):
            rate = learning_rate.learning_rate_schedule(hparams)
        peak = hparams.learning_rate_constant / hparams.hidden_size
        fractions = []
        for step in steps:
            global_step.load(step, session)
            fractions.append(session.run(rate) / peak)
        return fractions


def test_the_schedule_shrinks_with_the_run():
    assert rates(2000, [50, 1000, 1500, 2000]) == pytest.approx([0.5, 1, 0.5, 0], abs=1e-5)
    assert rates(200, [25, 100, 150, 200]) == pytest.approx([0.5, 1, 0.5, 0], abs=1e-5)
    assert rates(200, [200], sources={"train_steps": "user"}) == pytest.approx([1], abs=1e-5)
