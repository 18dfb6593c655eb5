"""Tests of the default model and hparams that a classifier gets when no option names a model."""

from pathlib import Path

import pytest
from helpers import stages, t2tflow
from releases import edit

from t2tflow import flows
from t2tflow._config.no_code_tasks.classify import CLASSIFY, LINEAR
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._storage import parse_location
from t2tflow.errors import InputError

REMEDY = "give --model t2tflow_bag_of_words"


@pytest.fixture
def labelled(given, tmp_path):
    rows = "".join(f"word {number},{'ab'[number % 2]}\n" for number in range(40))
    (tmp_path / "a.csv").write_text(f"text,label\n{rows}")
    kept = {name: given[name] for name in ("data_dir", "output_dir", "tmp_dir", "train_steps")}
    return kept | {"train_data": str(tmp_path / "a.csv")}


def model_of(result):
    return RunDir(parse_location(result.output_dir)).read(Settings).recipe.model


def test_an_hparam_that_the_default_classifier_ignores_is_refused(labelled, started):
    with pytest.raises(InputError, match=REMEDY):
        flows.pipeline(**labelled, hparams="dropout=0.1,hidden_size=8")
    assert not started


def test_a_sweep_over_an_ignored_hparam_is_refused(labelled):
    with pytest.raises(InputError, match=REMEDY):
        flows.sweep(**labelled, grid=["num_filters=8,16"])


def test_warm_retraining_checks_hparams_against_the_parents_model(labelled, data, tmp_path):
    labelled |= {"hparams": "hidden_size=8", "warm_start": True}
    flows.retrain(**labelled, model="t2tflow_bag_of_words")
    data.write_text("0.6")
    with (tmp_path / "a.csv").open("a") as file:
        file.write("one more,a\n")
    second = flows.retrain(**labelled)
    assert second.parent and model_of(second) == "t2tflow_bag_of_words"


def test_changed_task_defaults_affect_only_new_runs(labelled, tmp_path, monkeypatch, started):
    def recipe_of(result):
        return RunDir(parse_location(result.output_dir)).read(Settings).recipe

    labelled |= {"hparams": "quality=0.9"}
    before = recipe_of(flows.pipeline(**labelled))
    linear = CLASSIFY.defaults.hparams_sets[LINEAR]
    monkeypatch.setitem(linear, "dropout", 0.125)
    monkeypatch.setattr(type(CLASSIFY), "auto_hparams", lambda *_: {"batch_shuffle_size": 3})

    started.clear()
    assert recipe_of(flows.pipeline(**labelled)) == before and not started
    new = recipe_of(flows.pipeline(**labelled | {"output_dir": str(tmp_path / "new")}))
    assert new.task_defaults.hparams_sets[LINEAR]["dropout"] == 0.125
    assert new.fitted_hparams == {"batch_shuffle_size": 3} != before.fitted_hparams


def test_an_hparam_that_was_automatic_can_be_given_only_with_its_value(labelled, monkeypatch):
    monkeypatch.setattr(type(CLASSIFY), "auto_hparams", lambda *_: {"dropout": 3})
    flows.pipeline(**labelled)
    with pytest.raises(InputError, match="hparam dropout: was 3, now"):
        flows.pipeline(**labelled, hparams="dropout=0.1")


def test_a_warm_start_refuses_to_replay(labelled):
    with pytest.raises(InputError, match="replays nothing"):
        flows.retrain(**labelled, warm_start=True, replay=0.5)


def test_a_stored_run_that_truncates_shares_no_dataset_with_a_new_one(labelled, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setitem(CLASSIFY.defaults.hparams_sets[LINEAR], "max_length", 1024)
        flows.pipeline(**labelled)
    assert set(stages(flows.pipeline(**labelled)).values()) == {"reused"}
    new = flows.pipeline(**labelled | {"output_dir": labelled["output_dir"] + "-new"})
    assert stages(new)["datagen"] != "reused"


def test_config_keeps_hparams_whose_defaults_have_changed(labelled, tmp_path, monkeypatch):
    def with_set_hparams(stored):
        for values in ("hparams", "set_hparams"):
            stored["description"][values]["dropout"] = 0.5

    history = tmp_path / "history"
    run = Path(flows.retrain(**labelled | {"output_dir": str(history)}).output_dir)
    edit(run / "t2tflow" / "settings.json", with_set_hparams)
    monkeypatch.setitem(CLASSIFY.defaults.hparams_sets[LINEAR], "dropout", 0.125)
    assert "hparams: dropout=0.5" in t2tflow("config", run).stdout
    assert "add --hparams dropout=0.5" in t2tflow("config", history).stderr
