"""Tests of data generation in chunks and with several worker processes."""

import os
import signal
from pathlib import Path

import dates
import pytest
from helpers import COPIER, as_json, options

from benchmarks.harness import Background
from t2tflow._records.data_dir import DataDir
from t2tflow._run import datasets


def statistics(data_dir):
    (dataset,) = DataDir(data_dir).records()
    return dataset.statistics.model_dump(exclude={"vocabulary", "sources"})


def shards(data_dir):
    return {file.name: file.read_bytes() for file in data_dir.glob("*-of-*")}


@pytest.mark.parametrize("task", ["translate", "classify"])
def test_the_dataset_is_independent_of_chunking_and_worker_count(tmp_path, monkeypatch, task):
    pairs = dates.make_pairs(1500)
    pairs = [(text, iso if task == "translate" else iso[:3]) for text, iso in pairs + pairs[:20]]
    for name, part in (("a", pairs[:300]), ("b", pairs[300:])):
        dates.write_pairs(part, tmp_path / f"{name}.in", tmp_path / f"{name}.out")
    given = {"train_data": [tmp_path / "a.in", tmp_path / "b.in"], "task": task, "vocab_size": 100}
    given["train_targets"] = [tmp_path / "a.out", tmp_path / "b.out"]
    given |= {"drop": "duplicates"} if task == "translate" else {"train_weights": [1, 2]}

    def made(name, workers):
        result = as_json("datagen", *options(given), f"--data-dir={tmp_path / name}", workers)
        assert not any((tmp_path / name / "t2tflow" / "pieces").glob("*"))
        assert result["data"].get("filtered") == (given.get("drop") and {"duplicates": 20})
        return statistics(tmp_path / name), shards(tmp_path / name)

    whole = made("whole", "--datagen-workers=2")
    monkeypatch.setattr(datasets, "BYTES_PER_SHARD", 8000)
    one, three = made("one", "--datagen-workers=1"), made("three", "--datagen-workers=3")
    assert one == three and one[0] == whole[0] and len(one[1]) > len(whole[1]) + 3


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["nothing", "a source changes", "a piece is damaged"])
def test_finished_tasks_are_reused_after_a_kill_unless_files_change(tmp_path, meanwhile):
    for task in range(5):
        (tmp_path / f"count-{task}").write_text("10")
    given = options(COPIER | {"problem": "letters_in_tasks", "tmp_dir": tmp_path})
    begun, first, second = (tmp_path / name for name in ("begun", "first", "second"))
    (tmp_path / "stall-3").touch()
    with Background("datagen", *given, f"--data-dir={first}") as run:
        run.until(lambda: not (tmp_path / "stall-3").exists())
        os.kill(run.process.pid, signal.SIGKILL)
        assert run.wait() and run.leaves_nothing()
    if is_changed := meanwhile == "a source changes":
        (tmp_path / "count-1").write_text("11")
    elif meanwhile == "a piece is damaged":
        max(first.glob("t2tflow/pieces/*/files/*"), key=os.path.getsize).write_bytes(b"")
        with Background("datagen", *given, f"--data-dir={first}") as run:
            assert run.wait() == 1 and "is damaged, so all were discarded" in run.stderr
    begun.unlink()

    result = as_json("datagen", *given, f"--data-dir={first}")
    assert begun.read_text().split() == ["prepare", *("34" if meanwhile == "nothing" else "01234")]
    assert result["data"]["examples"]["train"] == 40 + is_changed
    assert result["data"]["duplicates"] < 3
    begun.unlink()
    as_json("datagen", *given, f"--data-dir={second}", "--datagen-workers=2")
    assert begun.read_text().count("prepare") == 1
    assert statistics(first) == statistics(second)
    (dataset,) = DataDir(Path(second)).records()
    assert {
        f"$tmp_dir/count-{task}" for task in range(5)
    } <= dataset.statistics.sources.files.keys()
