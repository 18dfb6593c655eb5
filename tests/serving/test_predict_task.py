"""Tests of the `predict` task, with a real model and real workers."""

import gzip
import itertools
import shutil
from pathlib import Path

import pytest
from saving import as_csv, saved

from t2tflow._records.run_dir import RunDir
from t2tflow._run import predicting
from t2tflow._runtime.predicting import Predicted
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params
from t2tflow.tasks import open_run, predict


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(predicting, "INPUTS_PER_CHUNK", 7)


@pytest.fixture
def call(exported, tmp_path):
    """Return a function that predicts in a run of its own, and returns the result and the stage."""

    def call(inputs, name="out", time_budget=None, **options):
        params = Params(output_dir=tmp_path / name, time_budget=time_budget)
        with open_run(params, stages=["predict"]) as run:
            predictions = predict(run, exported.run, inputs, **options)
        return predictions, run.result

    return call


def lines(path):
    return Path(path).read_text().split("\n")[:-1]


def write_lines(path, texts):
    return saved(path, "".join(f"{text}\n" for text in texts))


def test_any_number_of_workers_writes_the_same_file_in_order(exported, call, tmp_path):
    file = write_lines(tmp_path / "dates", [*exported.questions[:3], "", *exported.questions[3:]])
    alone, _ = call(file)
    together, result = call(file, "other", workers=3)

    assert lines(alone.path) == [*exported.answers[:3], "", *exported.answers[3:]]
    assert lines(alone.inputs_path) == lines(file) and alone.count == 21
    assert Path(together.path).read_bytes() == Path(alone.path).read_bytes()
    assert len(list((tmp_path / "other" / "logs").glob("predict-*"))) == 3
    assert (result.status, result.warnings) == ("succeeded", [])
    assert not any((RunDir(tmp_path / "other").records / "predicting").iterdir())


def test_the_same_texts_are_reused_in_any_format_until_the_file_is_changed(
    exported, call, tmp_path
):
    plain = write_lines(tmp_path / "dates.txt", exported.questions)
    first, result = call(plain)
    assert result.stages["predict"].status == "ran"

    # Most of these lines have a comma, which does not make their file a table.
    (tmp_path / "dates.en.gz").write_bytes(gzip.compress(plain.read_bytes()))
    rows = [("id", "date"), *((str(n), text) for n, text in enumerate(exported.questions))]
    table = saved(tmp_path / "dates.csv", as_csv(rows))
    for inputs, options in (([tmp_path / "*.gz"], {}), (table, {"input_column": "date"})):
        again, result = call(inputs, **options)
        assert (again, result.stages["predict"].status) == (first, "reused")

    Path(first.path).write_text("edited\n")
    assert lines(call(plain)[0].path) == exported.answers


def test_a_job_that_has_failed_keeps_its_finished_chunks(exported, call, tmp_path, monkeypatch):
    file = write_lines(tmp_path / "dates", exported.questions)
    upload = predicting._upload_chunks

    def upload_without_the_last(source, target):
        upload(source, target)
        (target / "inputs" / "2.json").unlink()

    with monkeypatch.context() as patch, pytest.raises((RunFailedError, InputError)):
        patch.setattr(predicting, "_upload_chunks", upload_without_the_last)
        call(file)
    (work,) = (RunDir(tmp_path / "out").records / "predicting").iterdir()
    assert sorted(chunk.name for chunk in (work / "predictions").iterdir()) == ["0", "1"]

    # If the first chunk were predicted again, its predictions would now be those of the second.
    shutil.copy(work / "inputs" / "1.json", work / "inputs" / "0.json")
    assert lines(call(file)[0].path) == exported.answers


def test_a_share_of_the_budget_ends_the_predicting_and_more_time_continues_it(
    exported, call, tmp_path
):
    file = write_lines(tmp_path / "dates", exported.questions)
    first, result = call(file, time_budget="10m", budget_share=1e-12)
    assert (lines(first.inputs_path), lines(first.path)) == (
        exported.questions[:7],
        exported.answers[:7],
    )
    assert first.skipped == 13 and "room for 7 of 20 inputs" in result.warnings[0]
    assert call(file, time_budget="10m", budget_share=1e-12)[0] == first
    assert call(file, time_budget="20m", budget_share=1e-12)[0].count == 14
    assert lines(call(file, budget_share=1e-12)[0].path) == exported.answers


def test_degenerate_rows_leave_both_files_and_refused_inputs_are_reported(exported, call, tmp_path):
    too_long = " ".join(itertools.repeat("May 1", 3000))
    file = write_lines(tmp_path / "dates", ["", too_long, *exported.questions])
    kept, result = call(file, drop_degenerate=True)

    assert (lines(kept.inputs_path), lines(kept.path)) == (exported.questions, exported.answers)
    assert (kept.count, kept.dropped) == (20, 2)
    assert result.warnings[0].startswith("The model refused 1 inputs. Input 2 ")
    mostly_blank = write_lines(tmp_path / "spaced", [""] * 20 + exported.questions[:2])
    assert not call(mostly_blank, drop_degenerate=True)[1].warnings
    with pytest.raises(InputError, match="refused 1 inputs"):
        call(write_lines(tmp_path / "long", [too_long, "1 May 2000"]))


def test_a_copy_of_the_input_is_degenerate_only_as_a_translation():
    restored = Predicted("a dog runs", "A dog runs.", [])
    assert restored.is_degenerate(is_translation=True)
    assert not restored.is_degenerate(is_translation=False)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, {}, "does not exist"),
        ("\n\n", {}, "dates"),
        ("1 May 2000\n", {"workers": 0}, "0 workers"),
        ("1 May 2000\n", {"budget_share": 0}, "budget_share is 0"),
        ("1 May 2000\n", {"beam_size": 0}, "beam size is 0"),
        ("1 May 2000\n", {"beam_size": "2"}, "given a str as its beam_size"),
    ],
)
def test_bad_arguments_are_refused_before_a_job_starts(call, tmp_path, content, options, message):
    file = tmp_path / "dates"
    if content is not None:
        file.write_text(content)
    with pytest.raises(InputError, match=message):
        call(file, **options)
    assert not list(tmp_path.glob("out/logs/predict-*"))
