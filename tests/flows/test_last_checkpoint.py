"""Tests of a leader that is still saving its last checkpoint after its flow was killed."""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow._backends.local import process
from t2tflow._records.run_dir import RunDir
from t2tflow._run.reporter import PROGRESS_LOG

# This script gives a child that never exits a grace period of one second, and kills itself.
ABANDON = """
import os, signal
from t2tflow._backends.local.process import GuardedProcess
child = GuardedProcess(["sleep", "600"], {}, stdout=None, stderr=None)
child.defer_kill(child.pid, 1)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_the_next_run_waits_for_a_leader_that_is_still_saving(
    given, out, started, caplog, monkeypatch
):
    monkeypatch.setattr(PROGRESS_LOG, "propagate", True)
    flows.pipeline(**given)
    started.clear()
    with ThreadPoolExecutor() as pool:
        with Background("600", program=["sleep"]) as leader:
            process.write_saving_lock(RunDir(out), leader.process.pid)
            run = pool.submit(flows.pipeline, **given | {"train_steps": 90})
            wait_for(lambda: "Waiting for the last checkpoint" in caplog.text or run.done())
            assert not run.done() and not started
        assert run.result(200).global_step == 90


def test_a_leader_that_never_finishes_saving_is_killed():
    with Background("-c", ABANDON, program=[sys.executable]) as flow:
        assert flow.wait() == -9, flow.stderr
        wait_for(lambda: not flow.processes())
