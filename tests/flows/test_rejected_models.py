"""Tests that a directory never resolves to a model that was refused by the gate or rolled back."""

import shutil
from pathlib import Path

import pytest
from helpers import t2tflow
from stand_ins import backend
from stand_ins.engine import echoing

from t2tflow import flows
from t2tflow._config import outputs
from t2tflow._config.job import Failure
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.server import versions
from t2tflow._inference.server.metrics import Metrics
from t2tflow._records.model_scores import headline_scores
from t2tflow._records.resolver import resolve_model
from t2tflow._run.planning.parent import find_parent
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.serving import Predictor


@pytest.fixture
def serving(given, tmp_path):
    given["serving_dir"] = str(tmp_path / "serving")
    return tmp_path / "serving"


@pytest.fixture
def retrain(given, serving, data):
    def on_data_of(quality):
        data.write_text(str(quality))
        return Path(flows.retrain(**given).export_dir)

    return on_data_of


@pytest.fixture
def follow(monkeypatch):
    """Return a function that starts a server's directory watcher, with model loading faked."""
    monkeypatch.setattr(versions, "load_model", lambda *_: echoing())
    return lambda place: versions.VersionWatcher(
        place, LoadOptions(), Metrics(), lambda *_, **__: None
    )


def test_a_history_resolves_to_its_last_model_that_was_not_rejected(retrain, serving, out, follow):
    first, second = retrain(0.5), retrain(0.9)
    server = follow(out)
    refused = retrain(0.1)
    server.refresh()
    assert resolve_model(out) == server.current.export == second
    assert find_parent(out).home == second.parent.parent

    t2tflow("rollback", serving)
    server.refresh()
    assert resolve_model(out) == server.current.export == first
    assert find_parent(out).home == first.parent.parent
    for named in (refused, second):
        assert resolve_model(named) == follow(named).current.export == named


def test_a_server_picks_up_scores_recorded_after_the_export(given, out, follow, monkeypatch):
    # The scripted back end has none of the usual pairs of metrics.
    monkeypatch.setattr(outputs, "_HEADLINES", [("accuracy",)])
    for flow in (flows.datagen, flows.train, flows.export):
        flow(**given)
    server = follow(out)
    assert server.current.scores == []
    result = flows.pipeline(**given)
    server.refresh_scores()
    assert server.current.scores == headline_scores(result) != []


def test_a_run_whose_only_model_was_refused_is_refused_everywhere(retrain, follow, tmp_path):
    retrain(0.9)
    run = retrain(0.1).parent.parent
    (tmp_path / "test.tsv").write_text("a\tb\n")
    for place in (run, run / "export", shutil.copytree(run, tmp_path / "elsewhere" / "copy")):
        for take in (Predictor, follow, find_parent):
            with pytest.raises(InputError, match="was refused by the gate"):
                take(place)
    for words in (["predict"], ["score", f"--eval-data={tmp_path}/test.tsv"]):
        assert "was refused by the gate" in t2tflow(*words, run, status=2).stderr


def test_exporting_a_refused_checkpoint_again_does_not_lift_the_refusal(retrain, out):
    good, refused = retrain(0.9), retrain(0.1)
    again = flows.export(output_dir=str(refused.parent.parent), quantize="int8")
    assert Path(again.export_dir) != refused and resolve_model(out) == good


def test_a_server_stops_serving_a_model_that_is_rolled_back(retrain, serving, follow):
    retrain(0.5)
    server = follow(retrain(0.9).parent.parent)
    t2tflow("rollback", serving)
    server.refresh()
    assert server.current is None
    t2tflow("rollback", serving, "--to=2")
    server.refresh()
    assert server.current


def test_a_serving_directory_does_not_fall_back_on_a_rolled_back_version(retrain, serving):
    retrain(0.5), retrain(0.9)
    t2tflow("rollback", serving)
    shutil.rmtree(serving / "3")
    assert resolve_model(serving) == serving / "1"


def test_a_rollback_holds_when_the_serving_directory_is_unavailable(retrain, serving, out):
    first, _ = retrain(0.5), retrain(0.9)
    t2tflow("rollback", serving)
    shutil.rmtree(serving)
    assert resolve_model(out) == first


def test_a_model_is_not_resolved_after_its_gate_crashed(given, serving, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(T2TFlowError, match="out of memory"):
        patch.setattr(backend, "_score_export", lambda _: Failure(cause="It ran out of memory."))
        flows.pipeline(**given)
    with pytest.raises(InputError, match="has not been through its gate"):
        resolve_model(out)
    export = flows.pipeline(**given | {"serving_dir": None}).export_dir
    assert resolve_model(out) == Path(export)
