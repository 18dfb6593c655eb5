"""Tests for data directories, run directories and the records stored in them."""

import itertools
import json
import os
import shutil

import pytest
from helpers import contents

from t2tflow._config.recipe import Description
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records import data_dir
from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._records.data_dir import DataDir
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._records.run_files import move_run_aside
from t2tflow._records.training import CheckpointScores
from t2tflow._storage.digests import FileFingerprint, python_files
from t2tflow.errors import InputError
from t2tflow.results import RunResult, StageResult

PROBLEM = Description(
    base_problem="p", problem_is_users=False, shard_patterns={"train": "p-train*"}
)


def generate(data, text, shards=2):
    data.remove_unfinished()
    shutil.rmtree(data.staging, ignore_errors=True)
    data.staging.mkdir(parents=True)
    for number in range(shards):
        (data.staging / f"p-train-0000{number}-of-0000{shards}").write_text(text)
    statistics = DatasetStatistics(train_digest=text, eval_digest="", examples={}, vocabulary={})
    return data.publish_staging("p", "definition", statistics)


def shards(directory):
    return [path.read_text() for path in directory.glob("p-train*")]


def test_new_data_never_overwrites_or_mixes_with_old(tmp_path):
    data = DataDir(tmp_path)
    first, second = generate(data, "old"), generate(data, "new", shards=3)
    assert data.shards_dir(first) == tmp_path
    assert shards(tmp_path) == ["old"] * 2
    assert shards(data.shards_dir(second)) == ["new"] * 3


def test_equal_data_is_stored_once(tmp_path):
    data = DataDir(tmp_path)
    assert generate(data, "same").location == generate(data, "same").location
    assert len(list(tmp_path.rglob("p-train*"))) == 2


def test_partly_published_data_is_neither_used_nor_adopted(tmp_path, monkeypatch):
    data, publish, calls = DataDir(tmp_path), data_dir.move_into_place, itertools.count()

    def publish_one_and_die(source, target):
        if next(calls) == 0:
            publish(source, target)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(data_dir, "move_into_place", publish_one_and_die)
        generate(data, "half")
    assert shards(tmp_path) == ["half"]
    assert data.datasets("p") == data.foreign_shards(PROBLEM) == []
    generate(data, "whole")
    assert shards(tmp_path) == ["whole"] * 2


def test_truncated_shard_invalidates_its_dataset(tmp_path):
    data = DataDir(tmp_path)
    generate(data, "whole")
    next(tmp_path.glob("p-train*")).write_text("who")
    assert data.datasets("p") == data.foreign_shards(PROBLEM) == []


def test_fingerprint_detects_an_edit_that_keeps_size_and_mtime(tmp_path):
    path = tmp_path / "file"
    path.write_text("one")
    fingerprint, before = FileFingerprint.from_path(path), path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("one")
    assert fingerprint.matches(path)
    path.write_text("two")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not fingerprint.matches(path)


def test_only_checkpoints_with_all_their_files_are_listed(tmp_path):
    whole = ["9.index", "9.data-00000-of-00001", "10.index", "10.data-00000-of-00001"]
    for name in [
        *whole,
        "20.data-00000-of-00001",
        "30.index",
        "40.index",
        "40.data-00001-of-00002",
    ]:
        (tmp_path / f"model.ckpt-{name}").touch()
    assert [checkpoint.step for checkpoint in list_checkpoints(tmp_path)] == [9, 10]


def touch(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_moving_a_run_aside_leaves_the_users_files(tmp_path):
    users = ["eval/inputs.txt", "export/2020/notes.txt", "notes.txt"]
    touch(tmp_path, *users, "hparams.json")
    assert move_run_aside(RunDir(tmp_path)) is None
    run = [
        "eval/events.out.tfevents.1700000000.host",
        "export/7/saved_model.pb",
        "model.ckpt-5.index",
    ]
    touch(tmp_path, *run)
    assert set(contents(move_run_aside(RunDir(tmp_path)))) == {*run, "hparams.json"}
    assert {name for name in contents(tmp_path) if not name.startswith("previous")} == set(users)


def test_python_files_excludes_virtual_environments_and_run_directories(tmp_path):
    code = ["__init__.py", "layers/mine.py"]
    touch(tmp_path, *code, ".venv/a.py", "env/pyvenv.cfg", "env/a.py", "out/t2tflow/x", "out/a.py")
    assert python_files(tmp_path) == [tmp_path / name for name in code]


def test_second_writer_is_rejected_with_the_lock_holders_pid(tmp_path):
    refused = pytest.raises(InputError, match=f"process {os.getpid()}")
    with RunDir(tmp_path).locked(), refused, RunDir(tmp_path).locked():
        pass


def test_a_run_counts_as_running_only_while_it_holds_the_lock(tmp_path):
    directory = RunDir(tmp_path)
    result = RunResult(status="running", stages={"train": StageResult(status="running")})
    with directory.locked():
        directory.write(Status(result=result))
        assert directory.current_status().status == "running"
    after = directory.current_status()
    assert (after.status, after.stages["train"].status) == ("failed", "failed")


@pytest.mark.parametrize(
    ("text", "message"),
    [(json.dumps({"format_version": 9}), "newer t2tflow"), ("{", "damaged"), ("[]", "damaged")],
)
def test_unreadable_record_raises_an_input_error(tmp_path, text, message):
    (tmp_path / "status.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Status.read(tmp_path / "status.json")


@pytest.mark.parametrize(
    ("metric", "best", "misses"),
    [("loss", 20, 2), ("rmse", 20, 2), ("accuracy", 10, 3), ("neg_log_perplexity", 10, 3)],
)
def test_best_step_and_scores_since_it_follow_the_metric_direction(metric, best, misses):
    values = {10: 3.0, 20: 1.0, 30: 1.0, 40: 2.0}
    scores = CheckpointScores(by_step={step: {metric: value} for step, value in values.items()})
    assert scores.best_step(metric) == best
    assert scores.scores_since_best(metric, after=0) == misses
    assert scores.scores_since_best(metric, after=30) == 1
