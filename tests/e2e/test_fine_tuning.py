"""Tests of fine-tuning, with real runs that start from a parent model."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import dates
import numpy as np
import pytest
from helpers import FIXTURES, as_json, contents, options, predict, t2tflow

_READ = """
import sys, numpy
from tensorflow.python.training.py_checkpoint_reader import NewCheckpointReader
for prefix, target in zip(sys.argv[1::2], sys.argv[2::2]):
    reader = NewCheckpointReader(prefix)
    numpy.savez(target, **{n: reader.get_tensor(n) for n in reader.get_variable_to_shape_map()})
"""


def weights(tmp_path, *prefixes):
    """Return each checkpoint's weights without optimizer state, read by plain TensorFlow."""
    files = [tmp_path / f"weights-{number}.npz" for number in range(len(prefixes))]
    words = [str(word) for pair in zip(prefixes, files, strict=True) for word in pair]
    subprocess.run([sys.executable, "-c", _READ, *words], check=True, capture_output=True)
    return [
        {k: v for k, v in np.load(file).items() if not k.startswith(("training/", "global_step"))}
        for file in files
    ]


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("input", "target"), *rows])
    return path


@pytest.fixture
def original(tmp_path):
    """Return a copy of a model that T2T wrote on TensorFlow 1.15, next to its data and code."""
    shutil.copytree(FIXTURES / "usr_dir", tmp_path / "usr_dir")
    return shutil.copytree(FIXTURES / "tf1_run", tmp_path / "original") / "model"


@pytest.fixture
def child(original, tmp_path, out):
    """Return the parameters for fine-tuning on dates with slashes, where the parent used dashes."""
    pairs = [(written, iso.replace("-", "/")) for written, iso in dates.make_pairs(1700)[1100:]]
    return {
        "init_from": original,
        "t2t_usr_dir": tmp_path / "usr_dir",
        "train_data": table(tmp_path / "slashes.csv", pairs),
        "task": "translate",
        "data_dir": tmp_path / "data",
        "output_dir": out,
        "eval_steps": 1,
        "decode_hparams": "beam_size=1,extra_length=30",
    }


@pytest.mark.slow
def test_fine_tuning_starts_from_tf1_weights_and_resumes_after_the_parent_is_deleted(
    original, child, out, tmp_path
):
    before = contents(original.parent)
    result = as_json(
        "run", *options(child), "--freeze=body/encoder", "--train-steps=600", "--no-export"
    )

    assert contents(original.parent) == before
    parent, first, last = weights(
        tmp_path, original / "model.ckpt-400", out / "model.ckpt-0", out / "model.ckpt-600"
    )
    assert first.keys() == parent.keys()
    for name, value in parent.items():
        assert np.array_equal(first[name], value), name
        # Older T2T releases stored moving averages of the loss, which are not trained weights.
        is_unchanged = "body/encoder" in name or name.startswith(("losses_avg", "train_stats"))
        assert np.array_equal(last[name], value) == is_unchanged, name
    vocabulary = next((original.parent / "data").glob("vocab.*")).read_bytes()
    assert next((tmp_path / "data").glob("vocab.*")).read_bytes() == vocabulary
    new, old = result["parent"]["new_data"], result["parent"]["parent_data"]
    assert new["child"]["chrf"] > new["parent"]["chrf"]
    assert old["child"]["chrf"] > old["parent"]["chrf"] - 3
    assert any("times as many subwords" in text for text in result["warnings"])
    assert f"{old['parent']['chrf']:.2f}" in (out / "report.html").read_text()

    shutil.rmtree(original.parent)
    shutil.rmtree(tmp_path / "data")
    again = as_json("run", *options(child), "--train-steps=605", "--no-export", "--no-bleu")
    assert (again["global_step"], again["replicas"][0]["steps"]) == (605, 5)
    refusal = t2tflow("train", f"--output-dir={out}", "--freeze=decoder", status=2)
    assert "freeze: was ['body/encoder'], now ['decoder']" in refusal.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"hparams": "filter_size=32"}, "conv1/bias: was (24,), now (32,)"),
        ({"task": "language-model", "input_column": "input"}, "takes no input"),
        ({"freeze": "encodr"}, "--freeze encodr matches no variable"),
    ],
)
def test_an_incompatible_parent_is_refused_before_any_job(child, out, tmp_path, given, cause):
    assert cause in t2tflow("run", *options(child | given), status=2).stderr
    assert not [*(tmp_path / "data").glob("*-train-*"), *out.glob("model.ckpt-*")]


def test_a_checkpoint_without_its_code_needs_only_its_vocabulary(original, child, tmp_path):
    bare = shutil.copytree(original, tmp_path / "far" / "away" / "bare")
    for flags in bare.glob("flags*.txt"):
        flags.unlink()
    named = child | {"init_from": bare, "model": "transformer", "hparams_set": "transformer_tiny"}
    del named["output_dir"], named["t2t_usr_dir"]
    assert "vocabulary, of 128 subwords" in t2tflow("datagen", *options(named), status=2).stderr
    shutil.copy(next((original.parent / "data").glob("vocab.*")), bare)
    assert "is used as its vocabulary" in t2tflow("datagen", *options(named)).stderr


def test_a_problem_reuses_the_parents_vocabulary_for_new_data(original, out, tmp_path):
    (tmp_path / "tmp").mkdir()
    pairs = dates.make_pairs(1200)[1100:]
    (tmp_path / "tmp" / "dates.tsv").write_text("".join(f"on {a}\t{b}\n" for a, b in pairs))
    given = {"init_from": original, "data_dir": tmp_path / "data", "tmp_dir": tmp_path / "tmp"}
    # The parent's flags name code next to it, which is untrusted and must not be imported.
    assert "--t2t-usr-dir" in t2tflow("datagen", *options(given), status=2).stderr
    t2tflow("datagen", *options(given), "--t2t-usr-dir", tmp_path / "usr_dir")
    name = "vocab.written_dates.128.subwords"
    assert (tmp_path / "data" / name).read_bytes() == (original.parent / "data" / name).read_bytes()


@pytest.mark.slow
def test_warm_retraining_keeps_shared_labels_and_excludes_ancestors_examples(tmp_path):
    def rows(first, last, words):
        return [(f"{word} {n} {word}s", word) for n in range(first, last) for word in words]

    data, serving = tmp_path / "words.csv", tmp_path / "serving"
    test = table(tmp_path / "test.csv", rows(90, 130, ["bee", "cat", "dog"]))
    series = {
        "train_data": data,
        "eval_data": test,
        "task": "classify",
        "data_dir": tmp_path / "data",
        "output_dir": tmp_path / "runs",
        "serving_dir": serving,
        "gate_tolerance": 5,
        "warm_start": True,
    }
    table(data, rows(0, 100, ["bee", "cat", "dog"]))
    first = as_json("retrain", *options(series), "--train-steps=60")
    assert "parent" not in first and first["gate"]["left_out"] == 30

    table(data, rows(200, 260, ["ant", "bee", "cat", "dog"]))
    second = as_json("retrain", *options(series), "--train-steps=60", "--num-workers=1", "--sync")
    assert second["parent"]["path"] == str(serving / "1") and second["promoted"]
    assert predict(serving, ["ant 7 ants", "dog 7 dogs"]) == ["ant", "dog"]
    old, start = weights(tmp_path, first["checkpoint"], f"{second['output_dir']}/model.ckpt-0")
    heads = [name for name in old if "class_label_modality_3" in name]
    assert heads
    for name in heads:
        assert np.array_equal(start[name.replace("modality_3", "modality_4")][..., 1:], old[name])
    record = json.loads(Path(second["output_dir"], "t2tflow", "parent-weights.json").read_text())
    assert (record["kept_labels"], record["new_labels"]) == (["bee", "cat", "dog"], ["ant"])

    from_run = {
        k: v for k, v in series.items() if k not in ("serving_dir", "gate_tolerance", "warm_start")
    }
    from_run |= {"init_from": tmp_path / "runs", "output_dir": tmp_path / "child"}
    for option, cause in (
        ("--freeze=class_label_modality", "leaves no variable to train"),
        ("--model=transformer_encoder", "is a t2tflow_linear"),
    ):
        assert cause in t2tflow("run", *options(from_run), option, status=2).stderr

    # Only the first model was trained on those 30 examples. The gate compares the later two.
    table(data, rows(300, 360, ["ant", "bee", "cat", "dog"]))
    third = as_json("retrain", *options(series), "--train-steps=10", "--no-bleu")
    assert third["gate"]["left_out_because"] == {"served_model_trained_on": 30}


def test_a_classifier_keeps_the_labels_that_its_new_file_lacks(tmp_path):
    def rows(words):
        return [(f"{word} {n} {word}s", word) for n in range(60) for word in words]

    shared = {"task": "classify", "data_dir": tmp_path / "data", "no_bleu": True}
    parent = tmp_path / "parent"
    old = table(tmp_path / "old.csv", rows(["bee", "cat", "dog"]))
    as_json("run", *options(shared | {"train_data": old, "output_dir": parent}), "--no-export")

    # The new file has one new label, and corrects another.
    corrections = [(text, "hound") for text, _ in rows(["dog"])]
    new = table(tmp_path / "new.csv", rows(["ant"]) + corrections)
    child = shared | {"train_data": new, "init_from": parent, "output_dir": tmp_path / "child"}
    result = as_json("run", *options(child))
    texts = [f"{word} 99 {word}s" for word in ("ant", "bee", "cat", "dog")]
    assert predict(result["export_dir"], texts) == ["ant", "bee", "cat", "hound"]
    assert result["data"]["classes"]["dog"] == result["data"]["overlap"] == 0
    assert not any("typos" in text for text in result["warnings"])

    del child["output_dir"]
    without = as_json("datagen", *options(child), "--replay=0")
    assert without["data"]["classes"].keys() == {"ant", "hound"}
