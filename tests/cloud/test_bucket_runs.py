"""Tests of the local backend with its files in a bucket, on the GCS emulator and on MinIO."""

import itertools
import signal
import threading
from contextlib import ExitStack
from urllib.parse import unquote

import pytest
from helpers import COPIER, FIXTURES, as_json, options, predict, stages, t2tflow

from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow._records import lease
from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import files_under, parse_location
from t2tflow._storage.files import copy_tree
from t2tflow.errors import InputError


def names(directory):
    return [str(file.relative_to(directory)) for file in files_under(directory)]


@pytest.mark.slow
def test_a_second_machine_reuses_resumes_and_restarts_a_run(
    any_bucket, front, tmp_path, monkeypatch
):
    copy_tree(FIXTURES / "odd_cases", any_bucket / "odd_cases")
    out = any_bucket / "out"
    given = COPIER | {
        "t2t_usr_dir": str(any_bucket / "odd_cases"),
        "data_dir": str(any_bucket / "data"),
    }
    given |= {"output_dir": str(out), "checkpoint_steps": 10, "t2t_flag": ["keep_checkpoint_max=2"]}
    front.requests.clear()
    first = flows.pipeline(**given, train_steps=60)
    writes = [unquote(target) for method, target in front.requests if method in ("PUT", "POST")]
    in_export = [
        target for target in writes if f"{parse_location(first.export_dir).key}/" in target
    ]
    published = [target.rpartition("/")[2].partition("?")[0] for target in in_export]
    assert published[-2:] == ["saved_model.pb", "t2tflow.json"]
    assert [name for name in names(out) if "t2tflow/tmp" in name] == []
    assert [name for name in names(out) if "lock" in name and lease.read(out / name)] == []
    assert {"hparams.json", "checkpoint", "logs/train-master-0.log"} < set(names(out))
    assert len(list(out.glob("events.*"))) == len(list(out.glob("eval*/events.*"))) == 1

    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "another machine"))
    assert set(stages(flows.pipeline(output_dir=str(out))).values()) == {"reused"}
    more = flows.pipeline(
        output_dir=str(out), train_steps=70, export_checkpoint="average", average_last=2
    )
    assert (more.global_step, more.replicas[0].steps) == (70, 10)
    assert [checkpoint.step for checkpoint in list_checkpoints(out)] == [60, 70]
    assert as_json("status", out)["export_dir"] == more.export_dir != first.export_dir
    assert predict(out, ["abcd"]) == ["abcd"]
    assert t2tflow("logs", out, "--stage=train").stdout.count(" train, process ") == 2

    (out / "notes.txt").write_bytes(b"the user's")
    flows.train(**given, train_steps=1, restart=True)
    (aside,) = out.glob("previous/*")
    assert [checkpoint.step for checkpoint in list_checkpoints(aside)] == [60, 70]
    assert (out / "notes.txt").read_bytes() == b"the user's"


def test_input_files_in_a_bucket_are_read_and_a_change_is_noticed(any_bucket):
    given = {"train_data": str(any_bucket / "in"), "train_targets": str(any_bucket / "out")}
    given |= {"data_dir": str(any_bucket / "data"), "vocab_size": 32}
    with pytest.raises(InputError, match="/in does not exist"):
        flows.datagen(**given)
    text = "".join(f"line {number}\n" for number in range(50)).encode()
    for name in ("in", "out"):
        (any_bucket / name).write_bytes(text)
    first = flows.datagen(**given)
    (any_bucket / "out").write_bytes(text)
    assert stages(flows.datagen(**given)) == {"datagen": "reused"}
    (any_bucket / "out").write_bytes(text.replace(b"line", b"lane"))
    second = flows.datagen(**given)
    assert second.data_dir.startswith(f"{first.data_dir}/versions/")
    assert b"lane" in next(parse_location(second.data_dir).glob("vocab.*")).read_bytes()


@pytest.mark.slow
def test_a_tf1_run_in_a_bucket_is_evaluated(any_bucket):
    copy_tree(FIXTURES / "tf1_run", any_bucket)
    given = {"data_dir": str(any_bucket / "data"), "output_dir": str(any_bucket / "model")}
    loss = flows.evaluate(**given, t2t_usr_dir=str(FIXTURES / "usr_dir")).metrics["loss"]
    assert loss == pytest.approx(float((any_bucket / "loss.txt").read_text()), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("any_bucket", "racers"), [("bucket", 2), ("s3_bucket", 8)], indirect=["any_bucket"]
)
def test_exactly_one_of_several_racing_runs_gets_the_directory_lock(
    any_bucket, racers, front, letters_in_bucket
):
    given = COPIER | {"data_dir": letters_in_bucket, "output_dir": str(any_bucket)}
    words = ("train", *options(given), "--hparams=nap=0.05", "--train-steps=1000000")
    barrier, writers = threading.Barrier(racers), itertools.count()

    def start_together(request, usual):
        """Hold back every write of the lock until all runs have seen that it is free."""
        is_claim = request.method in ("PUT", "POST") and "run.lock" in request.target
        if is_claim and next(writers) < racers:
            barrier.wait(240)
        return usual(request)

    front.meddle = start_together
    with ExitStack() as stack:
        runs = [stack.enter_context(Background(*words)) for _ in range(racers)]
        wait_for(lambda: sum(run.process.poll() is None for run in runs) <= 1)
        winner, *losers = sorted(runs, key=lambda run: run.process.poll() is not None)
        assert all(run.wait() == 2 and "Another run (process" in run.stderr for run in losers)
        winner.until(lambda: "train: step" in winner.stderr)
        winner.process.send_signal(signal.SIGINT)
        assert winner.wait() == 130
    assert len(list(any_bucket.glob("t2tflow/history/*"))) == 1
    assert RunDir(any_bucket).has_trained() and not RunDir(any_bucket).is_in_use()


@pytest.mark.parametrize(
    ("name", "message"),
    [("no-such-bucket", "no bucket named no-such-bucket"), ("forbidden-bucket", "was denied")],
)
def test_a_missing_bucket_or_permission_is_named_before_any_job(any_bucket, name, message):
    with pytest.raises(InputError, match=message):
        flows.pipeline(
            **COPIER, data_dir=f"{any_bucket.scheme}://{name}/data", output_dir=str(any_bucket)
        )
    assert names(any_bucket) == []
