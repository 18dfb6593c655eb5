"""Tests of the promotion gate and the report, with classifiers trained on flawed data."""

import csv
import json
import math
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from browser import clipped_tables, opened
from helpers import stages
from PIL import Image
from saving import as_csv, saved

from t2tflow import flows

pytestmark = pytest.mark.slow

LABELS = [f"topic {letter}" for letter in "abcdefghijklmnopqrstuvw"] + ["007"]
QUICK = {"train_steps": 60, "seed": 1, "vocab_size": 512, "task": "classify"}
# A hundred examples cannot rule out a smaller loss.
QUICK["gate_tolerance"] = 2.5
QUICK["model"] = "t2tflow_bag_of_words"
QUICK["hparams"] = (
    "hidden_size=16,num_filters=0,batch_size=1024,learning_rate_constant=0.05,word_dropout=0.0"
)


def rows(count, start):
    """Return labeled examples whose first word determines the class."""
    return [
        (f"={'xyz'[n % 24 % 3]}{n % 24}k n{n}", LABELS[n % 24]) for n in range(start, start + count)
    ]


TRAINING, EVALUATION = rows(960, 0), rows(96, 960)


def table(file, examples):
    return str(saved(file, as_csv([("text", "label"), *examples])))


def run(home, examples, **more):
    places = {f"{name}_dir": str(home / name) for name in ("data", "output", "serving")}
    return flows.pipeline(train_data=table(home / "train.csv", examples), **QUICK, **places, **more)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    home = tmp_path_factory.mktemp("gate")
    result = run(home, TRAINING, eval_data=table(home / "val.csv", EVALUATION))
    assert (result.promoted, result.gate.score) == (True, 100)
    return home


@pytest.fixture
def home(first, tmp_path):
    shutil.copytree(first / "serving", tmp_path / "serving")
    return tmp_path


def test_a_lost_class_counts_as_errors_and_blocks_promotion_unless_allowed(first, home):
    lacking, val = [row for row in TRAINING if row[1] != "007"], str(first / "val.csv")
    result = run(home, lacking, eval_data=val)
    gate, metrics = result.gate, result.metrics
    assert (result.promoted, gate.lost_classes, gate.examples) == (False, ["007"], 96)
    assert (gate.score, gate.served_score) == pytest.approx((100 * 92 / 96, 100))
    assert metrics["accuracy"] == pytest.approx(92 / 96) and metrics["macro_f1"] < 23 / 24
    assert min(metrics["loss"], -metrics["neg_log_perplexity"]) > 4 / 96 * math.log(1e9)
    warnings = " ".join(result.warnings)
    assert "4 of 96 evaluation examples have a label" in warnings and "will refuse" in warnings
    assert "lacks 1 of the evaluation data's labels" in result.advice[-1]

    with opened(result.report) as page:
        assert "--gate-allow-lost=007" in page.inner_text(".notice.failed")
        assert clipped_tables(page) == []
        for row in page.locator("#confusion tr").all()[1:]:
            assert sum(map(int, row.locator("td[style]").all_inner_texts())) == 4
        assert (
            page.locator("#confusion th[scope=col]").last.get_attribute("title")
            == "other predictions"
        )
        worst = page.locator("#classes tr").nth(1).locator("td").all_inner_texts()
        assert worst == ["007", "4", "", "0.0%", "0.0%", "0"]
        assert page.locator("#pairs td").first.inner_text() == "007"
        file = Path(result.report).parent / page.get_attribute("#answers", "href")
    assert file == home / "output" / "answers.csv"
    predictions = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    assert sorted(row["input"] for row in predictions) == sorted(
        f"'{text}" for text, _ in EVALUATION
    )
    assert [(row["label"], row["right"]) for row in predictions[:4]] == [("'007", "no")] * 4
    assert Counter(row["right"] for row in predictions) == {"yes": 92, "no": 4}

    allowed = run(home, lacking, eval_data=val, gate_allow_lost="007")
    assert (allowed.promoted, stages(allowed)["train"]) == (True, "reused")
    decision = json.loads(max((home / "serving/t2tflow/decisions").iterdir()).read_text())["gate"]
    assert (decision["examples"], decision["left_out"]) == (92, 4)
    assert decision["left_out_because"] == {"class_allowed_to_be_lost": 4}


def test_training_data_cannot_replace_or_shrink_the_gates_test_set(home):
    swap = {"topic a": "topic b", "topic b": "topic a"}
    swapped = [(text, swap.get(label, label)) for text, label in rows(960, 2400)]
    gate = run(home, swapped).gate
    assert gate.score == 100 > gate.served_score and not gate.promoted
    assert (gate.earlier_test.examples, gate.earlier_test.served_score) == (96, 100)
    assert gate.lost_classes == ["topic a", "topic b"] and "--gate-new-test" in gate.reason

    # These are training examples with other case and punctuation, so their scores prove nothing.
    leaked = [(text.upper() + "!", label) for text, label in swapped if label == "topic c"][:10]
    others = [row for row in EVALUATION if row[1] not in swap]
    val = table(home / "val.csv", leaked + others)
    gate = run(home, swapped, eval_data=val, gate_new_test=True).gate
    assert (gate.promoted, gate.score, gate.served_score) == (False, 100, 100)
    assert gate.earlier_test is None and "may hide its mistakes" in gate.reason
    assert gate.examples + gate.left_out_because["new_model_trained_on"] == len(leaked + others)


def test_images_of_an_unknown_class_count_as_errors(tmp_path):
    draw = random.Random(0)
    for part, classes, count in (("train", 2, 20), ("val", 3, 2)):
        for channel, name in enumerate(("red", "green", "blue")[:classes]):
            (folder := tmp_path / part / name).mkdir(parents=True)
            for number in range(count):
                colour = [draw.randrange(60) + 190 * (place == channel) for place in range(3)]
                Image.new("RGB", (8, 8), tuple(colour)).save(folder / f"{number}.png")
    given = {f"{name}_dir": str(tmp_path / name) for name in ("data", "output", "serving")}
    given |= {"train_data": str(tmp_path / "train"), "eval_data": str(tmp_path / "val")}
    result = flows.pipeline(**given, image_size=8, train_steps=30, seed=1)
    assert not result.promoted and "too few to show that it is better" in result.gate.reason
    assert (result.metrics["accuracy"], result.gate.score) == pytest.approx((4 / 6, 400 / 6))
