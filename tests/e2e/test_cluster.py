"""Tests of distributed training, with real replicas on TensorFlow's gRPC runtime."""

import json
import os
import re
import signal
from contextlib import ExitStack

import dates
import numpy as np
import psutil
import pytest
import tensorflow as tf
from helpers import as_json, options, predict, stages, steps_of, t2tflow

from benchmarks.harness import Background, read_status, replica_in
from t2tflow import flows
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._run.planning.plan import make_plan
from t2tflow._run.training import train_as_cluster_member
from t2tflow.errors import RunFailedError
from t2tflow.params import Params
from t2tflow.role import Role


def variables(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def listening_addresses(command):
    sockets = (found for process in command.processes() for found in process.net_connections())
    return [found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN]


def trainers_steps(result):
    return [r["steps"] for r in result["replicas"] if r["role"] in ("master", "worker")]


@pytest.mark.slow
@pytest.mark.parametrize("mode", [["--train-steps=500"], ["--train-steps=60", "--sync"]])
def test_three_trainers_share_steps_on_loopback_and_learn_the_demo(tmp_path_factory, out, mode):
    data = tmp_path_factory.getbasetemp() / "dates"
    dates.write_pairs(dates.make_pairs(4000), data / "a", data / "b")
    given = {"train_data": data / "a", "train_targets": data / "b", "data_dir": data}
    given |= {"output_dir": out, "num_workers": 2, "num_ps": 2, "no_export": True, "json": True}
    given["no_bleu"] = True
    with Background("run", *options(given), *dates.MODEL_OPTIONS, *mode) as run:
        run.until(lambda: min(trainers_steps(read_status(out)), default=0))
        assert listening_addresses(run) == ["127.0.0.1"] * 5
        result = run.result()
        assert run.leaves_nothing()
    steps = trainers_steps(result)
    assert len(steps) == 3 and min(steps) >= 0.15 * sum(steps)
    assert sum(steps) == 3 * result["global_step"] == (180 if "--sync" in mode else 1500)
    # A short sync run is enough: the next test shows that its steps match a single trainer's.
    assert result["metrics"]["accuracy"] >= 0.4
    assert "--sync" in mode or result["metrics"]["accuracy_per_sequence"] >= 0.95
    assert len(list(out.glob("logs/train-*.log"))) == 5


@pytest.mark.slow
def test_sync_all_reduce_and_accumulation_match_one_large_batch(copier, tmp_path):
    # Gradient clipping and weight decay must be applied once, to the mean gradient.
    sgd = "optimizer=sgd,learning_rate_constant=0.5,clip_grad_norm=0.1,weight_decay=0.01"
    given = copier | {"problem": "fixed_letters", "hparams": sgd, "train_steps": 2}
    accumulating = {"problem": "alternating_letters", "accumulate": 2}
    modes = {
        "one": {},
        "sync": {"num_workers": 1, "sync": True},
        "all-reduce": {"num_workers": 1, "all_reduce": True},
        "accumulate": accumulating,
        "both": accumulating | {"num_workers": 1, "all_reduce": True},
        "served": accumulating | {"num_ps": 1},
    }
    flows.datagen(**given), flows.datagen(**given | accumulating)
    weights = {}
    for name, mode in modes.items():
        flows.train(**given | mode | {"output_dir": str(tmp_path / name)})
        weights[name] = [variables(tmp_path / name / f"model.ckpt-{step}") for step in (0, 2)]
    first, last = weights["one"]
    assert np.abs(last["copier/body/dense/bias"] - first["copier/body/dense/bias"]).max() > 1e-3
    for mode, (start, end) in weights.items():
        assert end.keys() == last.keys()
        for name in last:
            np.testing.assert_array_equal(first[name], start[name])
            np.testing.assert_allclose(last[name], end[name], atol=1e-6, err_msg=f"{mode} {name}")


@pytest.mark.slow
def test_all_reduce_survives_killed_replicas_and_resumes_in_another_mode(copier, out):
    given = copier | {"hparams": "nap=0.05", "train_steps": 10**6, "checkpoint_steps": 30}
    cluster = ("--all-reduce", "--num-workers=2")

    def replica(name):
        return replica_in(read_status(out), name)

    with Background("train", "--json", *options(given), *cluster) as run:
        for name in ("worker-1", "master-0"):
            before = replica("worker-0")["steps"]
            run.until(lambda before=before: replica("worker-0")["steps"] > before + 35)
            assert listening_addresses(run) == ["127.0.0.1"] * 3
            # One batch may have been in progress.
            assert replica("master-0")["steps"] <= read_status(out)["global_step"] + 2
            os.kill(replica(name)["pid"], signal.SIGKILL)
            run.until(lambda name=name: replica(name)["restarts"])
        run.until(lambda: run.stderr.count("resuming from the checkpoint") > 1)
        saved = steps_of(out)[-1]
        run.until(lambda: steps_of(out)[-1] > saved)
        t2tflow("cancel", out)
        assert run.wait() == 130 and run.leaves_nothing()
        result = json.loads(run.stdout)
    assert [r["restarts"] for r in result["replicas"]] == [1, 0, 1]
    end = steps_of(out)[-1] + 3
    alone = flows.train(**given | {"train_steps": end}, accumulate=3)
    assert (alone.global_step, alone.replicas[0].steps) == (end, 9)


@pytest.mark.slow
def test_all_reduce_resumes_from_a_checkpoint_with_an_empty_variable(copier, out):
    # The embedding has 258 rows, so some of its shards have none.
    given = copier | {"hparams": "symbol_modality_num_shards=260", "max_restarts": 0}
    flows.train(**given, train_steps=1)
    result = flows.train(**given, train_steps=3, num_workers=1, all_reduce=True)
    assert [(replica.steps, replica.restarts) for replica in result.replicas] == [(2, 0)] * 2


def test_a_segfault_writes_its_stack_trace_to_the_log(copier, out):
    given = copier | {"hparams": "nap=0.1", "train_steps": 10**6, "max_restarts": 0}
    with Background("train", *options(given)) as run:
        run.until(lambda: read_status(out)["global_step"])
        os.kill(replica_in(read_status(out), "master-0")["pid"], signal.SIGSEGV)
        assert run.wait() == 1 and "Segmentation fault" in run.stderr
    log = (out / "logs" / "train-master-0.log").read_text()
    assert "Fatal Python error: Segmentation fault" in log and "leader.py" in log


@pytest.mark.slow
def test_training_recovers_when_any_role_is_killed_or_a_worker_freezes(copier, out):
    given = copier | {"num_workers": 1, "num_ps": 2, "evaluator": True, "freeze_timeout": 20}
    given |= {"hparams": "nap=0.1", "train_steps": 10**6, "checkpoint_steps": 40}

    def replica(name):
        return replica_in(read_status(out), name)

    def computes_more(name):
        before = replica(name)["steps"]
        run.until(lambda: replica(name)["steps"] > before + 10)

    def hit(name, number):
        os.kill(run.until(lambda: replica(name)["pid"]), number)

    with Background("run", "--json", *options(given)) as run:
        run.until(lambda: steps_of(out)[2:])
        hit("evaluator-0", signal.SIGKILL)
        hit("worker-0", signal.SIGSTOP)
        computes_more("master-0")
        assert replica("worker-0")["restarts"] == 0
        run.until(lambda: replica("worker-0")["restarts"])
        computes_more("worker-0")
        for name in ("ps-1", "master-0"):
            saved = steps_of(out)[-1]
            hit(name, signal.SIGKILL)
            run.until(lambda name=name: replica(name)["restarts"])
            run.until(lambda saved=saved: steps_of(out)[-1] > saved + 80)
            computes_more("worker-0")
        t2tflow("cancel", out)
        assert run.wait() == 130 and run.leaves_nothing()
        # A stale connection to a restarted server can make the leader load a checkpoint twice.
        assert len(set(re.findall(r"resuming from the checkpoint.*", run.stderr))) == 2
        result = json.loads(run.stdout)
    assert [r["restarts"] for r in result["replicas"]] == [1, 1, 0, 1, 1]
    assert sum(trainers_steps(result)) - result["global_step"] <= 2 * 40
    assert predict(as_json("export", "--output-dir", out)["export_dir"], ["bad"]) == ["bad"]


@pytest.mark.slow
def test_sync_survives_restarts_and_trainers_draw_different_batches(copier, out, tmp_path):
    given = copier | {"num_masters": 0, "num_workers": 2, "sync": True, "hparams": "nap=0.05"}
    given |= {"train_steps": 120, "checkpoint_steps": 20, "num_ps": 2}
    # The proxy address is a closed port, so the cluster has to bypass the proxy.
    trail = {"BATCH_TRAIL": str(tmp_path / "trail"), "grpc_proxy": "http://127.0.0.1:9"}
    with Background("train", "--json", *options(given), env=trail) as run:
        run.until(lambda: 20 in steps_of(out))
        # The parameter server is killed while the leader is idle, waiting for the killed worker.
        for name in ("worker-1", "ps-1"):
            os.kill(replica_in(read_status(out), name)["pid"], signal.SIGKILL)
            run.until(lambda name=name: replica_in(read_status(out), name)["restarts"])
        result = run.result()
    assert result["global_step"] == 120
    assert [r["restarts"] for r in result["replicas"]] == [0, 1, 0, 1]
    first, second = ((tmp_path / f"trail-{i}").read_text().splitlines()[:10] for i in (0, 1))
    assert len(first) == 10 and not set(first) & set(second)


@pytest.mark.slow
def test_a_worker_that_joins_too_late_causes_a_warning(copier):
    result = flows.train(**copier, num_workers=1, stagger=20, train_steps=5)
    assert result.warnings == ["worker-0 joined too late to train: it computed no batch."]


@pytest.mark.slow
def test_nan_loss_in_a_cluster_fails_without_restarts(copier, out):
    with pytest.raises(RunFailedError, match="NaN"):
        flows.train(**copier, num_workers=1, hparams="nan_at=30", checkpoint_steps=10)
    last = variables(out / f"model.ckpt-{steps_of(out)[-1]}")
    assert last["global_step"] >= 20 and all(np.isfinite(v).all() for v in last.values())
    assert not any(replica["restarts"] for replica in read_status(out)["replicas"])


@pytest.mark.slow
def test_early_stopping_keeps_and_exports_the_best_checkpoint_or_an_average(copier, out):
    # The metric reaches its ceiling early, so no later checkpoint improves on it.
    given = copier | {"hparams": "nap=0.05", "checkpoint_steps": 30, "train_steps": 10**5}
    given |= {"evaluator": True, "early_stopping_patience": 3, "best_metric": "accuracy"}
    given |= {"export_checkpoint": "best", "t2t_flag": ["keep_checkpoint_max=2"]}
    result = flows.pipeline(**given)
    scores = json.loads((out / "t2tflow" / "scores.json").read_text())["by_step"]
    best = min(int(step) for step, metrics in scores.items() if metrics["accuracy"] == 1)
    assert str(result.global_step) in scores and result.global_step >= best + 90
    assert result.checkpoint == str(out / f"model.ckpt-{best}")
    assert best + 30 not in steps_of(out)
    manifest = json.loads(next(out.glob("export/*/assets.extra/t2tflow.json")).read_text())
    assert manifest["global_step"] == best
    assert set(stages(flows.pipeline(**given)).values()) == {"reused"}

    result = flows.export(output_dir=str(out), export_checkpoint="average", average_last=2)
    exported = variables(f"{result.export_dir}/variables/variables")["copier/body/dense/kernel"]
    parts = [variables(out / f"model.ckpt-{step}") for step in steps_of(out)[-2:]]
    mean = np.mean([part["copier/body/dense/kernel"] for part in parts], axis=0)
    np.testing.assert_allclose(exported, mean, atol=1e-6)


@pytest.mark.slow
def test_replicas_read_their_role_from_flags_tf_config_or_env_variables(copier, out):
    given = options(copier | {"train_steps": 200, "hparams": "nap=0.02", "json": True})
    with reserved_ports(3) as ports, ExitStack() as stack:
        chief, worker, ps = (f"localhost:{port}" for port in ports)
        cluster = {"chief": [chief], "worker": [worker], "ps": [ps]}
        config = json.dumps({"cluster": cluster, "task": {"type": "chief", "index": 0}})
        hosts = {"WORKER_HOSTS": f"{chief},{worker}", "PS_HOSTS": ps}
        flags = options({name.lower(): value for name, value in hosts.items()})
        commands = [
            Background("replica", *given, "--job_name=worker", "--task_index=1", *flags),
            Background("replica", *given, env={"TF_CONFIG": config}),
            Background("replica", "--json", env={"JOB_NAME": "ps", **hosts}),
        ]
        results = [stack.enter_context(command) for command in commands]
        steps = [command.result()["replicas"][0]["steps"] for command in results]
    assert min(steps[:2]) >= 30 and sum(steps) == steps_of(out)[-1] == 200


@pytest.mark.slow
def test_the_leader_times_out_and_names_a_worker_that_never_joins(copier, monkeypatch):
    monkeypatch.setattr("t2tflow._run.jobs._SLACK_SECONDS", -340)
    with reserved_ports(2) as ports, pytest.raises(RunFailedError, match="20 s for worker-1"):
        role = Role("worker", workers=tuple(f"127.0.0.1:{port}" for port in ports))
        train_as_cluster_member(make_plan(Params(**copier, train_steps=5), ["train"], role=role))


@pytest.mark.slow
def test_in_a_worker_only_cluster_worker_0_leads_and_the_last_evaluates(copier, out):
    given = copier | {"train_steps": 200, "hparams": "nap=0.02", "evaluator": True, "json": True}
    with reserved_ports(3) as ports, ExitStack() as stack:
        cluster = {"worker": [f"127.0.0.1:{port}" for port in ports]}
        configs = ({"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(3))
        commands = [
            stack.enter_context(Background("replica", *options(given), env={"TF_CONFIG": text}))
            for text in map(json.dumps, configs)
        ]
        replicas = [command.result()["replicas"][0] for command in commands]
    assert [replica["role"] for replica in replicas] == ["worker", "worker", "evaluator"]
    assert min(replica["steps"] for replica in replicas[:2]) >= 30
    assert "200" in json.loads((out / "t2tflow" / "scores.json").read_text())["by_step"]


@pytest.mark.slow
def test_runs_on_standalone_servers_use_all_workers_and_reinitialize(copier, tmp_path):
    with reserved_ports(3) as ports, ExitStack() as stack:
        *workers, ps = (f"127.0.0.1:{port}" for port in ports)
        hosts = options({"worker_hosts": ",".join(workers), "ps_hosts": ps})
        servers = [
            stack.enter_context(
                Background("server", f"--job_name={job}", f"--task_index={i}", *hosts)
            )
            for job, i in (("worker", 0), ("worker", 1), ("ps", 0))
        ]
        for server in servers:
            server.until(lambda server=server: "Serving on" in server.stderr)
            assert listening_addresses(server) == ["127.0.0.1"]
        given = copier | {"servers": ",".join(f"grpc://{w}" for w in workers), "num_ps": 1}
        given |= {"hparams": "nap=0.02", "train_steps": 100}

        # A run that is killed leaves its variables on the servers.
        killed = given | {"output_dir": tmp_path / "killed", "train_steps": 10**6}
        with Background("train", *options(killed)) as run:
            run.until(lambda: min(trainers_steps(read_status(tmp_path / "killed")), default=0) > 20)
            run.process.kill()
            assert run.leaves_nothing()
        result = flows.train(**given | {"output_dir": str(tmp_path / "next")})
        assert min(r.steps for r in result.replicas) >= 15
        assert sum(r.steps for r in result.replicas) == result.global_step == 100
        fresh, first = (variables(tmp_path / name / "model.ckpt-0") for name in ("next", "killed"))
        for name in fresh:
            np.testing.assert_array_equal(fresh[name], first[name])

        refusal = t2tflow("train", *options(given | {"num_ps": 2}), status=2)
        assert "has 1 parameter servers" in refusal.stderr

        with Background("train", *options(killed)) as run:
            run.until(lambda: "loss" in run.stderr)
            servers[1].process.kill()
            assert run.wait() == 1 and "worker-1 failed" in run.stderr
