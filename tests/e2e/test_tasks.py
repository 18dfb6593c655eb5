"""Tests of the four no-code tasks, from user data to the export's predictions."""

import base64
import datetime
import json
import math
import random
from pathlib import Path

import dates
import numpy as np
import pytest
from browser import opened
from helpers import as_json, from_serving_text, predict, predict_by_command, stages, t2tflow
from PIL import Image
from saving import as_csv, as_xlsx, saved
from sklearn.datasets import load_digits

from benchmarks.http_server import served
from t2tflow import flows
from t2tflow._records.exports import find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor

pytestmark = pytest.mark.slow

MARKUP = "<b>Süd</b>"
SEASONS = {"007": (1, 2, 3, 4), "None": (5, 6, 7, 8), MARKUP: (9, 10, 11, 12)}
# This input is far too long for attention to fit in memory, and ends in one enormous word.
ENDLESS = "May " * 100_000 + "x" * 200_000


@pytest.fixture
def places(tmp_path, out):
    return {"data_dir": str(tmp_path / "data"), "output_dir": str(out)}


def seasons(count):
    months = (
        (text, datetime.date.fromisoformat(iso).month) for text, iso in dates.make_pairs(count)
    )
    rows = [(text, next(k for k, v in SEASONS.items() if month in v)) for text, month in months]
    return [row for row in rows if any(map(str.isalpha, row[0]))]


def test_an_excel_file_yields_a_classifier_a_report_and_a_gate_decision(tmp_path, places, out):
    *rows, unseen = seasons(1200)
    # Some labels are wrong, so that there are mistakes to show.
    rows[::15] = [(text, "007") for text, _ in rows[::15]]
    book = as_xlsx(data=[["Seasons"], [], ("Text", "Label"), *rows, rows[1], ("no label", "")])
    given = places | {"train_data": saved(tmp_path / "a.xlsx", book), "serving_dir": tmp_path / "s"}
    done = t2tflow("run", *(f"--{name}={value}" for name, value in given.items()))
    assert "The task is classify, from the column 'Text' to 'Label'" in done.stderr
    result = as_json("status", out)
    assert result["metrics"]["accuracy"] > 0.85 and result["gate"]["score"] > 85
    assert (result["data"]["skipped"], result["data"]["overlap"]) == (1, 0)
    assert result["data"]["classes"].keys() == SEASONS.keys()

    # One label in 22 is wrong, so a calibrated model is never certain.
    assert result["metrics"]["calibration_error"] < 0.1

    lines = f"{unseen[0].upper()}\n\n{ENDLESS}\n"
    sure, empty, long = t2tflow("predict", out, "--probability", stdin=lines).stdout.splitlines()
    assert sure.split("\t")[0] == unseen[1] and 0.5 < float(sure.split("\t")[1]) < 0.999
    assert (empty, long.split("\t")[0]) == ("", "None")
    model = Predictor(out)
    (labels,) = model.candidates([unseen[0]])
    assert {label.text for label in labels} == SEASONS.keys() and labels[0].text == unseen[1]
    assert sum(math.exp(label.score) for label in labels) == pytest.approx(1)
    assert model.score([unseen[0]], [labels[1].text]) == [labels[1].score]
    with pytest.raises(InputError, match="Pair 1 has the label 'x'"):
        model.score([unseen[0]], ["x"])
    texts = [unseen[0].upper(), "", ENDLESS, *(text for text, _ in rows[:9])]
    assert from_serving_text(result["export_dir"], texts) == [model.predict(texts)]
    assert "it runs on TensorFlow, since its model is t2tflow_linear" in done.stderr
    broken = t2tflow("predict", out, stdin=f"{unseen[0]}\ncaf\udce9\n", status=2)
    assert broken.stdout == f"{unseen[1]}\n" and "Line 2 is not UTF-8" in broken.stderr

    with opened(result["report"]) as page:
        assert page.locator("#calibration tr").count() > 1
        assert page.locator("#confusion th[scope=row]").all_inner_texts() == sorted(SEASONS)
        cells = [int(n) for n in page.locator("#confusion td[style]").all_inner_texts()]
        assert sum(cells) == result["data"]["examples"]["eval"]
        assert page.locator("#classes tr").count() == 4
        worst = page.locator("#mistakes tr").nth(1).locator("td").all_inner_texts()
        assert tuple(worst[:2]) in rows and worst[1] != worst[2]
        assert page.locator("b").count() == 0
    assert set(stages(flows.pipeline(output_dir=str(out))).values()) == {"reused"}

    trained_with = json.loads((out / "hparams.json").read_text())
    recorded = json.loads(max((out / "t2tflow" / "history").iterdir()).read_text())["hparams"]
    for name in ("batch_shuffle_size", "learning_rate_decay_steps"):
        assert recorded[name] == trained_with[name]
    assert trained_with["learning_rate_decay_steps"] == trained_with["train_steps"] // 2

    test_file = saved(tmp_path / "test.csv", as_csv([("Text", "Label"), unseen]))
    tested = flows.pipeline(output_dir=str(out), eval_data=str(test_file), train_steps=9, cpu=1)
    assert (stages(tested)["train"], tested.data.examples["eval"]) == ("reused", 1)
    assert all(any(text in w for w in tested.warnings) for text in ("ignores --cpu", "already at"))
    _, training, testing = Path(tested.report).read_text().split("t2tflow run \\")
    assert f"--train-steps={tested.global_step} " in training
    assert ("--eval-data" in training, "--eval-data" in testing) == (False, True)

    renamed = [("Text", "Label"), *((text, f"not {label}") for text, label in rows)]
    other = {"train_data": saved(tmp_path / "b.csv", as_csv(renamed)), "output_dir": tmp_path / "b"}
    with pytest.raises(InputError, match="this data has none of them"):
        flows.pipeline(**given | other)
    assert "holds a run's exports" in t2tflow("rollback", out / "export", status=2).stderr

    test_file.unlink()
    (tmp_path / "data").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="stored as --eval-data, is gone"):
        flows.pipeline(output_dir=str(out))
    assert not (tmp_path / "data").exists()


def test_a_sweep_on_an_image_folder_yields_a_working_classifier(tmp_path, places):
    digits, draw = load_digits(n_class=3), random.Random(0)
    files = []
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        folder = tmp_path / ("unseen" if number < 20 else "digits") / ("zero", "one", "two")[digit]
        folder.mkdir(parents=True, exist_ok=True)
        files.append(folder / f"{number}.{draw.choice(['png', 'jpg', 'bmp'])}")
        image = Image.fromarray(np.uint8(pixels * 255 / 16))
        image.resize([draw.randint(16, 60) for _ in range(2)]).save(files[-1])
    result = flows.sweep(
        **places,
        train_data=str(tmp_path / "digits"),
        image_size=12,
        grid=["learning_rate_constant=0,0.005"],
        rank_by="macro_f1",
        train_steps=200,
    )
    assert result.best.hparams == "learning_rate_constant=0.005" and result.best.score > 0.9
    predictions = predict_by_command(result.best.export_dir, files[:20])
    assert sum(a == file.parent.name for a, file in zip(predictions, files, strict=False)) >= 19
    tests = ("--eval-data", tmp_path / "unseen", tmp_path / "digits")
    unseen, seen = as_json("score", places["output_dir"], *tests)["scores"]
    assert (unseen["examples"], unseen["trained_on"]) == (20, 0)
    assert unseen["metrics"]["accuracy"] >= 0.95
    assert seen["left_out"] == seen["trained_on"] == result.best.data.examples["train"]
    images = [{"b64": base64.b64encode(file.read_bytes()).decode()} for file in files[:3]]
    with served(places["output_dir"]) as server:
        assert server.predict(images).json() == {"predictions": predictions[:3]}
        for bad, cause in ((str(files[0]), "is text"), ({"b64": "AAAA"}, "is not an image")):
            assert f"instances[0] {cause}" in server.predict([bad]).json()["error"]
        with opened(server.url) as page:
            page.get_by_label("Image").set_input_files(files[0])
            page.get_by_role("button", name="Classify").click()
            assert page.locator("td").first.inner_text() == predictions[0]
            percents = [float(text[:-1]) for text in page.locator("td + td").all_inner_texts()]
            assert sum(percents) == pytest.approx(100, 0.01)
    with opened(result.trials[1].report) as page:
        assert page.locator("#mistakes img").first.evaluate("img => img.naturalWidth") == 64
    assert 'id="confusion"' in Path(result.report).read_text()


def test_a_language_model_gives_the_same_output_batched_and_unbatched(tmp_path, places):
    letters = "abcdefghijkl"
    lines = [f"{n} {' '.join(letters[n % 6 :])}" for n in range(600)]
    file = saved(tmp_path / "a.txt", "\n".join([*lines, "z " * 600]))
    small = {"hparams": dates.MODEL_OPTIONS[1].partition("=")[2], "vocab_size": 64, "seed": 1}
    result = flows.pipeline(**places, **small, train_data=str(file), train_steps=200)
    assert result.data.most_tokens == {"targets": 256} and result.samples
    assert find_export(Path(result.export_dir))[1].decode_hparams["beam_size"] == 1
    prompts = ["7 b c", "12 a b c d e f g", "9 d e", "3 d e f g h i j"]
    together = predict(result.export_dir, prompts)
    assert together == [" ".join(letters[letters.index(p[-1]) + 1 :]) for p in prompts]
    fast, slow = (Predictor(result.export_dir, engine) for engine in ("auto", "tensorflow"))
    assert fast.engine == "ctranslate2" and slow.predict(prompts) == together
    assert together == [fast.predict([prompt])[0] for prompt in prompts]
    assert from_serving_text(result.export_dir, prompts, prompts[:1]) == [together, together[:1]]
    assert fast.score(prompts, together) == pytest.approx(slow.score(prompts, together), abs=1e-3)
    tests = [saved(tmp_path / f"{n}.txt", f"607 {' '.join(letters[1:][::n])}\n") for n in (1, -1)]
    right, wrong = as_json("score", result.export_dir, "--eval-data", *tests)["scores"]
    assert right["metrics"]["bits_per_character"] < 0.5 < wrong["metrics"]["bits_per_character"]
    beams = [model.candidates(prompts, 2) for model in (fast, slow)]
    for ours, theirs in zip(*beams, strict=True):
        assert ours[0] == (theirs[0].text, pytest.approx(theirs[0].score, abs=1e-3))


def test_one_very_long_pair_is_reported_and_fails_no_stage(tmp_path, places):
    rows = [("source", "target"), *dates.make_pairs(50)]
    rows.insert(25, (ENDLESS, ENDLESS))
    file = str(saved(tmp_path / "a.csv", as_csv(rows)))
    tiny = {"hparams": "hidden_size=8,filter_size=8,num_hidden_layers=1,batch_shuffle_size=2"}
    quick = tiny | {"decode_hparams": "beam_size=1,extra_length=2", "train_steps": 2}
    rows[25] = (f"other {ENDLESS}", ENDLESS)
    test = str(saved(tmp_path / "test.csv", as_csv(rows)))
    with pytest.raises(InputError, match="All 51 evaluation examples are in the training data"):
        flows.pipeline(**places, **quick, train_data=file, eval_data=file)
    assert not list(Path(places["output_dir"]).glob("model.ckpt*"))

    result = flows.pipeline(**places, **quick, train_data=file, eval_data=test)
    assert (result.data.cut, result.data.overlap, result.left_out) == (1, 50, 50)
    assert result.export_dir and [sample.inputs[:5] for sample in result.samples] == ["other"]
    assert result.baselines["bleu"].description == "copying the input"
    assert not [name for name in result.metrics if "approx" in name or "rouge" in name]
