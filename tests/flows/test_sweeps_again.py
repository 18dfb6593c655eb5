"""Tests of rerunning a sweep, and of how a sweep ranks its trials."""

import pytest
from prefect import flow
from prefect.client.orchestration import get_client

from t2tflow import flows
from t2tflow._prefect.flow import run_as_subflow
from t2tflow._prefect.server import prefect_api
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.results import RunResult


def trained(started):
    names = [name.partition("+")[2] for action, name in started if action == "train"]
    started.clear()
    return sorted(names)


def test_only_an_added_trial_runs_and_changed_settings_are_refused(given, started):
    first = flows.sweep(**given, grid="quality=0.2,0.9")
    assert trained(started) == ["quality=0.2", "quality=0.9", "quality=0.9"]
    result = flows.sweep(**given, grid="quality=0.2,0.9,0.1")
    assert trained(started) == ["quality=0.1"]
    assert result.best.export_dir == first.best.export_dir
    assert result.trials[-1].status == "stopped_early"
    with pytest.raises(InputError, match="seed: was None, now 2"):
        flows.sweep(**given, grid="quality=0.2,0.9", seed=2)
    with prefect_api(), get_client(sync_client=True) as client:
        names = {run.name for run in client.read_flow_runs()}
    assert {"out", "transformer_tiny+quality=0.1 to step 40"} <= names


def test_a_failed_trial_runs_again_only_on_request(given, started, monkeypatch):
    def hparams(recipe):
        return {"fails": "1"} if "a=1" in recipe.hparams else {}

    monkeypatch.setattr("stand_ins.backend._hparams", hparams)
    flows.sweep(**given, grid="a=1,2")
    started.clear()
    flows.sweep(**given, grid="a=1,2")
    assert trained(started) == []
    result = flows.sweep(**given, grid="a=1,2", retry_failed=True)
    assert trained(started) == ["a=1"]
    assert (result.best.hparams, result.trials[-1].status) == ("a=2", "failed")


def test_a_periodic_sweep_gets_a_directory_for_each_change_and_prunes_on_request(given, out):
    given |= {"grid": "quality=1", "no_export": True, "periodic": True}
    first = flows.sweep(**given, rank_by="accuracy")
    assert first.best.score == first.best.metrics["accuracy"]
    second = flows.sweep(**given, seed=2, keep_runs=1)
    assert [str(member) for member in out.glob("2*")] == [second.output_dir] != [first.output_dir]


def test_a_custom_metric_ranks_in_the_given_direction(given):
    given |= {"grid": "quality=0.2,0.9", "no_export": True}
    with pytest.raises(InputError, match="max:wobble or min:wobble"):
        flows.sweep(**given, rank_by="wobble")
    result = flows.sweep(**given, rank_by="min:wobble")
    assert (result.rank_by, result.best.hparams, result.best.score) == (
        "wobble",
        "quality=0.2",
        0.1,
    )


def test_a_flow_that_is_retried_runs_its_subflows_again():
    calls, params = [], Params(hparams_set="s", hparams="", train_steps=1, output_dir="a")

    @flow(retries=1, persist_result=True)
    def parent():
        run_as_subflow("a", params, lambda: calls.append(1) or RunResult(status="succeeded"))
        assert len(calls) == 2

    with prefect_api():
        parent()
