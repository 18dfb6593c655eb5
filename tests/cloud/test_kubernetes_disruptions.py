"""Tests of real training through evictions and node loss, with and without a running flow."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dates
import pytest
from helpers import FIXTURES, options
from stand_ins.cluster import APART, resumed_at, step_of
from test_kubernetes_runs import CLUSTER, ENDLESS, directory_of, saved_step

from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow._records.run_dir import MembershipRecord
from t2tflow._storage import parse_location
from t2tflow.params import Params
from t2tflow.tasks import open_run, predict

pytestmark = pytest.mark.slow

ALONE = ENDLESS | {"num_workers": 0, "num_ps": 0, "max_restarts": 0}


@pytest.fixture
def apart(on_cluster, tmp_path):
    (tmp_path / "apart.yaml").write_text(APART)
    return on_cluster | {"pod_template": str(tmp_path / "apart.yaml"), "max_restarts": 0}


def training(run, namespace, *earlier):
    """Wait for a master that is not among `earlier` to train a step, and return its sandbox."""

    def find():
        found = namespace.working("master-0")
        is_new = found and not any(found is other for other in earlier)
        return found if is_new and step_of(found) > resumed_at(found) else None

    return run.until(find, pause=0.2)


def test_a_tfjob_survives_a_drain_and_a_lost_node_whose_pod_cannot_write(apart, namespace):
    given = apart | ENDLESS | {"backend": "tfjob", "freeze_timeout": 20}
    with Background("train", *options(given)) as run:
        first = training(run, namespace)
        reached = step_of(first)
        namespace.evict(run.until(lambda: namespace.working("worker-0")))
        second = training(run, namespace, first)
        assert resumed_at(second) >= reached
        # The message names the eviction only if the flow saw the pod before it was gone.
        assert "That uses none of its restarts" in run.stderr

        namespace.lose_node_of(second)
        third = training(run, namespace, first, second)
        assert third.node is not second.node and "master-0 lost its node" in run.stderr
        # The node was only partitioned. Its replaced pod wakes up and is told to save.
        (stale_container,) = second.containers
        stale_container.process.send_signal(signal.SIGTERM)
        stale_container.thaw()
        wait_for(stale_container.exit_code)
        assert b"This pod has been replaced" in stale_container.log("")
        assert saved_step(given) == resumed_at(second)
        second.node.remove()

        run.process.send_signal(signal.SIGTERM)
        assert run.wait() == 130
    assert saved_step(given) > resumed_at(third) and namespace.contents() == []


def test_plain_jobs_replace_only_an_evicted_worker_and_resume_after_preemption(apart, namespace):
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

    membership = directory_of(given).read(MembershipRecord)
    assert began < membership.deadline - 3000 < time.time()
    directory_of(given).write(membership.model_copy(update={"deadline": began}))
    wait_for(lambda: "PodFailurePolicy" in str(namespace.items("jobs")[0]["status"]))
    assert b"passed its --timeout" in second.containers[-1].log("")
    assert saved_step(given) > resumed_at(second)


@pytest.mark.parametrize("backend", ["job", "tfjob"])
def test_a_cancelled_job_saves_and_is_deleted_even_if_its_flow_is_killed(
    on_cluster, namespace, backend
):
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


def test_three_pods_of_which_one_is_evicted_predict_what_one_process_does(
    apart, namespace, tmp_path
):
    home = shutil.copytree(FIXTURES / "tf1_run", tmp_path / "run")
    places = {"data_dir": home / "data", "output_dir": home / "model"}
    model = flows.export(t2t_usr_dir=FIXTURES / "usr_dir", **places).export_dir
    inputs = tmp_path / "dates"
    inputs.write_text("".join(f"{written}\n" for written, _ in dates.make_pairs(20_000)))

    def predictions(params):
        with open_run(params, stages=["predict"]) as run:
            path = predict(run, model, inputs).path
        return parse_location(path).read_bytes(), run.result.warnings

    def evict_the_leader():
        leader = wait_for(lambda: namespace.working("master-0"), seconds=300)
        pods = len(namespace.items("pods"))
        namespace.evict(leader)
        return pods

    alone, _ = predictions(Params(problem="image_mnist", data_dir=home, output_dir=tmp_path / "a"))
    with ThreadPoolExecutor() as pool:
        pods = pool.submit(evict_the_leader)
        together, warnings = predictions(Params(**apart, backend="job", num_workers=2))
    assert together == alone and alone.count(b"\n") == 20_000
    assert pods.result() == 3 and any("uses none of its restarts" in text for text in warnings)
    assert namespace.contents() == []
