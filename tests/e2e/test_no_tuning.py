"""Tests that runs with and without `--no-tuning` write compatible checkpoints."""

import shutil

import pytest
from helpers import FIXTURES

from t2tflow import flows
from t2tflow._inference.engines.saved_graphs import import_tensorflow

OLD = FIXTURES / "tf1_run"


@pytest.mark.slow
def test_tuned_and_untuned_runs_resume_each_others_checkpoints(tmp_path, out):
    shutil.copytree(OLD / "data", tmp_path / "data")
    shutil.copytree(OLD / "model", out)
    given = {"t2t_usr_dir": str(FIXTURES / "usr_dir"), "data_dir": str(tmp_path / "data")}
    given["output_dir"] = str(out)
    runs = [
        flows.train(**given, train_steps=402 + 2 * index, no_tuning=index == 1)
        for index in range(3)
    ]
    assert [run.replicas[0].steps for run in runs] == [2, 2, 2]
    variables = [import_tensorflow().train.list_variables(run.checkpoint) for run in runs]
    assert variables[0] == variables[1] == variables[2]

    result = flows.evaluate(**given, no_bleu=True)
    assert result.metrics["loss"] == pytest.approx(float((OLD / "loss.txt").read_text()), rel=0.2)
    assert "bleu" not in result.metrics and not result.samples
