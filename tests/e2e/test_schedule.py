"""Tests of retraining with `t2tflow schedule` and the promotion gate."""

import json
import random
import shutil
import signal
from pathlib import Path

import pytest
from browser import chart_titles, opened
from helpers import COPIER, as_json, contents, options, predict, t2tflow

from benchmarks.harness import Background
from t2tflow import flows
from t2tflow.errors import InputError

pytestmark = pytest.mark.slow

WORDS = {
    "one": "eins",
    "two": "zwei",
    "three": "drei",
    "four": "vier",
    "five": "fünf",
    "six": "sechs",
}
HALF_WRONG = WORDS | {"one": "zwei", "three": "vier", "five": "sechs"}
MARKUP = "<img src=x onerror=alert(1)> <b>&amp;</b>"
_draw = random.Random(0)
SENTENCES = list(dict.fromkeys(" ".join(_draw.choices(list(WORDS), k=5)) for _ in range(500)))
TRAINING = SENTENCES[40:]
EVALUATION = [*(f"{sentence} {MARKUP}" for sentence in SENTENCES[:40]), *TRAINING[:3]]


def translated(sentences, words):
    return [" ".join(words.get(word, word) for word in line.split()) for line in sentences]


def save(path, lines):
    path.with_suffix(".new").write_text("".join(f"{line}\n" for line in lines))
    return str(path.with_suffix(".new").replace(path))


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    home = tmp_path_factory.mktemp("schedule")
    return {name: value for name, value in COPIER.items() if name != "problem"} | {
        "train_data": save(home / "train.en", TRAINING),
        "train_targets": save(home / "train.de", translated(TRAINING, HALF_WRONG)),
        "eval_data": save(home / "eval.en", EVALUATION),
        "eval_targets": save(home / "eval.de", translated(EVALUATION, WORDS)),
        # The model needs a token for each word, beside those of the markers.
        "vocab_size": 128,
        "train_steps": 150,
        # The markup in the evaluation data makes a copy of the input hard to beat.
        "gate_floor": 0,
        **{f"{name}_dir": str(home / name) for name in ("data", "output", "serving")},
    }


@pytest.fixture(scope="module")
def turns(given):
    """Return the results of scheduled runs on initial, unchanged, better and shuffled data."""
    targets, right, found = Path(given["train_targets"]), translated(TRAINING, WORDS), {}
    with Background("schedule", "--interval=1", "--json", *options(given)) as schedule:

        def results():
            lines = map(json.loads, schedule.stdout.split("\n")[:-1])
            return [result for result in lines if result["status"] == "succeeded"]

        def new_run():
            known = {result["output_dir"] for result in found.values()}
            return next((r for r in results() if r["output_dir"] not in known), None)

        found["first"], found["unchanged"] = schedule.until(lambda: results()[1:] and results()[:2])
        first_export = contents(Path(found["first"]["export_dir"]))
        save(targets, right)
        found["better"] = schedule.until(new_run)
        save(targets, random.Random(1).sample(right, len(right)))
        found["shuffled"] = schedule.until(new_run)
        schedule.process.send_signal(signal.SIGINT)
        assert schedule.wait() == 130 and schedule.leaves_nothing()
        assert all(json.loads(line)["status"] for line in schedule.stdout.splitlines())
        assert "Nothing was trained." in schedule.stderr and "Traceback" not in schedule.stderr
    assert contents(Path(found["first"]["export_dir"])) == first_export
    return found


def test_the_first_run_is_promoted_and_an_unchanged_one_trains_nothing(turns):
    first, again = turns["first"], turns["unchanged"]
    assert (first["promoted"], first["gate"]["version"]) == (True, 1)
    assert (first["gate"]["examples"], first["gate"]["left_out"]) == (40, 3)
    assert {stage["status"] for stage in again["stages"].values()} == {"reused"}
    assert (again["output_dir"], again["gate"]["version"]) == (first["output_dir"], 1)


def test_better_data_is_promoted_and_shuffled_data_is_refused(turns, given):
    better, shuffled = turns["better"], turns["shuffled"]
    assert (better["promoted"], better["gate"]["version"]) == (True, 2)
    assert (
        better["gate"]["score"] > better["gate"]["served_score"] == turns["first"]["gate"]["score"]
    )
    assert (shuffled["promoted"], shuffled["gate"]["served_score"]) == (
        False,
        better["gate"]["score"],
    )
    assert contents(Path(given["serving_dir"], "2")) == contents(Path(better["export_dir"]))
    assert sorted(path.name for path in Path(given["serving_dir"]).iterdir()) == [
        "1",
        "2",
        "t2tflow",
    ]


def test_the_report_shows_the_refusal_and_escapes_markup(turns):
    with opened(turns["shuffled"]["report"]) as page:
        assert "not promoted" in page.inner_text("h1")
        assert {"Training loss", "Seconds in each stage"} <= set(chart_titles(page))
        assert page.locator("img, b, script").count() == 0
        shown = page.locator("table.text td").all_inner_texts()
        assert any(cell.endswith(MARKUP) for cell in shown)
        assert shown[::3] == [sample["inputs"] for sample in turns["shuffled"]["samples"]]
        assert "--train-targets=" in page.inner_text("pre")


def test_rollback_restores_the_earlier_predictions(turns, given, tmp_path):
    serving, inputs = shutil.copytree(given["serving_dir"], tmp_path / "serving"), SENTENCES[:5]
    assert predict(serving, inputs) == translated(inputs, WORDS)
    assert as_json("rollback", serving)["gate"]["version"] == 3
    assert predict(serving, inputs) == translated(inputs, HALF_WRONG)


def test_a_gate_without_unseen_examples_fails_before_training(given, out):
    same = {"eval_data": given["train_data"], "eval_targets": given["train_targets"]}
    places = {
        "output_dir": str(out),
        **{f"{n}_dir": str(out.with_name(n)) for n in ("data", "serving")},
    }
    with pytest.raises(InputError, match="evaluation examples are in the training data"):
        flows.pipeline(**given | same | places)
    assert not list(out.glob("model.ckpt*"))


def test_runs_never_overlap_and_a_cancelled_one_is_resumed(copier, out, no_server):
    given = options(copier | {"hparams": "nap=0.05", "train_steps": 10**6})
    with Background("schedule", "--interval=1", *given) as schedule:
        schedule.until(lambda: "train: step" in schedule.stderr)
        assert "Another run" in t2tflow("retrain", *given, status=2).stderr
        t2tflow("cancel", out)
        schedule.until(lambda: "resuming from the checkpoint" in schedule.stderr)
    assert len(list(out.glob("2*"))) == 1
