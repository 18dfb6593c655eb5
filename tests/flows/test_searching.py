"""Tests of sweeps that draw from ranges, vary parameters of the run, or have a time budget."""

from pathlib import Path

import pytest
from helpers import as_json, options, t2tflow
from saving import as_csv, saved
from stand_ins import backend
from toy_language import make_pairs

from t2tflow import flows
from t2tflow._backends.base import Observation
from t2tflow._config.hparams import parse_hparams
from t2tflow._config.job import Heartbeat
from t2tflow._records.groups import SweepState
from t2tflow._records.resolver import resolve_model
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.planning.flows import plan_flow
from t2tflow._run.sweep import running
from t2tflow._run.sweep.clock import SweepClock
from t2tflow.errors import InputError, RunCancelledError, RunFailedError
from t2tflow.params import SweepParams


def qualities(result):
    return {float(parse_hparams(trial.hparams)["quality"]) for trial in result.trials}


@pytest.fixture
def pairs(given, tmp_path):
    """Return the parameters of a sweep of translators."""
    places = {name: given[name] for name in ("data_dir", "output_dir", "tmp_dir", "train_steps")}
    table = saved(tmp_path / "pairs.csv", as_csv([("source", "target"), *make_pairs(60)]))
    return places | {"train_data": str(table), "no_export": True}


def test_a_search_keeps_its_trials_when_it_gets_more_samples_or_a_wider_range(given, started):
    first = flows.sweep(**given, search="quality=0.1:0.5", samples=3)
    assert len(qualities(first)) == 3 and all(0.1 <= value <= 0.5 for value in qualities(first))
    assert first.best.hparams == f"quality={max(qualities(first))}" and first.best.export_dir

    started.clear()
    assert flows.sweep(**given, search="quality=0.1:0.5", samples=3).best.name == first.best.name
    assert "train" not in dict(started)
    more = flows.sweep(**given, search="quality=0.1:0.9", samples=4)
    assert qualities(first) < qualities(more) and len(more.trials) == 4
    assert len({name for action, name in started if action == "train"}) == 1


def test_seeds_reach_their_runs_and_give_no_clear_winner(given, out):
    result = as_json("sweep", *options(given), "--grid=seed=1,2", "--grid=quality=0.01,1.9")
    best, twin, *worse = result["trials"]
    for trial in result["trials"]:
        recipe = RunDir(Path(trial["output_dir"])).read(Settings).recipe
        assert trial["params"] == {"seed": str(recipe.seed)} and "seed" not in recipe.hparams
    assert "tied_with_best" not in best and (twin["tied_with_best"], twin["behind_best"]) == (
        True,
        0,
    )
    assert [trial["behind_best"] for trial in worse] == pytest.approx([0.945] * 2)
    assert "tied with the winner: " in t2tflow("status", out).stdout


def test_a_sweep_on_other_data_is_refused_in_words(given):
    flows.sweep(**given, grid="quality=0.1")
    Path(given["tmp_dir"], "quality").write_text("0.123")
    with pytest.raises(InputError, match="training data: the examples or the vocabulary have"):
        flows.sweep(**given, grid="quality=0.1")


def test_with_only_data_files_the_tasks_defaults_meet_draws_from_its_ranges(pairs):
    result = flows.sweep(**pairs, task="classify", samples=2, hparams="dropout=0.1")
    default, *drawn = sorted(result.trials, key=lambda trial: trial.hparams)
    assert (default.name, default.global_step, len(drawn)) == ("t2tflow_linear", 80, 2)
    assert all(list(parse_hparams(t.hparams)) == ["learning_rate_constant"] for t in drawn)


@pytest.mark.parametrize("search", [None, "label_smoothing=0.0:0.3"])
def test_translators_are_not_ranked_by_a_loss_that_favours_less_smoothing(pairs, search):
    assert plan_flow("sweep", SweepParams(**pairs, search=search)).params.rank_by == "accuracy"


@pytest.mark.parametrize(("task", "metric"), [("translate", "macro_f1"), ("classify", "bleu")])
def test_a_metric_of_another_task_is_refused_before_any_trial(pairs, started, task, metric):
    with pytest.raises(InputError, match=f"{task} has no {metric}"):
        flows.sweep(**pairs, task=task, rank_by=metric)
    assert "train" not in dict(started)


def test_a_sweep_that_is_extended_keeps_its_length_and_meanwhile_its_winner(
    given, out, monkeypatch
):
    first = flows.sweep(**given, grid="quality=0.5")
    more = given | {"grid": "quality=0.5,0.9", "train_steps": None}

    def cancel(*_):
        raise RunCancelledError("It was stopped.")

    with monkeypatch.context() as patch, pytest.raises(RunCancelledError):
        patch.setattr(running, "_run_winner", cancel)
        flows.sweep(**more)
    assert str(resolve_model(out)) == first.best.export_dir

    second = flows.sweep(**more)
    assert (second.best.hparams, second.best.global_step) == ("quality=0.9", 80)
    assert str(resolve_model(out)) == second.best.export_dir


def test_vocabularies_are_ranked_by_a_metric_that_does_not_depend_on_them(pairs):
    def metric(**more):
        return plan_flow(
            "sweep", SweepParams(**pairs, grid="vocab_size=64,128", **more)
        ).params.rank_by

    assert (metric(), metric(no_bleu=True)) == ("chrf", "bits_per_character")
    assert metric(task="classify") == "neg_log_perplexity"
    with pytest.raises(InputError, match="cannot compare vocabularies"):
        metric(rank_by="accuracy")


def test_a_trial_is_first_scored_after_its_warm_up(given, monkeypatch):
    describe = backend._describe

    def with_a_warm_up(request):
        warm_up = int(parse_hparams(request.recipe.hparams)["warm_up"])
        schedule = {
            "learning_rate_schedule": "linear_warmup",
            "learning_rate_warmup_steps": warm_up,
        }
        return describe(request) | {"hparams": schedule}

    monkeypatch.setattr(
        backend, "_describe", lambda r: with_a_warm_up(r) if r.recipe.hparams else describe(r)
    )
    result = flows.sweep(**given, grid="warm_up=0,20,30,500", no_export=True)
    first_steps = {trial.hparams: min(trial.scores) for trial in result.trials}
    assert first_steps == {"warm_up=0": 20, "warm_up=20": 20, "warm_up=30": 40, "warm_up=500": 80}
    assert ["inside its warm-up of 500" in text for text in result.warnings] == [True]


def test_a_time_budget_stops_the_trials_and_still_exports_a_winner(
    given, out, started, monkeypatch
):
    observe, stuck = backend._ScriptedJob.observe, {"quality=0.1"}

    def observe_slowly(job, replica):
        request = replica.request
        if request.action == "train" and request.recipe.hparams in stuck and not job._is_stopping:
            return Observation(None, [Heartbeat(activity="training", step=7, batches=7)])
        return observe(job, replica)

    monkeypatch.setattr(backend._ScriptedJob, "observe", observe_slowly)
    # The time is up as soon as one trial has a score.
    monkeypatch.setattr(
        SweepClock, "must_stop", lambda _, leader, *__: bool(leader and leader.scores)
    )
    sweep = given | {"grid": "quality=0.1,0.9,0.2,0.3", "time_budget": "1h"}
    result = flows.sweep(**sweep)

    assert (result.status, result.best.hparams) == ("succeeded", "quality=0.9")
    assert (result.best.status, result.best.global_step) == ("succeeded", 80)
    assert Path(result.best.export_dir).is_dir() and "no time to compare" in result.warnings[0]
    assert "time_budget: 1h" in t2tflow("config", out).stdout

    started.clear()
    assert flows.sweep(**sweep).best.export_dir == result.best.export_dir
    assert not {"train", "export"} & dict(started).keys()

    stuck.clear()
    monkeypatch.setattr(SweepClock, "must_stop", lambda *_: False)
    longer = flows.sweep(**sweep | {"time_budget": "2h"})
    assert all(trial.scores for trial in longer.trials) and not longer.warnings
    assert RunDir(out).read(SweepState).searched_for == 7200


@pytest.mark.parametrize(
    ("space", "warning"),
    [
        ({"grid": "quality=0.1,0.9,0.2"}, "no time to score 1 of 3 trials"),
        ({"search": "quality=0.1:0.9"}, "time for only 2 trials, too few for TPE"),
    ],
)
def test_a_sweep_says_what_its_budget_had_no_room_for(given, monkeypatch, space, warning):
    def has_time_for(_, trial, trials):
        return bool(trial and trial.scores) or sum(bool(each.scores) for each in trials) < 2

    monkeypatch.setattr(SweepClock, "has_time_for", has_time_for)
    result = flows.sweep(**given, **space, time_budget="1h", max_parallel=1)
    assert [warning in text for text in result.warnings] == [True] and result.best.export_dir


def test_a_search_in_which_everything_fails_gives_up(given):
    with pytest.raises(RunFailedError, match="Every trial failed") as caught:
        flows.sweep(**given, search="fails=0.0:1.0", time_budget="1h", max_parallel=1)
    assert len(caught.value.result.trials) == 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 2}, "seed: was None, now 2"),
        ({"train_steps": 90}, "train_steps: was 80, now 90"),
        ({"rank_by": "rmse", "restart": True}, "no metric named 'rmse'"),
        ({"time_budget": "5s"}, "--time-budget of 120s or more"),
        ({"grid": "seed=1,x"}, "--seed 'x'"),
    ],
)
def test_a_dry_run_refuses_what_the_sweep_refuses(given, changes, message):
    sweep = given | {"grid": "quality=1", "no_export": True}
    flows.sweep(**sweep)
    for dry_run in (["--dry-run"], []):
        assert message in t2tflow("sweep", *options(sweep | changes), *dry_run, status=2).stderr
