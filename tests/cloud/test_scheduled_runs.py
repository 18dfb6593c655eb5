"""Tests of the Prefect worker that `setup` installs, and of worker and server restarts."""

import base64
import json
import os
import signal
import sys

import httpx
import pytest
import yaml
from helpers import predict, t2tflow
from scheduling import OLD_LIMIT, Pace, deploy, deployments, ending, prefect_server, run_now

from benchmarks.harness import Background, wait_for
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._records.groups import latest_status_dir
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._storage import parse_location

URL = "http://prefect-server.prefect.svc:4200/api"
WORKER = ("--worker", "--image=registry.test/t2tflow:1", f"--prefect-api-url={URL}")
KEY = "pnu_not_to_be_printed"
# Prefect renews a lease after 225 s and retries a request for a minute. This shortens both.
HASTE = """
import os, sys
if sys.orig_argv[-1] == "prefect.engine":
    os.environ["PREFECT_CLIENT_MAX_RETRIES"] = "1"
    from prefect.concurrency import _leases
    renew = _leases._lease_renewal_loop

    def renew_and_tell(*arguments):
        try:
            renew(*arguments)
        except Exception:
            print("The lease is lost.", file=sys.stderr, flush=True)
            raise

    _leases._lease_renewal_loop = renew_and_tell
    _leases._RENEWAL_FRACTION, _leases._RENEWAL_MAX_ATTEMPTS = 0.003, 1
"""


@pytest.fixture
def setup(plane):
    def run(namespace, *words, status=0):
        env = {"KUBECONFIG": plane.admin_config, "PREFECT_API_KEY": KEY}
        with pytest.MonkeyPatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            done = t2tflow("setup", f"--namespace={namespace}", *words, status=status)
        assert KEY not in done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_setup_installs_updates_and_removes_a_worker_whose_key_is_in_a_secret(plane, setup):
    path = "/apis/apps/v1/namespaces/scheduled/deployments/t2tflow-worker"
    home = "/api/v1/namespaces/scheduled"
    words = (*WORKER, "--env-secret=prefect", "--cpu=0.5", "--volume=runs:/runs")
    said = setup("scheduled", *words, "--node-selector=pool=small", "--toleration=small")
    assert "created    Deployment" in said and "missing    Secret prefect" in said
    secret = {"PREFECT_API_KEY": base64.b64encode(KEY.encode()).decode()}
    plane.send("POST", f"{home}/secrets", {"metadata": {"name": "prefect"}, "data": secret})
    said = setup("scheduled", *words, "--pool=other")
    assert "updated    Deployment" in said and "missing" not in said
    said = setup("scheduled", *words, "--pool=other")
    assert {line.split()[0] for line in said.splitlines()} == {"unchanged"}

    found = plane.send("GET", path)
    pod = found["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert pod["serviceAccountName"] == "t2tflow" and "--pool=other" in container["args"]
    assert not pod.get("nodeSelector") and not pod.get("tolerations")
    assert container["envFrom"] == [{"secretRef": {"name": "prefect"}}]
    assert KEY not in json.dumps(found)
    # The strictest pod security policy admits the worker's pod.
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.send("PATCH", home, {"metadata": {"labels": strict}})
    plane.send("POST", f"{home}/pods", {"metadata": {"name": "w"}, "spec": pod}, dryRun="All")

    said = setup("scheduled", "--remove")
    assert "removed    Deployment" in said and "also holds secrets/prefect" in said
    assert plane.admin.get(path).status_code == 404


def test_the_worker_gets_the_key_for_gcs_and_leaves_a_users_deployment_alone(
    plane, setup, key_file
):
    path = "/apis/apps/v1/namespaces/keyed/deployments/t2tflow-worker"
    setup("keyed", *WORKER, f"--key-file={key_file}", "--registry=europe-docker.pkg.dev")
    pod = plane.send("GET", path)["spec"]["template"]["spec"]
    assert pod["imagePullSecrets"] == [{"name": "gcp-registry-credentials"}]
    assert pod["volumes"][-1]["secret"]["secretName"] == "gcp-credentials"

    theirs = plane.send("PATCH", path, {"metadata": {"labels": None}})
    assert "setup did not create" in setup("keyed", *WORKER, "--pool=other", status=2)
    assert "also holds deployments/t2tflow-worker" in setup("keyed", "--remove")
    assert plane.send("GET", path)["spec"] == theirs["spec"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (WORKER[:2], "--prefect-api-url is missing"),
        (WORKER[::2], "--image is missing"),
        (WORKER[1:], "Give --worker too"),
        ((*WORKER, "--prefect-api-url=http://127.0.0.1:4200/api"), "is the pod itself"),
        ((*WORKER, "--prefect-api-url=http://server:4200"), "not the address of a Prefect API"),
        ((*WORKER, f"--prefect-api-url=http://me:{KEY}@server/api"), "give --env-secret"),
        ((*WORKER, f"--env=PREFECT_API_KEY={KEY}"), "give --env-secret"),
        ((*WORKER, f"--env=PREFECT_API_AUTH_STRING={KEY}"), "give --env-secret"),
        ((*WORKER, "--pool=a/b"), "cannot name a pool"),
        ((*WORKER, "--remove"), "not just the worker"),
    ],
)
def test_invalid_worker_options_are_refused_before_anything_is_created(
    plane, setup, words, message
):
    assert message in setup("refused", *words, status=2)
    assert plane.admin.get("/api/v1/namespaces/refused").status_code == 404


@pytest.fixture
def server(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def start_worker(server, namespace, tmp_path):
    """Yield a function that runs the worker pod's command with only the role's permissions."""
    manifests = yaml.safe_load_all(t2tflow("setup", *WORKER, "--dry-run").stdout)
    (container,) = [*manifests][-1]["spec"]["template"]["spec"]["containers"]
    (tmp_path / "haste").mkdir()
    (tmp_path / "haste" / "sitecustomize.py").write_text(HASTE)
    # A worker starts each run in a new session, which the shared fork server cannot join.
    _, *search_path = os.environ["PYTHONPATH"].split(os.pathsep)
    with reserved_ports(1) as (port,):
        env = {
            "PYTHONPATH": os.pathsep.join([str(tmp_path / "haste"), *search_path]),
            "PREFECT_API_URL": server.address,
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "PREFECT_WORKER_WEBSERVER_HOST": "127.0.0.1",
            "PREFECT_WORKER_WEBSERVER_PORT": str(port),
            "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "INFO",
        }

        def start():
            program = (sys.executable, *container["command"][1:])
            worker = Background(*container["args"], env=env, program=program, cwd=tmp_path)
            probe = container["readinessProbe"]["httpGet"]["path"]
            worker.is_ready = lambda: httpx.get(f"http://127.0.0.1:{port}{probe}").is_success
            return worker

        yield start


@pytest.mark.slow
def test_a_scheduled_run_keeps_its_job_through_restarts_of_the_server_and_the_worker(
    server, start_worker, on_cluster, namespace, tmp_path
):
    def result():
        status = latest_status_dir(RunDir(parse_location(on_cluster["output_dir"]))).read(Status)
        return status and status.result

    def step():
        return ((found := result()) and found.global_step) or 0

    def job():
        found = (item["metadata"] for kind in ("jobs", "pods") for item in namespace.items(kind))
        return [(item["uid"], item.get("deletionTimestamp")) for item in found]

    def until(worker, find):
        def find_while_running():
            assert state()["type"] in ("SCHEDULED", "PENDING", "RUNNING"), worker.stderr
            return find()

        worker.until(find_while_running, pause=0.5)

    def assert_trains_on(worker):
        reached = step()
        until(worker, lambda: step() > reached + 1)
        assert job() == first_job and state()["type"] == "RUNNING"

    deploy(server.address)
    nightly, pace = deployments(server.api)["nightly-kubernetes"], Pace(tmp_path)
    as_of_old = OLD_LIMIT | {"parameters": {}}
    server.api.patch(f"/deployments/{nightly['id']}", json=as_of_old).raise_for_status()
    given = on_cluster | pace.params | {"backend": "job", "train_steps": 800}
    given["env"] = dict(pair.split("=", 1) for pair in on_cluster["env"])
    pace.slow.touch()
    state = run_now(server.api, nightly, given)

    with start_worker() as worker:
        until(worker, step)
        first_job = job()
        assert len(first_job) == 2 and worker.is_ready()
        server.kill()
        server.start()
        until(worker, lambda: "The lease is lost." in worker.stderr)
        assert_trains_on(worker)
        # The worker gets SIGTERM, as it does when its node is drained.
        worker.process.send_signal(signal.SIGTERM)
        assert worker.wait() == 0 and worker.leaves_nothing(), worker.stdout
    assert (state()["name"], job()) == ("AwaitingRetry", first_job)

    with start_worker() as worker:
        assert_trains_on(worker)
        server.kill()
        pace.slow.unlink()
        worker.until(lambda: "The run waits for it" in worker.stderr, pause=0.5)
        server.start()
        assert ending(state)["type"] == "COMPLETED", worker.stderr
    assert (result().status, result().replicas[0].restarts) == ("succeeded", 0)
    assert predict(result().export_dir, ["abcd"]) == ["abcd"]
    wait_for(lambda: namespace.contents() == [])
    summaries = server.api.post("/artifacts/filter").json()
    assert any("| bleu |" in str(artifact["data"]) for artifact in summaries)
    assert deployments(server.api)[nightly["name"]]["global_concurrency_limit"]["active_slots"] == 0
