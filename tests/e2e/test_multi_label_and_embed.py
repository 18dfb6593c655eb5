"""Real runs of `multi-label` and `embed`, through the gate, sweeps, clusters and fine-tuning."""

import csv
import json
import math
import random
import re
from pathlib import Path

import numpy as np
import pytest
from browser import opened
from helpers import as_json, from_serving_text, options, predict_by_command, t2tflow
from made_up_search import TRAINING, UNSEEN
from saving import as_csv, saved
from stand_ins.publisher import TOPICS, published

from benchmarks.http_server import served
from benchmarks.pretrained import encoder_states
from t2tflow.serving import Predictor

pytestmark = pytest.mark.slow


def tickets(path, topics, count):
    """Save texts that have a word of each of their labels, which are none to three."""
    draw = random.Random(0)
    rows = []
    for number in range(count):
        labels = draw.sample(list(topics), draw.randint(0, 3))
        words = [draw.choice(topics[label]) for label in labels]
        rows.append((" ".join([*words, "no", str(number)]), ";".join(labels)))
    return saved(path, as_csv([("text", "labels"), *rows]))


def pairs(path, rows):
    return saved(path, as_csv([("query", "document"), *rows]))


@pytest.fixture
def given(tmp_path, out):
    return {"data_dir": tmp_path / "data", "output_dir": out, "seed": 1}


def test_several_labels_are_learnt_served_and_handed_down(given, tmp_path):
    serving = tmp_path / "serving"
    given |= {"train_data": tickets(tmp_path / "a.csv", TOPICS, 900), "train_steps": 150}
    result = as_json("run", *options(given), "--serving-dir", serving)
    assert result["metrics"]["micro_f1"] > 0.98 and result["promoted"]
    with opened(result["report"]) as page:
        assert {"precision", "recall"} <= set(page.locator("th").all_inner_texts())

    texts, labels = ["owl pear no", "no 5", "saw no"], [["bird", "fruit"], [], ["tool"]]
    model = Predictor(serving)
    assert model.labels(texts) == labels
    lines = list(map(",".join, labels))
    assert predict_by_command(serving, texts) == lines
    assert from_serving_text(result["export_dir"], texts) == [lines]
    printed = t2tflow("predict", serving, "--json", stdin="\n".join(texts)).stdout
    assert [json.loads(line)["labels"] for line in printed.splitlines()] == labels
    table = saved(tmp_path / "new.csv", as_csv([("text",), *zip(texts)]))
    t2tflow("predict", serving, "--input", table, "--output", tmp_path / "o.csv", "--probability")
    cells = [row[-1] for row in csv.reader((tmp_path / "o.csv").read_text().splitlines())][1:]
    assert [sorted(re.findall(r"(\w+) [01]\.\d{4}", cell)) for cell in cells] == labels
    with served(serving) as server, opened(server.url) as page:
        body = server.predict(texts, n_best=3).json()
        assert body["predictions"] == labels
        likely = [
            {c["text"] for c in cs if c["score"] > math.log(0.5)} for cs in body["candidates"]
        ]
        assert likely == list(map(set, labels))
        page.get_by_label("Input").fill(texts[0])
        page.get_by_role("button").click()
        page.wait_for_selector(".chosen")
        assert sorted(page.locator(".chosen td:first-child").all_inner_texts()) == labels[0]

    topics = {"ant": ["worker", "queen"], "fruit": TOPICS["fruit"], "bird": TOPICS["bird"]}
    child = given | {"init_from": serving, "output_dir": tmp_path / "child", "num_workers": 1}
    child["train_data"] = tickets(tmp_path / "b.csv", topics, 600)
    export = as_json("run", *options(child))["export_dir"]
    assert Predictor(export).labels(["queen owl no"]) == [["ant", "bird"]]


def test_many_labels_are_learnt_by_the_sparse_model(given, tmp_path):
    draw = random.Random(1)
    topics = {f"l{n}": ["".join(draw.choices("abcdefghijklmnop", k=7))] for n in range(150)}
    result = as_json(
        "run", *options(given), "--train-data", tickets(tmp_path / "a.csv", topics, 3000)
    )
    assert result["metrics"]["micro_f1"] > 0.95


def test_a_pretrained_encoder_learns_several_labels_in_a_sweep(given, tmp_path):
    given |= {"train_data": tickets(tmp_path / "a.csv", TOPICS, 600), "train_steps": 10}
    given |= {"pretrained": published(tmp_path / "encoder"), "grid": "dropout=0.0,0.1"}
    assert as_json("sweep", *options(given))["best"]["metrics"]["micro_f1"] > 0.9
    assert Predictor(given["output_dir"]).labels(["owl pear no 12"]) == [["bird", "fruit"]]


def test_an_embedder_is_swept_gated_scored_and_fine_tuned_in_a_cluster(given, tmp_path):
    serving = tmp_path / "serving"
    given |= {"task": "embed", "train_data": pairs(tmp_path / "a.csv", TRAINING)}
    given |= {"train_steps": 60, "hparams": "hidden_size=64,num_buckets=4096"}
    grid = "--grid=learning_rate_constant=0.0001,3.0"
    as_json("sweep", *options(given), grid, "--serving-dir", serving)

    test = pairs(tmp_path / "test.csv", UNSEEN)
    poor = given | {"output_dir": tmp_path / "poor", "train_steps": 1, "serving_dir": serving}
    poor["hparams"] += ",learning_rate_constant=0.0001"
    result = as_json("run", *options(poor))
    assert result["promoted"] is False and "Its MRR" in result["gate"]["reason"]

    child = given | {"init_from": serving, "output_dir": tmp_path / "child", "train_steps": 6}
    result = as_json("run", *options(child), "--num-workers=1", "--sync", "--eval-data", test)
    assert result["metrics"]["mrr"] > 0.9
    scored = t2tflow("score", result["export_dir"], "--eval-data", test).stdout
    assert "mrr" in scored.lower() and "BM25" in scored


def test_an_embedder_starts_with_its_publishers_pooling_and_prompts(given, tmp_path):
    folder = published(tmp_path / "encoder")
    (folder / "1_Pooling").mkdir()
    for name, content in {
        "modules.json": [{"type": "Transformer"}, {"type": "Pooling"}],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "config_sentence_transformers.json": {"prompts": {"query": "owl ", "document": "saw "}},
    }.items():
        (folder / name).write_text(json.dumps(content))
    given |= {"task": "embed", "train_data": pairs(tmp_path / "a.csv", TRAINING[:200])}
    given |= {"pretrained": folder, "train_steps": 1, "hparams": "learning_rate_constant=1e-12"}
    result = as_json("run", *options(given))
    assert "before training" in Path(result["report"]).read_text()

    model = Predictor(result["export_dir"])
    found = [model.embed(["pear"], side=side)[0] for side in ("query", "document")]
    expected = [states[0] for states in encoder_states(folder, ["owl pear", "saw pear"], 20)]
    assert np.allclose(found, expected, atol=1e-5)
