"""Tests of monitoring and stopping a run from outside its process."""

import json
import os
import pty
import re
import signal
import subprocess

import httpx
import pytest
from helpers import as_json, options, steps_of, t2tflow

from benchmarks.harness import T2TFLOW, Background, read_status, wait_for
from t2tflow._backends.local.backend import reserved_ports

ENDLESS = {"hparams": "nap=0.05", "train_steps": 10**6, "checkpoint_steps": 10**6}


def wait_for_a_new_step(run, out):
    saved = max(steps_of(out), default=0)
    run.until(lambda: (read_status(out)["global_step"] or 0) > saved + 5)
    return read_status(out)["global_step"]


def assert_stopped_after_a_checkpoint(run, out, reached):
    assert run.wait() == 130, run.stderr
    assert "resume from the last checkpoint" in run.stderr and "Traceback" not in run.stderr
    result = json.loads(run.stdout)
    assert result["status"] == read_status(out)["status"] == "cancelled"
    assert result["global_step"] == steps_of(out)[-1] >= reached
    assert run.leaves_nothing()


@pytest.mark.slow
def test_sigint_and_sigterm_save_a_checkpoint(copier, out, no_server):
    for number in (signal.SIGINT, signal.SIGTERM):
        with Background("run", "--json", *options(copier | ENDLESS)) as run:
            reached = wait_for_a_new_step(run, out)
            run.process.send_signal(number)
            assert_stopped_after_a_checkpoint(run, out, reached)


@pytest.mark.slow
def test_status_logs_and_cancel_work_on_a_cluster_from_another_terminal(copier, out):
    given = options(copier | ENDLESS | {"num_workers": 1})
    with Background("run", "--json", *given) as run:
        reached = wait_for_a_new_step(run, out)
        assert "adding a parameter server" in run.stderr
        status = as_json("status", out)
        assert status["status"] == "running"
        assert {replica["pid"] for replica in status["replicas"]} < {p.pid for p in run.processes()}
        assert "Another run" in t2tflow("run", *given, status=2).stderr
        with Background("logs", out, "--replica=worker-0", "--follow") as logs:
            logs.until(lambda: "batch 1 of this replica" in logs.stdout)
            assert "cancelled" in t2tflow("cancel", out).stdout
            assert logs.wait() == 0
            assert all(line.startswith("train-worker-0 |") for line in logs.stdout.splitlines())
        assert_stopped_after_a_checkpoint(run, out, reached)


@pytest.mark.slow
def test_a_terminal_shows_a_progress_bar(copier):
    screen, terminal = pty.openpty()
    command = [*T2TFLOW, "train", *options(copier | ENDLESS)]
    shown, environment = b"", os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stderr=terminal, env=environment) as process:
        os.close(terminal)
        try:
            while b" left" not in shown:
                shown += os.read(screen, 4096)
        finally:
            process.kill()
    bar = r"train .*━.* step \d+/1000000, loss [\d.]+, [\d.]+ steps/s, .*\d left"
    assert re.search(bar, shown.decode(errors="replace"))


@pytest.mark.slow
def test_timeout_ends_a_stage_that_hangs_and_names_its_replica(copier, tmp_path):
    (tmp_path / "stall").touch()
    given = copier | {"data_dir": tmp_path / "data", "tmp_dir": tmp_path, "timeout": 12}
    with Background("datagen", *options(given)) as run:
        assert run.wait() == 1 and run.leaves_nothing()
        assert re.search(r"--timeout of 12 s \(\w+: (master-0|not started)", run.stderr)


@pytest.mark.slow
def test_ctrl_c_while_tensorboard_lingers_after_the_run_exits_with_0(copier):
    given = copier | {"train_steps": 20, "tensorboard": True, "tensorboard_linger": 600}
    with Background("train", "--json", *options(given)) as run:
        (address,) = run.until(lambda: re.findall(r"TensorBoard stays at (\S+)", run.stderr))
        assert json.loads(run.stdout)["status"] == "succeeded"
        wait_for(lambda: httpx.get(f"{address}data/runs").json() == ["."], pause=0.5)
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 0 and run.leaves_nothing()


def newest_flow_run(api):
    return api.post("/flow_runs/filter", json={"sort": "START_TIME_DESC"}).json()[0]


@pytest.mark.slow
def test_the_prefect_server_shows_tasks_logs_progress_and_a_summary(api, copier):
    as_json("run", *options(copier), "--train-steps=50", env={"PREFECT_API_URL": str(api.base_url)})
    flow_run = newest_flow_run(api)
    assert (flow_run["state_type"], flow_run["parameters"]["train_steps"]) == ("COMPLETED", 50)

    def finished_tasks():
        tasks = api.post("/task_runs/filter").json()
        return {task["name"].split("-")[0] for task in tasks if task["state_type"] == "COMPLETED"}

    assert wait_for(lambda: finished_tasks() == {"datagen", "train", "evaluate", "export"})
    assert any("step 50/50" in log["message"] for log in api.post("/logs/filter").json())
    artifacts = {item["type"]: item["data"] for item in api.post("/artifacts/filter").json()}
    assert artifacts["progress"] == 100 and "| bleu |" in artifacts["markdown"]


@pytest.mark.slow
def test_cancelling_in_prefect_saves_a_checkpoint(api, copier, out):
    environment = {"PREFECT_API_URL": str(api.base_url)}
    with Background("run", "--json", *options(copier | ENDLESS), env=environment) as run:
        reached = wait_for_a_new_step(run, out)
        path = f"/flow_runs/{newest_flow_run(api)['id']}/set_state"
        api.post(path, json={"state": {"type": "CANCELLING"}}).raise_for_status()
        assert_stopped_after_a_checkpoint(run, out, reached)
    assert newest_flow_run(api)["state_type"] == "CANCELLED"


def test_an_unreachable_prefect_server_is_reported(copier):
    with reserved_ports(1) as (port,):
        environment = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
        done = t2tflow("run", *options(copier), env=environment, status=1)
    assert "PREFECT_API_URL does not answer" in done.stderr
