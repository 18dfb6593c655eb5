"""Tests of manifests, pods that cannot start and `t2tflow setup`, against a real API server."""

import json
import os
import re
import shutil
import signal
import stat
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import yaml
from helpers import options, t2tflow
from stand_ins.control_plane import CRDS, tfjob_definition
from stand_ins.kubelet import IMAGE
from stand_ins.webhook import Webhook

import t2tflow as package
from benchmarks.harness import Background, wait_for
from t2tflow import flows
from t2tflow._backends.kubernetes import pending
from t2tflow._backends.kubernetes.api import Api
from t2tflow._storage import parse_location
from t2tflow.errors import InputError, RunFailedError

EVERYTHING = {
    "num_workers": 2,
    "num_ps": 2,
    "worker_gpu": 2,
    "evaluator": True,
    "image_gpu": "registry.test/t2tflow:gpu",
    "timeout": 600,
    "cpu": 1.5,
    "memory": "8Gi",
    "node_selector": "cloud.google.com/gke-accelerator=nvidia-l4",
    "toleration": ["nvidia.com/gpu", "spot=true:NoSchedule"],
    "label": "team=speech",
    "env_secret": "tokens",
    "volume": ["corpora:/corpora:ro", "secret:certs:/certs", "config-map:settings:/settings"],
}


@pytest.mark.parametrize("backend", ["tfjob", "job"])
@pytest.mark.parametrize("more", [{}, EVERYTHING])
def test_every_manifest_passes_strict_validation(on_cluster, namespace, backend, more):
    given = on_cluster | more | {"backend": backend}
    manifests = list(yaml.safe_load_all(t2tflow("run", "--dry-run", *options(given)).stdout))
    assert len(manifests) >= 5
    plane, strictly = namespace.plane, {"dryRun": "All", "fieldValidation": "Strict"}
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.send("PATCH", f"/api/v1/namespaces/{namespace.name}", {"metadata": {"labels": level}})
    for manifest in manifests:
        plane.send("POST", Api(namespace.name).path(manifest["kind"]), manifest, **strictly)
        # The TFJob schema barely validates pod templates, so each is also submitted as a pod.
        for spec in manifest["spec"].get("tfReplicaSpecs", {"": manifest["spec"]}).values():
            if pod := spec.get("template"):
                pod["metadata"]["name"] = "probe"
                plane.send("POST", namespace.path("pods"), pod, **strictly)


def add_quota(namespace):
    quota = {"metadata": {"name": "small"}, "spec": {"hard": {"pods": "0"}}}
    namespace.plane.send("POST", namespace.path("resourcequotas"), quota)
    wait_for(lambda: namespace.items("resourcequotas")[0].get("status", {}).get("used"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "given", "cause", "remedy"),
    [
        ("tfjob", {"worker_gpu": 1, "image_gpu": IMAGE}, "Insufficient nvidia", "Add GPU nodes"),
        ("job", {"image": "registry.test/typo:1"}, "cannot pull its image", "that it was pushed"),
        ("tfjob", {"gcp_secret": "other"}, 'secret "other" not found', "t2tflow setup"),
        ("job", {}, "exceeded quota", "quota raised"),
    ],
)
def test_a_stuck_pod_is_explained_at_once_and_fails_at_the_deadline(
    on_cluster, namespace, backend, given, cause, remedy
):
    if not given:
        add_quota(namespace)
    with pytest.raises(
        RunFailedError, match=rf"not start within 4 s.*{cause}.*\n.*{remedy}"
    ) as end:
        flows.train(**on_cluster | given, backend=backend, startup_timeout=4)
    (warning,) = end.value.result.warnings
    assert cause in warning and remedy in warning
    assert namespace.contents() == []


def autopilot_limit(found):
    """Reject a pod or a Job with too large a disk request, as GKE Autopilot's webhook does."""
    pod = found["spec"].get("template", found)["spec"]
    requests = pod.get("containers", [{}])[0].get("resources", {}).get("requests", {})
    if int(requests.get("ephemeral-storage", "1Gi").removesuffix("Gi")) <= 10:
        return None
    return (
        "GKE Warden rejected the request because it violates one or more constraints. Total "
        "ephemeral-storage requested by containers is higher than the Autopilot maximum of '10Gi'."
    )


@pytest.mark.slow
def test_a_disk_request_beyond_autopilots_limit_has_a_remedy_that_works(
    on_cluster, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr("t2tflow._backends.kubernetes.pods._data_bytes", lambda _: 20 * 2**30)
    monkeypatch.setattr(pending, "_CONTROLLER_SECONDS", 1)
    remedy = r"(?s)Autopilot maximum.*make the volume scratch an ephemeral volume"
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "100Gi"}}}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}
    (tmp_path / "disk.yaml").write_text(json.dumps({"spec": {"volumes": [scratch]}}))
    disk = {"capacity": {"storage": "100Gi"}, "accessModes": claim["accessModes"]}
    volume = {"metadata": {"name": namespace.name}, "spec": disk | {"hostPath": {"path": "/a"}}}
    namespace.plane.send("POST", "/api/v1/persistentvolumes", volume)

    with closing(Webhook(namespace, "warden.common-webhooks.networking.gke.io", autopilot_limit)):
        with pytest.raises(InputError, match=remedy):
            flows.train(**on_cluster, backend="job")
        with pytest.raises(RunFailedError, match=remedy):
            flows.train(**on_cluster, backend="tfjob", startup_timeout=2)
        monkeypatch.setattr(pending, "_CONTROLLER_SECONDS", 60)
        given = on_cluster | {"pod_template": str(tmp_path / "disk.yaml"), "train_steps": 1}
        result = flows.train(**given, backend="job")
    assert (result.global_step, result.warnings) == (1, [])


def test_the_model_servers_manifests_pass_strict_validation(namespace):
    options = (f"--namespace={namespace.name}", "--volume=models:/models", "--memory=1Gi")
    printed = t2tflow("serve", "gs://a-bucket/serving", "--dry-run", "--name=My_Model.", *options)
    groups = {"Deployment": "/apis/apps/v1", "Service": "/api/v1"}
    for (kind, group), manifest in zip(
        groups.items(), yaml.safe_load_all(printed.stdout), strict=True
    ):
        response = namespace.plane.admin.post(
            f"{group}/namespaces/{namespace.name}/{kind.lower()}s",
            params={"dryRun": "All", "fieldValidation": "Strict"},
            json=manifest,
        )
        assert response.status_code == 201, response.text


@pytest.mark.slow
def test_a_tfjob_without_an_operator_suggests_the_job_backend(on_cluster, plane, monkeypatch):
    monkeypatch.setattr(pending, "_CONTROLLER_SECONDS", 1)
    monkeypatch.setattr(plane.operator, "is_paused", True)
    with pytest.raises(RunFailedError, match="operator runs, or use --backend job"):
        flows.train(**on_cluster, backend="tfjob", startup_timeout=3)


@pytest.mark.slow
def test_an_image_of_another_version_is_caught_before_training(on_cluster, plane, tmp_path):
    shutil.copytree(Path(package.__file__).parent, tmp_path / "site" / "t2tflow")
    with (tmp_path / "site" / "t2tflow" / "role.py").open("a") as file:
        file.write("# a later commit\n")
    images = plane.kubelet.images
    images["registry.test/t2tflow:other"] = images[IMAGE] | {"PYTHONPATH": tmp_path / "site"}
    with pytest.raises(InputError, match=r"The image has t2tflow \S+, and the flow has"):
        flows.train(**on_cluster | {"image": "registry.test/t2tflow:other"}, backend="job")


def test_setup_is_idempotent_and_removes_only_what_it_created(plane, key_file):
    def setup(*more):
        env = {"KUBECONFIG": plane.admin_config}
        done = t2tflow("setup", "--namespace=fresh", f"--key-file={key_file}", *more, env=env)
        assert "not-to-be-printed" not in done.stdout + done.stderr
        return done.stdout

    assert "kind: Role" in setup("--dry-run") and "eyJ0eXBl" not in setup("--dry-run")
    assert plane.admin.get("/api/v1/namespaces/fresh").status_code == 404
    assert [line.split()[0] for line in setup("--registry=r.test").splitlines()] == ["created"] * 6
    assert {line.split()[0] for line in setup("--registry=r.test").splitlines()} == {"unchanged"}

    secrets = "/api/v1/namespaces/fresh/secrets"
    plane.send("POST", secrets, {"metadata": {"name": "mine"}})
    assert "would remove Secret gcp-credentials" in setup("--remove", "--dry-run")
    assert len(plane.items(secrets)) == 3
    assert "also holds secrets/mine" in setup("--remove")
    assert [secret["metadata"]["name"] for secret in plane.items(secrets)] == ["mine"]
    plane.send("DELETE", f"{secrets}/mine")
    assert setup("--remove").split() == ["removed", "Namespace", "fresh"]


def test_the_role_grants_only_the_permissions_that_a_run_needs(namespace):
    for kind in ("Secret", "Node"):
        with pytest.raises(InputError, match="forbidden"):
            Api(namespace.name, retry_seconds=0).find(kind)
    with pytest.raises(InputError, match="forbidden"):
        Api("default", retry_seconds=0).find("Pod")


GCLOUD = """#!/bin/sh
cd "$STATE"
echo "$3" >> calls
case "$3" in
    list) cat clusters ;;
    create) echo '[{"name": "c", "resourceLabels": {"created-by": "t2tflow"}}]' > clusters ;;
esac
"""


def test_setup_creates_a_gke_cluster_once_and_keeps_one_that_is_in_use(plane, tmp_path):
    (tmp_path / "gcloud").write_text(GCLOUD)
    (tmp_path / "gcloud").chmod(stat.S_IRWXU)
    (tmp_path / "clusters").write_text("[]")
    config = json.loads(Path(plane.admin_config).read_text())
    config["contexts"][0]["name"] = "gke_p_z_c"
    (tmp_path / "config").write_text(json.dumps(config))
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "STATE": str(tmp_path)}
    env["KUBECONFIG"] = str(tmp_path / "config")
    words = ("setup", "--project=p", "--zone=z", "--cluster=c", "--namespace=on-gke")

    assert t2tflow(*words, "--cluster-only", env=env).stdout.split()[0] == "created"
    assert "created    Namespace on-gke" in t2tflow(*words, env=env).stdout
    plane.send("POST", "/api/v1/namespaces", {"metadata": {"name": "someone-else"}})
    assert "someone-else" in t2tflow(*words, "--remove", env=env).stdout
    calls = (tmp_path / "calls").read_text().split()
    assert (calls.count("create"), calls.count("delete")) == (1, 0)


def test_doctor_names_each_problem_with_its_remedy(on_cluster, plane):
    given = on_cluster | {"backend": "job"}
    assert "problem" not in t2tflow("doctor", *options(given)).stdout
    given |= {"worker_gpu": 1, "gcp_secret": "other", "data_dir": "gs://no-such-bucket/data"}
    report = t2tflow("doctor", *options(given), env={"KUBECONFIG": plane.admin_config}, status=1)
    problems = [line.split()[1] for line in report.stdout.splitlines() if line[:7] == "problem"]
    assert problems == ["data-dir", "secrets", "GPUs"]
    assert "t2tflow setup --key-file" in report.stdout and "Add GPU nodes" in report.stdout


def test_a_missing_namespace_or_permission_is_named(on_cluster, namespace):
    with pytest.raises(InputError, match=r"forbidden[\s\S]*t2tflow setup --namespace elsewhere"):
        flows.train(**on_cluster | {"namespace": "elsewhere"}, backend="job")
    namespace.revoke("pods/log", "get")
    with pytest.raises(InputError, match="may not get pods/log, so it could not follow a job"):
        flows.train(**on_cluster, backend="job")
    assert namespace.contents() == []


def test_a_cluster_without_the_tfjob_crd_suggests_the_job_backend(on_cluster, plane):
    plane.send("DELETE", f"{CRDS}/tfjobs.kubeflow.org")
    wait_for(lambda: plane.admin.get("/apis/kubeflow.org/v1").status_code == 404)
    try:
        with pytest.raises(InputError, match="Use --backend job"):
            flows.train(**on_cluster, backend="tfjob")
    finally:
        wait_for(lambda: plane.admin.post(CRDS, json=tfjob_definition()).is_success)


@pytest.mark.slow
def test_a_sweep_runs_its_trials_as_parallel_jobs_and_gates_the_winner(
    on_cluster, namespace, bucket
):
    given = on_cluster | {"backend": "job", "grid": "learning_rate_constant=0.0001,0.05"}
    given |= {"train_steps": 30, "no_halving": True, "serving_dir": str(bucket / "serving")}
    given |= {"gate_floor": 0, "tensorboard": True, "tensorboard_linger": 600}

    def runs_with_a_loss(address):
        # TensorBoard now and then answers one request with a server error.
        response = httpx.get(f"{address}data/plugin/scalars/tags", timeout=60)
        return sum("loss" in run for run in response.json().values()) if response.is_success else 0

    with Background("sweep", "--json", *options(given)) as sweep:
        sweep.until(lambda: len(namespace.items("jobs")) == 2, pause=0.3)
        (address,) = re.findall(r"TensorBoard is at (\S+)", sweep.stderr)
        sweep.until(lambda: runs_with_a_loss(address) > 1, pause=1)
        sweep.until(lambda: "TensorBoard stays at" in sweep.stderr)
        sweep.process.send_signal(signal.SIGINT)
        result = sweep.result()
    assert (result["best"]["hparams"], result["promoted"]) == ("learning_rate_constant=0.05", True)
    assert (bucket / "serving" / "1" / "saved_model.pb").is_file() and parse_location(
        result["report"]
    ).is_file()
    assert namespace.contents() == []
