"""Tests for `Predictor` and `t2tflow predict` on both inference engines."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import from_serving_text, t2tflow

from t2tflow import flows
from t2tflow._storage.files import copy_tree
from t2tflow.errors import InputError
from t2tflow.serving import CutAnswerWarning, Predictor

UNUSUAL_TEXTS = [
    "a_b \\u \\95; __",
    "1 Mai 🙂 1999",
    "東京 ٣ مارس",
    " \t",
    "x\ny\x00",
    "3 May 2001 " * 9,
]


@pytest.fixture(scope="module")
def fast(exported):
    return Predictor(exported.run)


@pytest.fixture(scope="module")
def slow(exported):
    return Predictor(exported.export, engine="tensorflow")


def test_both_engines_match_the_tensorflow_1_predictions(exported, fast, slow):
    assert (fast.engine, fast.export_dir) == ("ctranslate2", str(exported.export))
    assert fast.predict(exported.questions) == exported.answers == slow.predict(exported.questions)
    assert fast.predict(iter(["", exported.questions[0], " "])) == ["", exported.answers[0], ""]
    assert fast.predict([]) == []


def test_candidates_are_ranked_and_scored_alike_by_both_engines(exported, fast, slow):
    inputs, predictions = exported.questions[:3], exported.answers[:3]
    ours, theirs = (model.candidates(inputs, n_best=3) for model in (fast, slow))
    by_t2t = slow.candidates(inputs, n_best=1)
    for found, other, (best,), prediction in zip(ours, theirs, by_t2t, predictions, strict=True):
        assert [each.text for each in found] == [each.text for each in other]
        scores = [each.score for each in found]
        assert scores == sorted(scores, reverse=True) and len(scores) == 3
        assert scores == pytest.approx([each.score for each in other], abs=1e-3)
        assert found[0] == (prediction, pytest.approx(best.score, abs=1e-3))
    assert [len(fast.candidates(inputs, n)[0]) for n in (None, 6)] == [4, 6]


def test_pair_score_matches_the_greedy_decoding_log_probability(exported, fast, slow):
    inputs = exported.questions[:5]
    found = [best for (best,) in Predictor(exported.run, beam_size=1).candidates(inputs)]
    for model in (fast, slow):
        scores = model.score(inputs, [best.text for best in found])
        assert scores == pytest.approx([best.score for best in found], abs=1e-3)
        assert model.score(inputs[:1], ["1234-56-78"])[0] < scores[0] - 5


def test_prediction_truncated_by_the_length_limit_is_reported(exported, fast, slow, tmp_path):
    inputs = exported.questions[:7]
    assert not any(c.cut for model in (fast, slow) for (c,) in model.candidates(inputs, 1))
    short = exported.copy(tmp_path / "short", extra_length=-3)
    # TensorFlow's own graph keeps the limit that it was exported with.
    for engine, beam in (("ctranslate2", 4), ("ctranslate2", 1), ("tensorflow", 2)):
        model = Predictor(short, engine, beam_size=beam)
        found = [best for (best,) in model.candidates(inputs, 1)]
        assert all(c.cut or c.text == a for c, a in zip(found, exported.answers, strict=False))
        with pytest.warns(CutAnswerWarning, match="Prediction 2 reached the output length limit"):
            model.predict(["", next(q for q, c in zip(inputs, found, strict=True) if c.cut)])
    shortest = exported.copy(tmp_path / "shortest", extra_length=-99)
    done = t2tflow("predict", shortest, "--json", stdin="\n".join(["", *inputs]))
    assert [json.loads(line).get("cut") for line in done.stdout.splitlines()] == [None, *[True] * 7]
    assert "The prediction for line 2 reached" in done.stderr and "In all, 7 of 8" in done.stderr


def test_predictor_is_thread_safe(exported, fast, slow):
    def predict_slice(number):
        return (fast, slow)[number % 2].predict(exported.questions[number % 20 :][:3])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predict_slice, range(40))) == [
            exported.answers[n % 20 :][:3] for n in range(40)
        ]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda model: model.predict("a text"), "Put it in a list"),
        (lambda model: model.predict(["a", 5]), "Number 2 of the inputs"),
        (lambda model: model.predict(["a", b"b"]), "Input 2 is bytes"),
        (lambda model: model.predict(["a", "", "1 " * 5000]), "Input 3 has more tokens"),
        (lambda model: model.candidates(["a"], 0), "1 or more"),
        (lambda model: model.candidates(["a"], 65), "at most 64"),
        (lambda model: model.score(["a"], []), "one answer for each"),
        (lambda model: Predictor(model.export_dir, "tensorflo"), "Did you mean tensorflow"),
        (lambda model: Predictor(model.export_dir, beam_size=0), "beam size is 0"),
        (lambda model: Predictor(Path(model.export_dir, "variables")), "no export in"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(fast, ask, message):
    with pytest.raises(InputError, match=message):
        ask(fast)


@pytest.mark.parametrize("name", ["ctranslate2/model.bin", "vocab.inputs", "checksums.json"])
def test_a_damaged_export_is_refused(exported, tmp_path, name):
    file = exported.copy(tmp_path / "export") / "assets.extra" / name
    if name == "checksums.json":
        file.unlink()
    else:
        file.write_bytes(file.read_bytes()[:-9] + b"'flipped\n")
    with pytest.raises(InputError, match=f"does not load.*{name}"):
        Predictor(tmp_path / "export")


def test_an_altered_manifest_is_refused(exported, tmp_path):
    file = exported.copy(tmp_path / "export") / "assets.extra" / "t2tflow.json"
    file.write_text(file.read_text().replace('"stops_at_eos": true', '"stops_at_eos": false'))
    with pytest.raises(InputError, match=r"is damaged.*t2tflow\.json is truncated or altered"):
        Predictor(tmp_path / "export")


def test_write_beam_scores_prints_a_score_after_each_prediction(exported, fast, tmp_path):
    export = exported.copy(tmp_path / "export", return_beams=True, write_beam_scores=True)
    (found,) = fast.candidates(exported.questions[:1], 2)
    done = t2tflow("predict", export, "--n-best=2", stdin=f"{exported.questions[0]}\n\n")
    assert done.stdout == "\t".join(f"{text}\t{score:.2f}" for text, score in found) + "\n\n"


def test_predictor_loads_a_model_from_a_bucket(exported, any_bucket):
    copy_tree(exported.export, any_bucket / "serving" / "3")
    model = Predictor(str(any_bucket / "serving"))
    assert model.predict(exported.questions) == exported.answers
    assert model.export_dir == str(any_bucket / "serving" / "3")


def test_predictor_does_not_change_global_process_state(exported):
    script = """
import logging, os, signal, sys, warnings
def state():
    root = logging.getLogger()
    return dict(os.environ), root.level, root.handlers[:], signal.getsignal(signal.SIGINT)
before = state()
from t2tflow.serving import Predictor
Predictor(sys.argv[1]).predict(["1 May 1999"])
assert not {"tensorflow", "tensor2tensor", "prefect", "fastapi"} & sys.modules.keys()
Predictor(sys.argv[1], "tensorflow").score(["1 May 1999"], ["1999-05-01"])
assert state() == before, [(a, b) for a, b in zip(state(), before) if a != b]
assert not {"tensor2tensor", "prefect"} & sys.modules.keys()
import tensorflow as tf
print(tf.executing_eagerly(), tf.compat.v1.resource_variables_enabled(), int(tf.add(1, 2)))
"""
    command = [sys.executable, "-c", script, exported.run]
    bare = {"PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        command, env=bare, capture_output=True, text=True, timeout=200, check=False
    )
    assert done.stdout == "True True 3\n", done.stderr


def test_serving_text_signature_matches_the_predictor(exported, slow):
    texts = [*exported.questions, *UNUSUAL_TEXTS]
    assert from_serving_text(exported.export, texts, []) == [slow.predict(texts), []]


def test_predict_reads_and_writes_files_and_gives_candidates(exported, fast, tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    source.write_text(f"{exported.questions[0]}\n\n")
    (found,) = fast.candidates(exported.questions[:1], 2)

    def predict(*options, status=0):
        return t2tflow("predict", exported.run, f"--input={source}", *options, status=status)

    assert predict("--n-best=2").stdout == f"{found[0].text}\t{found[1].text}\n\n"
    assert predict("--json", "--n_best=2", f"--output={target}").stdout == ""
    first, empty = map(json.loads, target.read_text().splitlines())
    assert (first["answer"], empty["answer"]) == (exported.answers[0], "")
    assert first["candidates"][1] == {"text": found[1].text, "score": pytest.approx(found[1].score)}
    assert "would be lost" in predict(f"--output={source}", status=2).stderr
    assert "gives labels" in predict("--probability", f"--output={target}", status=2).stderr
    predictions = target.read_text()
    source.write_bytes(b"1 May\ncaf\xe9\n")
    assert "Line 2" in predict(f"--output={target}", status=2).stderr
    assert predictions == target.read_text() != "" and len(list(tmp_path.iterdir())) == 2
    assert "Did you mean --beam-size" in predict("--beam=2", status=2).stderr


def test_int8_is_smaller_and_the_run_reports_its_cost(exported, tmp_path):
    run = shutil.copytree(exported.run, tmp_path / "run")
    result = flows.export(output_dir=str(run), quantize="int8", eval_steps=2)
    record = json.loads(Path(result.export_dir, "assets.extra/ctranslate2.json").read_text())
    cost = record["cost"]
    assert (record["quantization"], cost["examples"]) == ("int8", 64) and cost["before"] > 30
    assert result.metrics["int8_bleu_change"] == cost["after"] - cost["before"] > -10
    exact, small = (f.stat().st_size for f in sorted(run.glob("export/*/*/ctranslate2/model.bin")))
    assert small < exact
    predictions = Predictor(run).predict(exported.questions)
    assert sum(map(str.__eq__, predictions, exported.answers)) >= 15


@pytest.mark.parametrize("inputs", [{"text": "1 May"}, {"1 May"}, [Path("one.txt")]])
def test_dicts_sets_paths_and_a_string_n_best_are_rejected(fast, inputs):
    with pytest.raises(InputError, match="inputs"):
        fast.predict(inputs)
    with pytest.raises(InputError, match="n_best is '3'"):
        fast.candidates(["1 May"], "3")
