"""Tests that a forked runtime behaves like a newly started process."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from t2tflow._backends.local import forking
from t2tflow._config.job import runtime_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import ListNames, runtime_command

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks."),
]

REPORTS = """
import json, os, random, subprocess, time
import numpy as np
import tensorflow as tf

with tf.Session() as session:
    draws = [random.random(), np.random.rand(), float(session.run(tf.random_uniform([])))]
helper = subprocess.Popen(["sleep", "99"])
threads = len(os.listdir("/proc/self/task"))
facts = {"draws": draws, "mark": os.environ.get("MARK"), "helper": helper.pid, "threads": threads}
with open("partial", "w") as file:
    json.dump(facts, file)
os.rename("partial", f"{os.getpid()}.json")
time.sleep(99)
"""


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def started(tuned=True, **variables):
    command = runtime_command(ListNames(kind="models", usr_dir=Path("reports").absolute()))
    environment = runtime_environment(Speed(tuned=tuned)) | variables
    with Path("log").open("ab") as log:
        process = forking.start_process(command, environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()


def facts_of(process):
    eventually(lambda: process.poll() is None and Path(f"{process.pid}.json").exists())
    return json.loads(Path(f"{process.pid}.json").read_text())


@pytest.fixture(scope="module", autouse=True)
def _without_the_shared_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH")
        forking._close_server()
        yield
        forking._close_server()


@pytest.fixture(autouse=True)
def reporting_code(tmp_path, monkeypatch):
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports" / "__init__.py").write_text(REPORTS)
    monkeypatch.chdir(tmp_path)


def test_each_fork_has_its_own_environment_threads_and_random_state(monkeypatch):
    monkeypatch.setenv("MARK", "first")
    with started(TF_NUM_INTRAOP_THREADS="1") as first:
        monkeypatch.delenv("MARK")
        with started(TF_NUM_INTRAOP_THREADS="20") as second:
            one, other = facts_of(first), facts_of(second)
            assert psutil.Process(first.pid).ppid() == psutil.Process(second.pid).ppid()
            assert psutil.Process(first.pid).ppid() != os.getpid()
    assert (one["mark"], other["mark"]) == ("first", None)
    assert other["threads"] >= one["threads"] + 19
    assert not set(one["draws"]) & set(other["draws"])
    eventually(lambda: has_ended(one["helper"]) and has_ended(other["helper"]))


@pytest.mark.parametrize(("sent", "status"), [("SIGINT", 143), ("SIGTERM", -15), ("SIGKILL", -9)])
def test_signals_end_a_fork_with_the_usual_status(sent, status):
    with started() as process:
        facts_of(process)
        process.send_signal(getattr(signal, sent))
        assert eventually(process.poll) == status


@pytest.mark.parametrize(
    "unsafe", [{"tuned": False}, {"CUDA_VISIBLE_DEVICES": "0"}, {"TF_CPP_MIN_LOG_LEVEL": "1"}]
)
def test_a_new_process_is_started_when_forking_is_unsafe(unsafe):
    forking.prewarm_fork_server()
    with started(**unsafe) as process:
        assert psutil.Process(process.pid).ppid() == os.getpid()


def test_a_killed_fork_server_ends_its_forks_and_pending_requests_start_new_processes():
    with started() as forked:
        facts_of(forked)
        server = psutil.Process(forked.pid).parent()
        server.suspend()
        with started() as waiting:
            server.kill()
            assert eventually(forked.poll) == -signal.SIGKILL
            eventually(lambda: has_ended(forked.pid))
            eventually(lambda: waiting.poll() is None and waiting.pid)
            assert psutil.Process(waiting.pid).ppid() == os.getpid()


def test_no_child_process_outlives_a_killed_flow():
    code = "import test_forking as t\nwith t.started() as p: t.facts_of(p); print(); input()"
    search_path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    with subprocess.Popen(
        [sys.executable, "-uc", code],
        env=os.environ | {"PYTHONPATH": search_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as flow:
        flow.stdout.readline()
        family = psutil.Process(flow.pid).children(recursive=True)
        flow.kill()
    assert len(family) == 5, "the server, the fork, its helper and two guards"
    eventually(lambda: all(has_ended(process.pid) for process in family))
