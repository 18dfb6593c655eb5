"""Tests of how a time budget is stored, shared between invocations, and replaced."""

import time

import pytest
from helpers import stages, t2tflow

from t2tflow import flows
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import RunDir, Settings, TrainDone
from t2tflow.errors import InputError


@pytest.fixture
def used_up(given, out):
    """Return the directory of a run that has spent its hour, and stopped at step 80 of 500."""
    flows.pipeline(**given, time_budget="1h")
    directory = RunDir(out)
    settings = directory.read(Settings)
    settings.recipe = settings.recipe.model_copy(update={"train_steps": 500})
    directory.write(settings)
    changes = {"target": 500, "stopped_early": True}
    directory.write(directory.read(TrainDone).model_copy(update=changes))
    directory.write(directory.read(TimeBudget).model_copy(update={"spent": 3600}))
    return directory


def test_the_same_budget_or_none_reuses_the_run(used_up, out):
    for budget in ("60m", None):
        result = flows.pipeline(output_dir=str(out), time_budget=budget)
        assert stages(result)["train"] == "reused"
        assert result.advice[0].endswith("--time-budget 2h --train-steps 500 --evaluator")


def test_a_budget_that_is_spent_starts_no_job_and_the_advice_is_for_more(used_up, out, started):
    used_up.write(used_up.read(TimeBudget).model_copy(update={"spent": 9000}))
    started.clear()
    result = flows.pipeline(output_dir=str(out), time_budget="2h")
    assert "train" not in dict(started) and "--time-budget 5h" in result.advice[0]


def test_a_larger_budget_gets_the_difference(used_up, out):
    before = time.time()
    assert stages(flows.train(output_dir=str(out), time_budget="3h"))["train"] == "ran"
    assert before + 7200 <= used_up.read(TimeBudget).deadline <= time.time() + 7200
    assert used_up.read(Settings).recipe.train_steps > 500


def test_steps_replace_a_stored_budget(used_up, out):
    assert flows.train(output_dir=str(out), train_steps=200).global_step == 200
    assert used_up.read(Settings).recipe.time_budget is used_up.read(TimeBudget) is None


def test_a_restarted_run_has_its_whole_budget(used_up, given):
    flows.pipeline(**given, time_budget="1h", restart=True)
    assert used_up.read(TimeBudget).spent < 3000


def test_only_the_planned_stages_have_time_reserved(given, out):
    flows.datagen(**given)
    flows.train(**given, time_budget="1h")
    assert RunDir(out).read(TimeBudget).later_graphs == 0
    flows.pipeline(**given, time_budget="1h", restart=True)
    assert RunDir(out).read(TimeBudget).later_graphs > 0


def test_config_repeats_the_budget_and_not_the_steps(given, out):
    del given["train_steps"]
    flows.pipeline(**given, time_budget="20m")
    shown = t2tflow("config", out).stdout
    assert "time_budget: 20m" in shown and "train_steps" not in shown


def test_a_budget_cannot_be_deterministic(given):
    with pytest.raises(InputError, match="cannot be guaranteed with --time-budget"):
        flows.pipeline(**given, time_budget="20m", deterministic=True)
