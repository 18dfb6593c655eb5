"""Real runs of the default classifier, on long texts and on many classes."""

import csv
import random

import pytest
from helpers import as_json, from_serving_text, options, predict

from t2tflow.serving import Predictor

pytestmark = pytest.mark.slow


def table(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def test_many_classes_and_long_texts_are_learnt_and_handed_down_to_a_child(tmp_path):
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=7)) for _ in range(400)]

    def rows(labels, count):
        return [
            (f"{c} {generator.choice(words[200:])} {n}", c) for c in labels for n in range(count)
        ]

    # These texts are alike for more characters than any other task keeps of one.
    filler = "and so on " * 11_000
    long = [(f"{filler} {word} {word} {word}", word) for word in ("granted", "denied")]
    test = [(f"only {word}", word) for word in words[:150]] + long
    training = rows(words[:150], 4) + [(f"{n} {text}", c) for text, c in long for n in range(4)]
    parent = {
        "train_data": table(tmp_path / "parent.csv", training),
        "eval_data": table(tmp_path / "test.csv", test),
        "task": "classify",
        "data_dir": tmp_path / "data",
        "output_dir": tmp_path / "parent",
        "train_steps": 300,
    }
    result = as_json("run", *options(parent))
    assert result["metrics"]["accuracy"] > 0.95 and result["data"]["cut"] == 0
    texts, labels = map(list, zip(*long, strict=True))
    assert Predictor(result["export_dir"]).predict(texts) == labels
    assert from_serving_text(result["export_dir"], texts) == [labels]

    # The child lacks a third of the labels and has new ones, so every class id changes. It knows
    # the labels that it shares by other words, so their own words work only by inherited weights.
    shared = [(f"{words[200 + n]} {k}", words[n]) for n in range(50, 150) for k in range(2)]
    child = parent | {
        "train_data": table(tmp_path / "child.csv", rows(words[150:200], 4) + shared),
        "output_dir": tmp_path / "child",
        "init_from": result["export_dir"],
        # Half of each batch is the parent's data, and a new class has only four examples.
        "train_steps": 40,
    }
    export_dir = as_json("run", *options(child))["export_dir"]
    assert predict(export_dir, words[50:200]) == words[50:200]
