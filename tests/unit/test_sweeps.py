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
from t2tflow._config.requests import Interval, Range
from t2tflow._records.groups import Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CurvePoint, LossCurve
from t2tflow._reports.repeat import Reproduction, format_reproduction_command
from t2tflow._reports.sweep_page import leaderboard_csv
from t2tflow._run.planning.groups import list_trials, sample_hparams
from t2tflow._run.sweep.halving import next_round, rank_trials, rung_steps
from t2tflow._storage import parse_location
from t2tflow.params import SweepParams
from t2tflow.results import SweepResult, TrialResult

METRIC, STEPS = "accuracy", 800


def sweep(trials, fails_at=None):
    """Simulate a sweep in which each trial's name is its score, and return the steps trained."""
    steps = 0
    while due := next_round(trials, rung_steps(len(trials), STEPS), METRIC):
        for trial in due:
            if trial.goal >= (fails_at or {}).get(trial.name, STEPS + 1):
                trial.error = "diverged"
            else:
                steps += trial.goal - max(trial.scores, default=0)
                trial.scores[trial.goal] = float(trial.name)
    return steps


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
    names = {trial.name for trial in list_trials(params, "", [])}
    assert len(names) == 4 * len(values)
    assert not any(set(name) & set("/*?[] \0") or len(name) > 200 for name in names)


def test_a_trials_own_values_replace_the_shared_ones():
    assert merge_hparams("a=1, b=[1,2],c=3", "b=[4,5]") == "a=1,b=[4,5],c=3"


def test_sampled_hparams_stay_in_range_and_more_samples_extend_the_same_sequence():
    rate = Interval(low=0.001, high=1, logarithmic=True)
    ranged = Range(
        choices={"norm": ["layer", "batch"]},
        intervals={
            "rate": rate,
            "beta": rate.model_copy(update={"mirrored": True}),
            "layers": Interval(low=1, high=3, integer=True),
        },
    )
    draws = sample_hparams(ranged, 60, seed=1)
    assert draws[:5] == sample_hparams(ranged, 5, seed=1) != sample_hparams(ranged, 5, seed=2)
    assert {draw["layers"] for draw in draws} == {"1", "2", "3"}
    rates, betas = (sorted(float(draw[name]) for draw in draws) for name in ("rate", "beta"))
    assert 0.001 <= rates[0] < rates[30] < 0.2 < 0.8 < betas[30] < betas[-1] <= 1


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
