"""Tests for a sweep's trials, successive halving and reports."""

import csv
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from t2tflow._backends.local import backend
from t2tflow._cli.flow_commands import parse_params_as
from t2tflow._cli.parser import parse
from t2tflow._config.hparams import merge_hparams
from t2tflow._config.job import Job, Replica
from t2tflow._config.params.base import non_default_values
from t2tflow._config.recipe import Recipe
from t2tflow._records.groups import Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CurvePoint, LossCurve
from t2tflow._reports.repeat import Reproduction, format_reproduction_command
from t2tflow._reports.sweep_page import leaderboard_csv
from t2tflow._run.planning.search_space import SearchSpace
from t2tflow._run.sweep.halving import Halving, rank_trials, rung_steps
from t2tflow._storage import parse_location
from t2tflow.params import SweepParams
from t2tflow.results import SweepResult, TrialResult

METRIC, STEPS = "accuracy", 800
RECIPE = Recipe(problem="p", hparams_set="set", data_dir=Path("data"), tmp_dir=Path("tmp"))


def sweep(trials, fails_at=None, workers=1, **options):
    """Simulate a sweep in which each trial's name is its score, and return the steps trained."""
    halving = Halving(rung_steps(len(trials), STEPS), METRIC, **options)
    running, steps = {}, 0
    while True:
        while len(running) < workers and (trial := halving.next_trial(trials, running)):
            running[trial.name] = trial
        if not running:
            halving.stop_the_rest(trials)
            return steps
        trial = running.pop(min(running, key=lambda name: running[name].goal))
        if trial.goal >= (fails_at or {}).get(trial.name, STEPS + 1):
            trial.error = "diverged"
        else:
            steps += trial.goal - trial.scored_step
            trial.scores[trial.goal] = float(trial.name)


def trials_scoring(scores):
    return [Trial(name=str(score), hparams_set="set") for score in scores]


scores = st.lists(st.integers(0, 999), min_size=1, max_size=40, unique=True)


@given(scores)
def test_best_trial_wins_and_halving_saves_half_the_steps_with_four_or_more_trials(values):
    trials = trials_scoring(values)
    steps = sweep(trials)
    winner = rank_trials(trials, METRIC)[0]
    assert (winner.name, max(winner.scores)) == (str(max(values)), STEPS)
    assert steps <= len(values) * STEPS * (0.5 if len(values) >= 4 else 1)
    assert sweep(trials) == 0


@given(scores, st.integers(1, 8), st.booleans())
def test_the_best_trial_wins_with_any_number_of_workers(values, workers, promotes_first):
    trials = trials_scoring(values)
    sweep(trials, workers=workers, promotes_first=promotes_first)
    winner = rank_trials(trials, METRIC)[0]
    assert (winner.name, winner.scored_step) == (str(max(values)), STEPS)


def test_a_free_worker_does_not_wait_for_the_rest_of_a_rung():
    better, worse, slow, _ = trials = trials_scoring([3, 2, 1, 0])
    halving = Halving(rung_steps(4, STEPS), METRIC)
    for trial in (better, worse):
        trial.goal, trial.scores = 200, {200: float(trial.name)}
    assert halving.next_trial(trials, {slow.name, "0"}) is better and better.goal == 400


@given(scores, st.data())
def test_no_trial_is_scored_inside_its_warm_up_unless_it_never_leaves_that(values, data):
    trials = trials_scoring(values)
    for trial in trials:
        trial.warmup_steps = data.draw(st.integers(0, 2 * STEPS))
    sweep(trials, workers=2)
    assert all(min(trial.scores) >= min(trial.warmup_steps, STEPS) for trial in trials)


def test_the_tasks_defaults_train_to_the_end_however_they_score():
    trials = trials_scoring(range(8))
    trials[0].is_default = True
    sweep(trials)
    assert [trial.name for trial in trials if trial.scored_step == STEPS] == ["0", "7"]


def test_an_early_lead_does_not_beat_the_defaults_but_a_finished_trial_may():
    halving = Halving([STEPS // 2, STEPS], METRIC)
    default, drawn = trials = trials_scoring([1, 2])
    default.is_default = True
    for trial in trials:
        trial.scores[STEPS // 2] = float(trial.name)
    assert halving.rank_unfinished(trials) == [default, drawn]
    for trial in trials:
        trial.scores[STEPS] = float(trial.name)
    assert halving.rank_unfinished(trials) == [drawn, default]


@pytest.mark.parametrize(
    ("count", "expects_more", "goes_on"), [(3, True, False), (3, False, True), (4, True, True)]
)
def test_a_first_draw_waits_for_rivals_while_more_can_be_drawn(count, expects_more, goes_on):
    trials = trials_scoring(range(count))
    for trial in trials:
        trial.scores[STEPS // 2] = float(trial.name)
    chosen = Halving([STEPS // 2, STEPS], METRIC).next_trial(trials, expects_more=expects_more)
    assert chosen is (trials[-1] if goes_on else None)


@given(scores, st.data())
def test_some_trial_finishes_unless_all_trials_fail(values, data):
    fails_at = data.draw(st.dictionaries(st.sampled_from(values).map(str), st.integers(1, STEPS)))
    trials = trials_scoring(values)
    sweep(trials, fails_at)
    winner = rank_trials(trials, METRIC)[0]
    assert (STEPS in winner.scores) == (len(fails_at) < len(values))


@given(scores, st.integers(1, 39))
def test_adding_trials_does_not_change_existing_ones(values, count):
    old, new = trials_scoring(values[:count]), trials_scoring(values[count:])
    sweep(old)
    before = [trial.model_dump() for trial in old]
    sweep(old + new)
    assert [trial.model_dump() for trial in old] == before
    assert rank_trials(old + new, METRIC)[0].name == str(max(values))


@given(
    st.lists(
        st.text(st.characters(exclude_characters=",=[]"), min_size=1).map(str.strip).filter(bool),
        min_size=1,
        unique=True,
    )
)
def test_any_values_give_trials_with_distinct_names_that_are_safe_paths(values):
    params = SweepParams(hparams_sets="a,b", grid=[f"x={','.join(values)}", "y=[1,2],[3]"])
    names = {trial.name for trial in SearchSpace.from_params(params, RECIPE).listed_trials()}
    assert len(names) == 4 * len(values)
    assert not any(set(name) & set("/*?[] \0") or len(name) > 200 for name in names)


def test_a_trials_own_values_replace_the_shared_ones():
    assert merge_hparams("a=1, b=[1,2],c=3", "b=[4,5]") == "a=1,b=[4,5],c=3"


def test_trials_get_cores_and_gpus_of_their_own(monkeypatch):
    for module in (backend, backend):
        monkeypatch.setattr(module, "core_count", lambda: 16)
    monkeypatch.setattr(backend, "_visible_gpus", lambda: list("01234"))
    shares = backend.divide_machine(4, gpus_each=2)
    assert [(share.cores, share.gpus) for share in shares] == [(8, ["0", "1"]), (8, ["2", "3"])]
    job = Job("train", tuple(Replica(role, 0, ()) for role in ("master", "worker", "ps")))
    placed = backend.LocalBackend(Path(), share=shares[0]).place(job)
    assert placed.replicas[0].environment["TF_NUM_INTRAOP_THREADS"] == "4"


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", "\t=1"])
def test_leaderboard_csv_escapes_formulas(text):
    trials = {
        n: Trial(name=n, hparams_set="s", resolved={"x": x}) for n, x in (("a", text), ("b", -1))
    }
    shown = [
        TrialResult(status="failed", name=n, hparams_set="s", error=text, score=-2) for n in trials
    ]
    table = leaderboard_csv(SweepResult(status="failed", rank_by="m", trials=shown), trials)
    first, second = csv.DictReader(table.splitlines())
    assert (first["x"], first["error"], first["m"], second["x"]) == (
        f"'{text}",
        f"'{text}",
        "-2.0",
        "-1",
    )


@settings(max_examples=25)
@given(st.text(st.characters(exclude_categories=["C", "Z"], exclude_characters="/"), min_size=1))
def test_the_reports_command_gives_the_same_parameters(text):
    params = SweepParams(
        hparams_sets="a,b",
        hparams=f"name={text}",
        output_dir=f"/runs/x{text}",
        no_halving=True,
        gcp_secret="",
        env={"NOTE": text},
        toleration=["spot=true:NoSchedule", "gpu"],
        volume="secret:certs:/certs:ro",
    )
    command = format_reproduction_command(
        Reproduction("sweep", non_default_values(params)), RunDir(parse_location(params.output_dir))
    )
    words = shlex.split(command.replace(" \\\n", ""))
    expected = params.model_dump() | {"output_dir": f"{params.output_dir}-again"}
    assert parse_params_as(parse(words[1:]), SweepParams).model_dump() == expected


@given(st.lists(st.integers(1, 5000), max_size=5))
def test_loss_curve_stays_bounded_and_sorted_across_restarts(starts):
    curve = LossCurve()
    for step in (step for start in starts for step in range(start, start + 1100)):
        if curve.needs_point(step):
            curve.add(CurvePoint(step, 1.0, None))
    steps = [point.step for point in curve.points]
    assert steps == sorted(set(steps)) and len(steps) <= 1000
