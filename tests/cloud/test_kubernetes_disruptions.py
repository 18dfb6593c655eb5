"""Real training on a cluster that takes pods and nodes away, with a flow watching and without."""

import signal
import time

import pytest
from helpers import options
from stand_ins.cluster import APART, resumed_at, step_of
from test_kubernetes_runs import CLUSTER, ENDLESS, directory_of, saved_step

from benchmarks.harness import Background, wait_for
from t2tflow._records.run_dir import MembershipRecord

ALONE = ENDLESS | {"num_workers": 0, "num_ps": 0, "max_restarts": 0}


@pytest.fixture
def apart(on_cluster, tmp_path):
    (tmp_path / "apart.yaml").write_text(APART)
    return on_cluster | {"pod_template": str(tmp_path / "apart.yaml"), "max_restarts": 0}


def training(run, namespace, *earlier):
    """The master's sandbox, once it has made a step of its own."""

    def find():
        found = namespace.working("master-0")
        is_new = found and not any(found is other for other in earlier)
        return found if is_new and step_of(found) > resumed_at(found) else None

    return run.until(find, pause=0.2)


def test_a_tfjob_rides_out_a_drain_and_a_lost_node_whose_pod_never_writes_again(apart, namespace):
    given = apart | ENDLESS | {"backend": "tfjob", "freeze_timeout": 20}
    with Background("train", *options(given)) as run:
        first = training(run, namespace)
        reached = step_of(first)
        namespace.evict(run.until(lambda: namespace.working("worker-0")))
        second = training(run, namespace, first)
        assert resumed_at(second) >= reached
        assert "worker-0 was evicted, as in a drain. That uses none of its restarts" in run.stderr

        namespace.lose_node_of(second)
        third = training(run, namespace, first, second)
        assert third.node is not second.node and "master-0 lost its node" in run.stderr
        # The node was only cut off. Its pod wakes, and is told to save.
        (ghost,) = second.containers
        ghost.process.send_signal(signal.SIGTERM)
        ghost.thaw()
        wait_for(ghost.exit_code)
        assert b"This pod has been replaced" in ghost.log("")
        assert saved_step(given) == resumed_at(second)
        second.node.remove()

        run.process.send_signal(signal.SIGTERM)
        assert run.wait() == 130
    assert saved_step(given) > resumed_at(third) and namespace.contents() == []


def test_plain_jobs_replace_a_worker_alone_and_go_on_after_a_preemption(apart, namespace):
    given = apart | CLUSTER | {"backend": "job", "train_steps": 10**6}
    with Background("train", *options(given)) as run:
        first, worker = training(run, namespace), run.until(lambda: namespace.working("worker-0"))
        namespace.evict(worker)
        run.until(lambda: (found := namespace.working("worker-0")) and found is not worker)
        assert namespace.working("master-0") is first
        reached = step_of(first)
        namespace.preempt(first)
        assert resumed_at(training(run, namespace, first)) >= reached
        assert "master-0 was preempted: its node is shutting down" in run.stderr
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 130
    assert namespace.contents() == []


def test_with_no_flow_a_job_survives_an_eviction_and_obeys_its_timeout(on_cluster, namespace):
    given, began = on_cluster | ALONE | {"backend": "job", "timeout": 3000}, time.time()
    with Background("train", *options(given)) as run:
        first = training(run, namespace)
        run.process.kill()
    namespace.evict(first)
    second = wait_for(lambda: (s := namespace.working("master-0")) and s is not first and s)
    wait_for(lambda: step_of(second) > resumed_at(second) > 0)

    roster = directory_of(given).read(MembershipRecord)
    assert began < roster.deadline - 3000 < time.time()
    directory_of(given).write(roster.model_copy(update={"deadline": began}))
    wait_for(lambda: "PodFailurePolicy" in str(namespace.items("jobs")[0]["status"]))
    assert b"passed its --timeout" in second.containers[-1].log("")
    assert saved_step(given) > resumed_at(second)


@pytest.mark.parametrize("backend", ["job", "tfjob"])
def test_a_cancelled_job_saves_and_goes_though_its_flow_is_killed(on_cluster, namespace, backend):
    given = on_cluster | ALONE | {"backend": backend}
    with Background("train", *options(given)) as run:
        master = training(run, namespace)
        run.until(lambda: "train: step" in run.stderr)
        reached, (container,) = step_of(master), master.containers
        container.freeze()
        run.process.send_signal(signal.SIGTERM)
        run.until(lambda: "'ttlSecondsAfterFinished': 10" in str(namespace.items(f"{backend}s")))
        run.process.kill()
    container.thaw()
    wait_for(lambda: not namespace.contents(), pause=0.5)
    assert saved_step(given) >= reached
