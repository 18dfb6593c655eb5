"""Tests of queues, autoscaling, slow image pulls and pod templates, with the real scheduler."""

import signal
from contextlib import closing

import pytest
from helpers import options, t2tflow
from stand_ins.cluster import resumed_at, step_of
from stand_ins.control_plane import CRDS, definition
from stand_ins.controller import Controller
from stand_ins.kubelet import IMAGE
from stand_ins.kueue import WEBHOOKS, Kueue
from test_kubernetes_disruptions import training
from test_kubernetes_runs import ENDLESS

from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow.errors import InputError, RunFailedError

pytestmark = pytest.mark.slow

GROUP = "kueue.x-k8s.io"


@pytest.fixture
def kueue(plane, namespace):
    plane.admin.post(CRDS, json=definition(GROUP, "v1beta2", "LocalQueue"))
    queue = {"apiVersion": f"{GROUP}/v1beta2", "kind": "LocalQueue", "metadata": {"name": "team"}}
    path = f"/apis/{GROUP}/v1beta2/namespaces/{namespace.name}/localqueues"
    wait_for(lambda: plane.admin.post(path, json=queue).is_success)
    with closing(Kueue(plane)) as running:
        probe = {"metadata": {"name": "probe", "labels": {f"{GROUP}/queue-name": "team"}}}
        probe["spec"] = {"containers": [{"name": "a", "image": "a"}]}

        def is_gated():
            pod = plane.send("POST", namespace.path("pods"), probe, dryRun="All")
            return "schedulingGates" in pod["spec"]

        wait_for(is_gated)
        yield running, is_gated


def waits_past_the_deadline(run, given, words):
    """Check that the run waits past its 5 s startup timeout and says why, then cancel it."""
    run.until(lambda: f" is {words}" in run.stderr)
    with pytest.raises(TimeoutError):
        wait_for(lambda: run.process.poll() is not None, seconds=7)
    shown = t2tflow("status", given["output_dir"])
    assert f"The job is {words}" in shown.stdout + shown.stderr
    run.process.send_signal(signal.SIGINT)
    assert run.wait() == 130


def test_a_cluster_without_kueue_is_refused(on_cluster, plane):
    plane.admin.delete(f"{CRDS}/localqueues.{GROUP}")
    wait_for(lambda: GROUP not in plane.admin.get("/apis").text)
    with pytest.raises(InputError, match="does not have Kueue"):
        flows.train(**on_cluster, backend="job", queue="team")


def test_a_job_that_can_never_be_admitted_is_refused(on_cluster, namespace, kueue):
    with pytest.raises(InputError, match="has no LocalQueue taem"):
        flows.train(**on_cluster, backend="job", queue="taem")
    kueue[0].covered.remove("ephemeral-storage")
    with pytest.raises(RunFailedError, match="never be admitted: resource ephemeral-storage"):
        flows.train(**on_cluster, backend="job", queue="team")
    namespace.plane.send("DELETE", f"{WEBHOOKS}/kueue")
    wait_for(lambda: not kueue[1]())
    with pytest.raises(RunFailedError, match="Turn on Kueue's integration for pods"):
        flows.train(**on_cluster, backend="job", queue="team", num_workers=1)
    assert namespace.contents() == []


def test_time_in_a_queue_is_shown_and_exempt_from_the_startup_timeout(on_cluster, namespace, kueue):
    given = on_cluster | {"backend": "job", "queue": "team", "startup_timeout": 5}
    with Background("train", *options(given)) as run:
        waits_past_the_deadline(run, given, "waiting in the queue team")
    assert namespace.contents() == []


@pytest.mark.parametrize(("backend", "others"), [("tfjob", 0), ("job", 1)])
def test_a_job_that_is_sent_back_to_the_queue_resumes(
    on_cluster, namespace, kueue, backend, others
):
    given = on_cluster | ENDLESS | {"backend": backend, "queue": "team", "max_restarts": 0}
    given |= {"num_workers": 0, "num_ps": others}
    with Background("train", *options(given)) as run:
        run.until(lambda: "waiting in the queue" in run.stderr)
        assert not namespace.sandboxes()
        kueue[0].has_room = True
        first = training(run, namespace)
        reached, kueue[0].has_room = step_of(first), False
        run.until(lambda: run.stderr.count("master-0 is waiting in the queue") > 1)
        kueue[0].has_room = True
        assert resumed_at(training(run, namespace, first)) >= reached
        run.process.send_signal(signal.SIGINT)
        assert run.wait() == 130
    wait_for(lambda: not namespace.contents())


class Autoscaler(Controller):
    """A stand-in for the cluster autoscaler, which announces a scale-up but never adds a node."""

    def reconcile(self):
        for pod in self.plane.items("/api/v1/pods", fieldSelector="spec.nodeName="):
            self.plane.tell(pod, "Normal", "TriggeredScaleUp", "pod triggered scale-up")


def test_waiting_for_a_new_node_is_exempt_from_the_startup_timeout(on_cluster, plane):
    given = on_cluster | {"backend": "job", "worker_gpu": 1, "image_gpu": IMAGE}
    with (
        closing(Autoscaler(plane)),
        Background("train", "--startup-timeout=5", *options(given)) as run,
    ):
        waits_past_the_deadline(run, given, "waiting for a new node")


def test_pod_templates_place_each_role_and_image_pulls_are_exempt_from_the_startup_timeout(
    on_cluster, namespace, tmp_path
):
    kubelet, image = namespace.plane.kubelet, "registry.test/t2tflow:large"
    kubelet.being_pulled.add(image)
    gpu, roomy = kubelet.add_node(gpus=2, pool="gpu"), kubelet.add_node(pool="roomy")
    for pool in ("gpu", "roomy"):
        (tmp_path / pool).write_text(f"spec:\n  nodeSelector: {{pool: {pool}}}\n")
    given = on_cluster | {"backend": "tfjob", "image": image, "image_gpu": image}
    given |= {"worker_gpu": 1, "num_workers": 1, "startup_timeout": 5}
    given["pod_template"] = [f"gpu={tmp_path}/gpu", f"ps={tmp_path}/roomy"]
    with Background("train", *options(given)) as run:
        run.until(lambda: len(namespace.sandboxes()) == 3)
        nodes = [namespace.sandboxes(role)[0].node for role in ("-master-", "-worker-", "-ps-")]
        assert nodes == [gpu, gpu, roomy]
        waits_past_the_deadline(run, given, "pulling its image")
    gpu.remove()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("spec: {nodeSelecter: {a: b}}", "unknown field.*nodeSelecter"),
        ("spec: {containers: [{name: tensorflow, resources: {limits: {cpu: a}}}]}", "quantities"),
    ],
)
def test_a_pod_template_for_a_later_stage_is_validated_up_front(
    on_cluster, namespace, tmp_path, text, cause
):
    (tmp_path / "late.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"{cause}[\s\S]*Correct --pod-template .*late\.yaml"):
        flows.pipeline(**on_cluster, backend="tfjob", pod_template=f"export={tmp_path}/late.yaml")
    assert namespace.items("events") == []
