"""Tests of the demo's run, and of the commands that use its output."""

import json
import shutil
import subprocess
import sys

import dates
import pytest
from helpers import ROOT, as_json, contents, options, predict_by_command, stages, t2tflow

from t2tflow import flows
from t2tflow.errors import InputError

STAGES = ("datagen", "train", "evaluate", "export")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo")
    command = [sys.executable, ROOT / "examples" / "demo.py", directory]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
    (directory / "stderr").write_text(done.stderr)
    return directory


@pytest.fixture
def copy(demo, out):
    shutil.copytree(demo / "model", out)
    return {"output_dir": str(out)}


def test_status_reports_the_documented_keys(demo):
    status = as_json("status", demo / "model")
    assert (status["status"], status["global_step"]) == ("succeeded", 600)
    assert status["checkpoint"] == str(demo / "model" / "model.ckpt-600")
    assert {name: stage["status"] for name, stage in status["stages"].items()} == dict.fromkeys(
        STAGES, "ran"
    )
    assert status["replicas"] == [{"role": "master", "index": 0, "steps": 600, "restarts": 0}]
    assert status["metrics"]["bleu"] > 90 and status["metrics"]["accuracy"] > 0.95
    assert status["steps_per_second"] > 0 and len(status["samples"]) == 5


def test_piped_output_is_plain_progress_lines_and_tensorflow_output_goes_to_logs(demo):
    lines = (demo / "stderr").read_text().splitlines()
    assert all(line.startswith((*STAGES, "The model is", "The task is")) for line in lines), lines
    assert any("step 600/600, loss" in line for line in lines)
    assert "tensorflow" in t2tflow("logs", demo / "model", "--stage=train").stdout


def test_the_lineage_is_recorded(demo):
    (path,) = (demo / "model" / "t2tflow" / "history").iterdir()
    lineage = json.loads(path.read_text())
    assert (lineage["format_version"], lineage["parameters"]["train_steps"]) == (3, 600)
    assert (lineage["hparams"]["hidden_size"], lineage["hparams"]["num_heads"]) == (64, 4)
    assert lineage["versions"]["tensor2tensor"] == "1.15.7"
    assert str(demo / "dates.txt") in lineage["data"]["survey"]["sources"]["files"]
    assert lineage["result"]["stages"]["train"]["seconds"] > 0


def test_predict_needs_only_the_export_and_agrees_with_the_checkpoint(demo, tmp_path):
    status = as_json("status", demo / "model")
    shutil.copytree(status["export_dir"], tmp_path / "alone")
    inputs, expected = zip(*((s["inputs"], s["answer"]) for s in status["samples"]), strict=True)
    lines = ["", *inputs, " ", "a\u2028b\tc", inputs[0] + "\r"]
    hidden = demo.rename(tmp_path / "hidden")
    try:
        predictions = predict_by_command(tmp_path / "alone", lines)
    finally:
        hidden.rename(demo)
    refused = t2tflow("predict", tmp_path / "alone", stdin=f"{inputs[0]}\n{'1 ' * 5000}", status=2)
    assert refused.stdout == f"{expected[0]}\n" and "Line 2 has" in refused.stderr
    assert predictions[:7] == ["", *expected, ""]
    assert predictions[8:] == [expected[0]]


@pytest.mark.slow
def test_tensorflow_2_serves_the_export_without_the_bridge(demo):
    script = """
import sys, tensorflow as tf
ids = tf.train.Feature(int64_list=tf.train.Int64List(value=[9, 1]))
example = tf.train.Example(features=tf.train.Features(feature={"inputs": ids}))
model = tf.saved_model.load(sys.argv[1])
print(len(model.signatures["serving_default"](tf.constant([example.SerializeToString()]))["outputs"]))
"""
    command = [sys.executable, "-c", script, *(demo / "model" / "export").iterdir()]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=200)
    assert done.stdout == "1\n", done.stderr
    assert "ref variable" not in done.stderr


def test_the_same_command_reuses_every_stage(demo, copy):
    files = {"train-data": demo / "dates.txt", "train-targets": demo / "iso.txt"}
    given = options(copy | files | {"data-dir": demo / "data", "train-steps": 600})
    result = as_json("run", *given, *dates.MODEL_OPTIONS)
    assert [stage["status"] for stage in result["stages"].values()] == ["reused"] * 4


@pytest.mark.slow
def test_more_steps_resume_with_the_stored_settings_and_export_again(copy, out):
    result = flows.pipeline(**copy, train_steps=610, eval_steps=1)
    assert list(stages(result).values()) == ["reused", "ran", "ran", "ran"]
    assert (result.global_step, result.replicas[0].steps) == (610, 10)
    assert result.metrics["accuracy"] > 0.95
    old, new = sorted((out / "export").iterdir())
    assert result.export_dir == str(new) and (old / "saved_model.pb").is_file()


def test_changed_settings_are_refused_with_a_diff(copy, out):
    before = contents(out)
    refusal = t2tflow(
        "run", *options(copy), "--hparams_set=transformer_small", "--seed=2", status=2
    )
    assert "hparams_set: was 't2tflow_translate', now 'transformer_small'" in refusal.stderr
    assert "seed: was 1, now 2" in refusal.stderr
    changed = {name for name, data in contents(out).items() if before.get(name) != data}
    assert changed <= {"logs/check-master-0.log", "t2tflow/run.holder"}


@pytest.mark.slow
def test_changed_data_is_noticed_and_restart_moves_the_old_run_aside(demo, copy, out, tmp_path):
    shutil.copytree(demo / "data", tmp_path / "data")
    old_shards = {k: v for k, v in contents(tmp_path / "data").items() if "/" not in k}
    dates.write_pairs(dates.make_pairs(300), tmp_path / "a", tmp_path / "b.py")
    new = {"train_data": "a", "train_targets": "b.py", "data_dir": "data"}
    new = copy | {name: str(tmp_path / path) for name, path in new.items()}
    with pytest.raises(InputError, match="training data or its vocabulary has changed"):
        flows.pipeline(**new)
    assert old_shards.items() <= contents(tmp_path / "data").items()

    small = "hidden_size=16,num_hidden_layers=1,batch_shuffle_size=1"
    result = flows.train(**new, restart=True, vocab_size=256, hparams=small, train_steps=1)
    assert result.global_step == 1
    assert json.loads((out / "hparams.json").read_text())["hidden_size"] == 16
    (aside,) = (out / "previous").iterdir()
    assert (aside / "model.ckpt-600.index").is_file() and any((aside / "export").iterdir())

    (tmp_path / "b.py").write_text((tmp_path / "b.py").read_text().replace("-", "/"))
    with pytest.raises(InputError, match=r"/b\.py has changed"):
        flows.train(**copy, train_steps=2)
    result = flows.evaluate(**copy, decode_hparams="extra_length=1")
    assert "b.py has changed" in result.warnings[0]
    assert "extra_length" not in (out / "t2tflow" / "settings.json").read_text()


def test_list_prints_names():
    assert "transformer" in t2tflow("list", "models").stdout.splitlines()
