"""Tests for the job supervisor on the local backend, with small scripts as replicas."""

import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from unittest import mock

import psutil
import pytest

from benchmarks.harness import wait_for
from t2tflow._backends import supervisor
from t2tflow._backends.base import Delay, Fault, Observation
from t2tflow._backends.local.backend import LocalBackend
from t2tflow._backends.local.process import EventFile
from t2tflow._backends.supervisor import run_job
from t2tflow._config.job import Done, Heartbeat, Job, Limits, Replica
from t2tflow.errors import InputError, RunFailedError

PRELUDE = """
import json, os, pathlib, signal, sys, time
def say(event, **fields): print(json.dumps({"event": event, **fields}), flush=True)
def idle(**fields):
    while True: say("heartbeat", **fields); time.sleep(0.05)
def first_time():
    mark = pathlib.Path(os.environ["MARK"])
    return not mark.exists() and not mark.touch()
"""
DONE = "say('done', result=7)"


class Script(Replica):
    @property
    def command(self):
        return sys.executable, "-c", PRELUDE + self.request


@dataclass
class Watcher(supervisor.Watcher):
    notices: list = field(default_factory=list)
    states: list = field(default_factory=list)

    def notice(self, notice):
        self.notices.append(notice.text)

    def progress(self, states):
        self.states = states


@pytest.fixture
def watcher():
    return Watcher()


@pytest.fixture
def run(tmp_path, watcher):
    def run(scripts, **limits):
        environment = {"MARK": str(tmp_path / "mark")}
        replicas = tuple(Script(role, 0, script, environment) for role, script in scripts.items())
        return run_job(Job("train", replicas, Limits(**limits)), LocalBackend(tmp_path), watcher)

    return run


def test_exit_status_0_without_a_result_is_a_failure(run):
    with pytest.raises(RunFailedError, match=r"status 0 before its work[\s\S]*train-master-0\.log"):
        run({"master": "pass"})


def test_parameter_servers_end_with_the_job(run, watcher):
    assert run({"master": DONE, "ps": "idle(activity='serving')"}) == 7
    assert not psutil.pid_exists(watcher.states[1].pid)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGSTOP"])
def test_a_dead_or_frozen_replica_is_replaced_and_its_batches_add_up(run, watcher, name):
    script = (
        f"say('heartbeat', batches=3)\nif first_time(): os.kill(os.getpid(), signal.{name})\n{DONE}"
    )
    assert run({"master": script}, max_restarts=1, freeze_timeout=2) == 7
    assert (watcher.states[0].restarts, watcher.states[0].batches) == (1, 6)


def test_job_fails_after_max_restarts(run):
    with pytest.raises(RunFailedError, match=r"ps-0 exited with status 3 .* its 1 restarts"):
        run({"master": "idle()", "ps": "sys.exit(3)"}, max_restarts=1)


@pytest.mark.parametrize(("bad_input", "error"), [(False, RunFailedError), (True, InputError)])
def test_deterministic_failure_is_not_retried(run, watcher, bad_input, error):
    script = f"say('failure', cause='NaN', bad_input={bad_input})"
    with pytest.raises(error, match="NaN"):
        run({"master": "idle()", "worker": script}, max_restarts=3)
    assert watcher.states[1].restarts == 0


def test_a_trainer_that_never_joins_fails_a_job_whose_leader_succeeded(run):
    with pytest.raises(RunFailedError, match="worker-0 did not start within 2 s"):
        run({"master": DONE, "worker": "idle()"}, startup_timeout=2)


def test_live_trainer_that_finishes_no_batch_fails_the_job(run):
    scripts = {"master": "idle(activity='waiting')", "worker": "idle(activity='training')"}
    with pytest.raises(RunFailedError, match="worker-0 finished no batch in 2 s"):
        run(scripts, startup_timeout=2)


def test_slow_watcher_does_not_make_a_replica_look_frozen(run, watcher):
    pauses = [0, 0, 3]
    watcher.progress = lambda _states: time.sleep(pauses.pop(0) if pauses else 0)
    script = f"for _ in range(70): say('heartbeat'); time.sleep(0.05)\n{DONE}"
    assert run({"master": script}, freeze_timeout=2) == 7


def test_the_job_waits_for_its_evaluator(run, tmp_path):
    run({"master": DONE, "evaluator": f"time.sleep(0.5); first_time(); {DONE}"})
    assert (tmp_path / "mark").exists()


def test_a_frozen_child_and_its_own_child_end_when_the_parent_is_killed():
    script = """
import time
from t2tflow._backends.local.process import GuardedProcess
GuardedProcess(["sh", "-c", "sleep 99 & echo; kill -STOP $$"], {}, stdout=None, stderr=None)
time.sleep(99)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(descendants) == 3
    assert wait_for(lambda: all(map(is_gone, descendants)), seconds=10)


def run_seeing(observations, watcher, **limits):
    running = mock.Mock(**{"observe.side_effect": observations})
    backend = mock.Mock(open=lambda _job: nullcontext(running))
    job = Job("train", (Script("master", 0, "", {}),), Limits(**limits))
    with mock.patch.object(supervisor, "_POLL_SECONDS", 0):
        return run_job(job, backend, watcher)


def test_disruptions_use_no_restarts_and_fail_a_job_only_without_progress(watcher):
    def evicted_at(step):
        return Observation(143, [Heartbeat(step=step)], fault=Fault("went.", is_disruption=True))

    done = Observation(0, [Done(result=7)])
    assert run_seeing([*map(evicted_at, range(50)), done], watcher, max_restarts=0) == 7
    with pytest.raises(RunFailedError, match="took master-0 away 21 times"):
        run_seeing([*[evicted_at(5)] * 50, done], watcher, max_restarts=0)


def test_explained_startup_delay_still_times_out(watcher):
    pulling = Observation(None, is_pending=True, delay=Delay("pulling its image", 0.2))
    with pytest.raises(RunFailedError, match=r"did not start\. It was pulling its image"):
        run_seeing(lambda _replica: pulling, watcher, startup_timeout=0.05)


def test_no_event_is_lost_while_a_replica_writes_to_the_file_that_is_being_read():
    count, line = 100_000, Heartbeat().model_dump_json().encode() + b"\n"
    writer = f"import os\nfor _ in range({count}): os.write(1, {line!r})"
    with tempfile.TemporaryFile("a+b") as file:
        reader, seen, has_ended = EventFile(file), 0, False
        with subprocess.Popen([sys.executable, "-c", writer], stdout=file) as process:
            while not has_ended:
                has_ended = process.poll() is not None
                seen += len(reader.read_new())
        assert seen == count
        # The writer shares this offset, so a reader that moved it would race with the writer.
        file.seek(7)
        assert not reader.read_new() and file.tell() == 7
