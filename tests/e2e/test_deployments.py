"""Tests of the wheel and of deployments, with Prefect's CLI and a real server and worker."""

import json
import os
import shutil
import subprocess
import sys
import threading
import uuid
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import ROOT, steps_of, t2tflow
from scheduling import OLD_LIMIT, PREFECT, Pace, deploy, deployments, ending, run_now, runs_of

from benchmarks.harness import Background, read_status, wait_for

PACKAGES = ("src", "flows", "tasks", "deployments")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Build the wheel, and return the directory that it is unpacked in."""
    home = tmp_path_factory.mktemp("wheel")
    for name in PACKAGES:
        litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, home / "source" / name, symlinks=True, ignore=litter)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, home / "source")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", home]
    subprocess.run([*build, home / "source"], check=True, capture_output=True, timeout=200)
    with zipfile.ZipFile(next(home.glob("*.whl"))) as wheel:
        wheel.extractall(home / "site")
    return home / "site"


def test_the_wheel_contains_every_source_file_under_one_package(site):
    packed = {str(p.relative_to(site)) for p in site.glob("t2tflow/**/*.*") if p.suffix != ".pyc"}
    sources = (p for name in PACKAGES for p in (ROOT / name).rglob("*.*") if p.is_file())
    names = (
        str(p.relative_to(ROOT)) for p in sources if p.suffix != ".pyc" and "egg-info" not in str(p)
    )
    assert packed == {f"t2tflow/{name.removeprefix('src/t2tflow/')}" for name in names}


def prefect(*words, cwd, env=None, status=0):
    command = [*PREFECT, "--no-prompt", *map(str, words)]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def as_params(values):
    return [word for name, value in values.items() for word in ("--param", f"{name}={value}")]


@pytest.fixture(scope="module")
def installed(api, site):
    """Deploy the flows, and return the environment of a machine with the wheel but no checkout."""
    env = {"PREFECT_API_URL": str(api.base_url), "PYTHONPATH": str(site)}
    assert t2tflow("deploy", "--pool=t2tflow", env=env).stdout.count("created") == 9
    return env


@pytest.fixture(scope="module")
def worker(installed, site):
    words = ("worker", "start", "--pool=t2tflow", "--type=process")
    env = installed | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    with Background(*words, env=env, program=PREFECT, cwd=site.parent) as worker:
        yield worker


@pytest.mark.slow
def test_deploy_is_idempotent_and_matches_prefect_deploy(api, installed):
    before = deployments(api)
    assert [s["active"] for found in before.values() for s in found["schedules"]] == [False] * 4
    assert t2tflow("deploy", "--pool=t2tflow", env=installed).stdout.count("unchanged") == 9
    assert deployments(api) == before

    def essence(found):
        names = ("id", "parameters", "entrypoint", "description")
        # `prefect deploy` generates its own titles, and writes a default of None explicitly.
        form = {
            name: {k: v for k, v in field.items() if k != "title" and v is not None}
            for name, field in found["parameter_openapi_schema"]["properties"].items()
        }
        schedules = [(s["schedule"], s["active"]) for s in found["schedules"]]
        limit = (found["global_concurrency_limit"] or {}).get("limit")
        return [found[name] for name in names], form, schedules, limit, found["pull_steps"] or []

    prefect("deploy", "--all", cwd=ROOT, env=installed)
    assert [*map(essence, deployments(api).values())] == [*map(essence, before.values())]
    assert deploy(api.base_url).stdout.count("updated") == 8


@pytest.mark.slow
def test_an_upgrade_keeps_a_deployments_concurrency_limit_and_queue(api, installed):
    weekly = deployments(api)["weekly"]
    older = {"entrypoint": "t2tflow.older", "work_pool_name": "t2tflow", "work_queue_name": "mine"}
    api.patch(f"/deployments/{weekly['id']}", json=OLD_LIMIT | older).raise_for_status()
    assert "updated    sweep/weekly" in deploy(api.base_url).stdout
    found = deployments(api)["weekly"]
    assert (found["entrypoint"], found["work_queue_name"]) == (weekly["entrypoint"], "mine")
    assert found["global_concurrency_limit"]["limit"] == 1


class FreePlan(BaseHTTPRequestHandler):
    """Imitate Prefect Cloud's free plan, with the error text that Prefect's client recognizes."""

    def answer(self, status, body):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        known = {
            "health": True,
            "version": version("prefect"),
            "managed": {"name": "managed", "type": "prefect:managed"}
            | dict.fromkeys(("id", "default_queue_id"), str(uuid.uuid4())),
        }
        found = known.get(self.path.rpartition("/")[2])
        self.answer(200 if found else 404, found or {"detail": "Not Found"})

    def do_POST(self):
        self.answer(403, {"detail": "Your plan does not support hybrid or push work pools."})

    def log_message(self, *_):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pool", "cause"), [("new", "plan has no process pools"), ("managed", "Prefect's machines")]
)
def test_deploy_on_the_free_plan_reports_the_cause_and_an_alternative(pool, cause):
    with ThreadingHTTPServer(("127.0.0.1", 0), FreePlan) as cloud:
        threading.Thread(target=cloud.serve_forever, daemon=True).start()
        try:
            done = deploy(f"http://127.0.0.1:{cloud.server_port}/api", f"--pool={pool}", status=2)
        finally:
            cloud.shutdown()
    assert cause in done.stderr and "`t2tflow schedule`" in done.stderr


@pytest.mark.slow
def test_a_worker_with_only_the_wheel_runs_the_pipeline(worker, installed, copier, out, site):
    words = ("deployment", "run", "pipeline/on-demand", "--watch", "--watch-interval=1")
    prefect(*words, *as_params(copier | {"train_steps": 50}), cwd=site.parent, env=installed)
    result = read_status(out)
    assert (
        Path(result["export_dir"], "saved_model.pb").is_file() and Path(result["report"]).is_file()
    )


@pytest.mark.slow
def test_a_run_without_an_output_dir_is_refused_by_the_server(api, installed):
    deployment = deployments(api)["on-demand"]
    assert deployment["parameter_openapi_schema"]["required"] == ["output_dir"]
    path = f"/deployments/{deployment['id']}/create_flow_run"
    refusal = api.post(path, json={"parameters": {"train_data": "/reviews.csv"}})
    assert refusal.status_code == 409 and "output_dir" in refusal.text


@pytest.mark.slow
def test_a_config_may_hold_the_output_dir_and_bad_input_gets_no_traceback(api, worker, tmp_path):
    (tmp_path / "run.yaml").write_text("output_dir: out\n")
    state = run_now(api, deployments(api)["on-demand"], {"config": str(tmp_path / "run.yaml")})
    ended = ending(state)
    assert ended["type"] == "FAILED" and ended["message"].startswith("There is no data")

    wait_for(lambda: [p.pid for p in worker.processes()] == [worker.process.pid], pause=0.5)
    wanted = {"logs": {"flow_run_id": {"any_": [ended["state_details"]["flow_run_id"]]}}}
    logged = " ".join(line["message"] for line in api.post("/logs/filter", json=wanted).json())
    assert "There is no data" in logged and "Traceback" not in logged


@pytest.mark.slow
def test_a_deployed_run_rejects_a_relative_output_path(api, worker, copier):
    state = run_now(api, deployments(api)["on-demand"], copier | {"output_dir": "out"})
    assert "Give absolute paths" in ending(state)["message"]


@pytest.mark.slow
def test_scheduled_runs_do_not_overlap_and_a_cancelled_run_saves_after_its_flow_is_killed(
    api, worker, copier, out, site, tmp_path
):
    nightly, pace = deployments(api)["nightly"], Pace(tmp_path)
    endless = {"hparams": "nap=0.05", "train_steps": 10**6, "checkpoint_steps": 10**6}
    endless |= pace.params | {"num_ps": 1, "freeze_timeout": 600}
    path = f"/deployments/{nightly['id']}"
    api.patch(path, json={"parameters": copier | endless}).raise_for_status()
    schedule = [{"schedule": {"interval": 10}, "active": True}]
    (made,) = api.post(f"{path}/schedules", json=schedule).json()

    def status():
        return next((read_status(member) for member in out.glob("2*")), read_status(out))

    def begun():
        return [run for run in runs_of(api, nightly) if run["state_type"] != "SCHEDULED"]

    def left_alone():
        going = [run for run in begun() if not str(run["state"]["message"]).startswith("Skipped")]
        return len(going) == 1 and going[0]

    worker.until(lambda: len(begun()) > 1, pause=0.5)
    api.delete(f"{path}/schedules/{made['id']}").raise_for_status()
    worker.until(lambda: (status()["global_step"] or 0) > 5, pause=0.3)
    run = worker.until(left_alone, pause=0.5)
    assert {run["state_type"] for run in begun()} == {"RUNNING", "CANCELLED"}
    assert run["auto_scheduled"]
    trainer, reached = status()["replicas"][0]["pid"], status()["global_step"]
    (process,) = (found for found in worker.processes() if found.pid == trainer)
    assert process.environ()["PYTHONPATH"].endswith(str(site))

    # The current step outlasts the worker's grace period, as saving a large checkpoint would.
    pace.halt.touch()
    wait_for(pace.halted.exists)
    api.post(f"/flow_runs/{run['id']}/set_state", json={"state": {"type": "CANCELLING"}})
    flow = int(run["infrastructure_pid"].rpartition(":")[2])
    wait_for(lambda: flow not in [found.pid for found in worker.processes()], pause=0.5)
    assert ending(lambda: api.get(f"/flow_runs/{run['id']}").json()["state"])["type"] == "CANCELLED"
    (member,) = out.glob("2*")
    assert steps_of(member) == [0]

    pace.halt.unlink()
    wait_for(lambda: [p.pid for p in worker.processes()] == [worker.process.pid], pause=0.5)
    assert steps_of(member)[-1] >= reached


def test_prefect_run_runs_a_flow_in_the_checkout_with_no_server(copier, out, no_server):
    given = as_params(
        copier | {"train_steps": 5, "no_export": "true", "hparams": "nap=0,dropout=0"}
    )
    result = json.loads(prefect("run", "pipeline", "--json", *given, cwd=ROOT).stdout)
    assert list(result["stages"]) == ["datagen", "train", "evaluate"] and steps_of(out) == [0, 5]


@pytest.mark.slow
def test_prefect_run_outside_the_checkout_needs_plugins_and_validates_params(tmp_path):
    words = ("run", "sweep", "--param", "max_parallel=many")
    assert "max_parallel" not in prefect(*words, cwd=tmp_path, status=1).stderr
    done = prefect(*words, cwd=tmp_path, env={"PREFECT_PLUGINS_ENABLED": "true"}, status=2)
    assert "max_parallel 'many': Input should be a valid integer" in done.stderr


def test_the_prefect_cli_still_works_if_its_private_api_changes(tmp_path):
    (tmp_path / "prefect.py").write_text(
        "import sys; del sys.path[0]; import cyclopts\n"
        "real = cyclopts.App.command\n"
        "cyclopts.App.command = lambda *a, **k: 1 / 0 if 'run' in k.values() else real(*a, **k)\n"
        "from prefect.cli import app; print('t2tflow._prefect_plugin' in sys.modules); app()"
    )
    command = [sys.executable, tmp_path / "prefect.py", "config", "view"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("True") and "PREFECT_PLUGINS_ENABLED" in done.stdout
