"""Tests that a failing run reports its error and loses no work."""

import os
import signal

import pytest
from helpers import COPIER, as_json, options, predict, stages, steps_of, t2tflow

from benchmarks.harness import Background, read_status
from t2tflow import flows
from t2tflow.errors import InputError, RunFailedError


def test_a_misspelt_name_exits_with_2_before_any_work(tmp_path, out):
    given = COPIER | {"model": "copyer", "data_dir": tmp_path / "data", "output_dir": out}
    assert "Did you mean copier" in t2tflow("run", *options(given), status=2).stderr
    assert not (tmp_path / "data").exists()


def test_training_without_data_is_refused_before_any_job(copier, tmp_path, out):
    with pytest.raises(InputError, match=r"no data[\s\S]*t2tflow datagen"):
        flows.train(**copier | {"data_dir": str(tmp_path / "empty")})
    assert not list(out.glob("logs/train-*"))


def test_data_that_is_all_too_long_is_refused_and_does_not_hang(copier):
    with pytest.raises(InputError, match="No training example has between 0 and 2 tokens"):
        flows.train(**copier, hparams="max_length=2")


def test_nan_fails_with_the_step_keeps_the_last_good_checkpoint_and_exports_nothing(copier, out):
    given = copier | {"hparams": "nan_at=25", "checkpoint_steps": 10, "train_steps": 50}
    result = as_json("run", *options(given), status=1)
    assert "NaN or infinite at step 25" in result["error"] and "learning rate" in result["error"]
    assert str(out / "logs" / "train-master-0.log") in result["error"]
    assert (result["status"], result["global_step"]) == ("failed", 20)
    assert result["replicas"][0]["restarts"] == 0
    assert steps_of(out) == [0, 10, 20] and not (out / "export").exists()


@pytest.mark.slow
def test_an_export_that_crashes_or_cannot_predict_is_not_published(copier, out, monkeypatch):
    flows.train(**copier, train_steps=2)
    for spoil, message in (("crash", "the exporter broke"), ("python", "pyfunc")):
        monkeypatch.setenv("SPOIL_EXPORT", spoil)
        with pytest.raises(RunFailedError, match=message):
            flows.export(output_dir=str(out))
        assert not (out / "export").exists()
        assert as_json("status", out)["status"] == "failed"


@pytest.mark.slow
def test_a_corrupt_or_partial_checkpoint_falls_back_to_the_previous_one(copier, out):
    flows.train(**copier, train_steps=25, checkpoint_steps=10)
    os.truncate(next(out.glob("model.ckpt-20.data*")), 100)
    # The index is uploaded last, so this is what losing a node during the upload leaves.
    (out / "model.ckpt-25.index").unlink()
    result = flows.train(**copier, train_steps=20)
    assert not list(out.glob("model.ckpt-25.*"))
    assert (stages(result), result.replicas[0].steps) == ({"train": "ran"}, 10)
    assert "damaged" in result.warnings[0] and list(out.glob("previous/*/model.ckpt-20.index"))


@pytest.mark.slow
def test_rerunning_after_sigkill_in_each_stage_produces_a_working_export(tmp_path, out):
    given = COPIER | {"data_dir": tmp_path / "data", "output_dir": out, "hparams": "nap=0.02"}
    given = options(given | {"train_steps": 150, "checkpoint_steps": 20, "tmp_dir": tmp_path})
    (tmp_path / "stall").touch()
    kill_points = {
        "datagen": lambda: list(tmp_path.glob("data/t2tflow/new-data/**/*.incomplete")),
        "train": lambda: (out / "model.ckpt-40.index").exists(),
        "evaluate": lambda: (out / "eval").exists(),
        "export": lambda: list(out.glob("t2tflow/tmp/export/model/variables")),
    }
    for stage, is_reached in kill_points.items():
        with Background("run", *given) as run:
            run.until(is_reached, pause=0.01)
            run.process.send_signal(signal.SIGKILL)
            run.wait()
            assert run.leaves_nothing()
        assert read_status(out)["stages"][stage]["status"] == "running"
        assert not list(out.glob("export/*"))
        (tmp_path / "stall").unlink(missing_ok=True)
    assert "killed" in as_json("status", out)["error"]
    result = as_json("run", *given)
    assert [stage["status"] for stage in result["stages"].values()] == ["reused"] * 3 + ["ran"]
    assert predict(result["export_dir"], ["dcab"]) == ["dcab"]
