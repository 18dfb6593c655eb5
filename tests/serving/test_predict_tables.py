"""Tests for `predict` on tables with a real model. See `tests/unit/test_writers.py` for formats."""

import csv
import gzip
import io
import json
import os
import pty
import subprocess

import openpyxl
import pyarrow.parquet
import pytest
from helpers import in_this_process

from benchmarks.harness import T2TFLOW
from t2tflow.serving import Predictor


@pytest.fixture
def predict(exported, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command sets this variable in its process, so have pytest restore it.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(*words, status=0):
        done = in_this_process(["predict", str(exported.run), *map(str, words)])
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def table(exported, tmp_path):
    with (tmp_path / "in.csv").open("w", newline="") as file:
        rows = ([f"00{n}", text] for n, text in enumerate(exported.questions))
        csv.writer(file, delimiter=";").writerows([["id", "text"], *rows])
    return tmp_path / "in.csv"


def rows_of(file, **dialect):
    return list(csv.reader(io.StringIO(file.read_bytes().decode("utf-8-sig")), **dialect))


def test_table_is_written_with_predictions_in_each_format(exported, predict, table, tmp_path):
    for name in ("out.csv", "out.xlsx", "out.parquet", "out.jsonl.gz", "out.txt"):
        predict("--input", table, "--output", name)
    pairs = enumerate(zip(exported.questions, exported.answers, strict=True))
    wanted = [
        {"id": f"00{n}", "text": text, "answer": prediction} for n, (text, prediction) in pairs
    ]
    header, *rows = rows_of(tmp_path / "out.csv", delimiter=";")
    # These predictions are dates, which are escaped so that a spreadsheet does not reformat them.
    assert rows == [[row["id"], row["text"], f"'{row['answer']}"] for row in wanted]
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert [list(row) for row in cells] == [header, *(list(row.values()) for row in wanted)]
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == wanted
    with gzip.open(tmp_path / "out.jsonl.gz") as lines:
        assert list(map(json.loads, lines)) == wanted
    assert (tmp_path / "out.txt").read_text().splitlines() == exported.answers
    printed = predict("--input", "out.parquet", "--json").stdout.splitlines()
    assert [json.loads(line)["answer"] for line in printed] == exported.answers


def test_prediction_columns_do_not_overwrite_existing_columns(exported, predict, table, tmp_path):
    predict("--input", table, "--output", "once.jsonl")
    predict("--input", "once.jsonl", "--output", "twice.jsonl", "--n-best=2")
    first = json.loads((tmp_path / "twice.jsonl").read_text().splitlines()[0])
    (found,) = Predictor(exported.run).candidates(exported.questions[:1], 2)
    assert list(first)[2:] == ["answer", "model_answer", "model_answer_2"]
    assert first["model_answer_2"] == found[1].text
    refused = predict("--input", table, "--output=o.csv", "--answer-column=ID", status=2)
    assert "has a column 'ID' already" in refused.stderr


def test_row_without_a_prediction_is_kept_and_reported(exported, predict, tmp_path):
    text, prediction = exported.questions[0], exported.answers[0]
    good = [f'{n},"{text}"' for n in range(9)]
    lines = ["id,text", *good[:4], "a,", "b,x,y", "c," + "z " * 5000, *good[4:]]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    stderr = predict("--input=in.csv", "--output=out.csv").stderr
    predictions = [row[2] for row in rows_of(tmp_path / "out.csv")[1:]]
    assert predictions == [f"'{prediction}"] * 4 + [""] * 3 + [f"'{prediction}"] * 5
    assert "without an input: line 6" in stderr and "line 7 of in.csv has more cells" in stderr
    assert "line 8 of in.csv has more tokens" in stderr and "Wrote 9 predictions" in stderr
    before = (tmp_path / "out.csv").read_bytes()
    # The limit allows for the malformed row, but not also for the input that the model rejects.
    predict("--input=in.csv", "--output=out.csv", "--max-skipped=10", status=2)
    assert (tmp_path / "out.csv").read_bytes() == before and len(list(tmp_path.iterdir())) == 2


def test_untranslated_gettext_messages_are_translated(exported, predict, tmp_path):
    entries = (f'msgid "{text}"\nmsgstr ""\n' for text in exported.questions[:3])
    (tmp_path / "de.po").write_text("\n".join(entries))
    assert predict("--input=de.po").stdout.splitlines() == exported.answers[:3]
    assert ".xlsx" in predict("--input=de.po", "--output=new.po", status=2).stderr


def test_bad_options_are_refused(predict, table):
    for words, cause in {
        ("--input-column=txet",): "There is no column 'txet'",
        ("--header-line=first",): "--header-line",
        ("--json", "--output=o.csv"): "Leave --json out",
        ("--output=in.csv",): "would be lost",
        ("--output=no/o.csv",): "does not exist",
    }.items():
        assert cause in predict("--input", table, *words, status=2).stderr


def test_both_files_may_be_in_a_bucket(exported, predict, table, bucket):
    (bucket / "in.csv").write_bytes(table.read_bytes())
    predict("--input", bucket / "in.csv", "--output", bucket / "out.json")
    written = json.loads((bucket / "out.json").read_bytes())
    assert [row["answer"] for row in written] == exported.answers
    predict("--input", bucket / "in.csv", "--output", bucket / "in.csv", status=2)


def test_piped_lines_are_written_as_a_table_with_a_progress_bar(exported, tmp_path):
    screen, terminal = pty.openpty()
    subprocess.run(
        [*T2TFLOW, "predict", exported.run, f"--output={tmp_path / 'out.tsv'}"],
        input="\n".join(exported.questions[:2]).encode(),
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
        timeout=100,
    )
    shown = os.read(screen, 1 << 16)
    os.close(screen), os.close(terminal)
    assert b"predicting" in shown and b"2/2" in shown
    assert rows_of(tmp_path / "out.tsv", delimiter="\t")[:2] == [
        ["input", "answer"],
        [exported.questions[0], f"'{exported.answers[0]}"],
    ]


@pytest.mark.parametrize("name", ["out.txt", "out.csv", "out.xlsx"])
def test_a_replaced_file_keeps_its_mode(predict, table, tmp_path, name):
    (tmp_path / name).touch(0o600)
    predict("--input", table, "--output", name)
    written = (tmp_path / name).stat()
    assert written.st_size and written.st_mode & 0o777 == 0o600
