"""A real Prefect server that can be restarted, and a model whose training speed tests control."""

import shutil
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
from helpers import FIXTURES, t2tflow
from prefect.settings import PREFECT_API_URL, temporary_settings

from benchmarks.harness import wait_for
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._backends.local.process import GuardedProcess

PREFECT = (sys.executable, "-m", "prefect")
# The concurrency settings that the first release gave its scheduled deployments.
OLD_LIMIT = {"concurrency_limit": 1, "concurrency_options": {"collision_strategy": "CANCEL_NEW"}}
_PACED = """

@registry.register_model
class PacedCopier(Copier):
    def body(self, features):
        def wait():
            time.sleep(os.path.exists({slow!r}))
            while os.path.exists({halt!r}):
                Path({halted!r}).touch()
                time.sleep(0.05)
            return True

        hidden = super().body(features)
        if self.hparams.mode != "train":
            return hidden
        with tf.control_dependencies([tf.py_func(wait, [], tf.bool)]):
            return tf.identity(hidden)
"""


class Pace:
    """A model that trains slowly while the file `slow` exists, and pauses while `halt` exists."""

    def __init__(self, home):
        self.slow, self.halt, self.halted = (home / name for name in ("slow", "halt", "halted"))
        code = shutil.copytree(FIXTURES / "odd_cases", home / "paced")
        with (code / "__init__.py").open("a") as file:
            file.write(_PACED.format(**{name: str(path) for name, path in vars(self).items()}))
        self.params = {"t2t_usr_dir": str(code), "model": "paced_copier"}


class _Patient(httpx.HTTPTransport):
    """Retry the 503 that the server returns while SQLite is locked, as Prefect's client does."""

    def handle_request(self, request):
        for _ in range(30):
            if (response := super().handle_request(request)).status_code != 503:
                break
            response.read()
            time.sleep(0.5)
        return response


class PrefectServer:
    """A Prefect server process that keeps its port and database across restarts."""

    def __init__(self, home, port):
        self._home, self._port = home, port
        self.address = f"http://127.0.0.1:{port}/api"
        self.api = httpx.Client(base_url=self.address, timeout=60, transport=_Patient())

    def start(self):
        command = [sys.executable, "-m", "uvicorn", "--factory", f"--port={self._port}"]
        settings = {
            "PREFECT_HOME": str(self._home),
            "PREFECT_API_URL": self.address,
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
            "PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME": "PT15S",
        }
        with (self._home / "log").open("a") as log:
            self._process = GuardedProcess(
                [*command, "--host=127.0.0.1", "prefect.server.api.server:create_app"],
                settings,
                stdout=log,
                stderr=log,
            )

        def is_up():
            with suppress(httpx.TransportError):
                return self.api.get("/health").is_success

        wait_for(is_up, pause=0.3)

    def kill(self):
        self._process.kill()


@contextmanager
def prefect_server(home):
    """Yield a running Prefect server that stores its data in `home`."""
    with ExitStack() as stack:
        server = PrefectServer(home, *stack.enter_context(reserved_ports(1)))
        stack.enter_context(server.api)
        stack.callback(server.kill)
        server.start()
        yield server


def deploy(address, *words, status=0):
    """Run `t2tflow deploy` against `address` in this process, where Prefect is already imported."""
    with temporary_settings({PREFECT_API_URL: str(address)}):
        return t2tflow("deploy", *words, status=status)


def deployments(api):
    """Return the server's deployments by name."""
    return {found["name"]: found for found in api.post("/deployments/filter").json()}


def runs_of(api, deployment):
    """Return the flow runs of a deployment, ordered by expected start time."""
    wanted = {
        "deployments": {"id": {"any_": [deployment["id"]]}},
        "sort": "EXPECTED_START_TIME_ASC",
    }
    return api.post("/flow_runs/filter", json=wanted).json()


def run_now(api, deployment, parameters):
    """Start a run of the deployment, and return a function that reads the run's state."""
    path = f"/deployments/{deployment['id']}/create_flow_run"
    run = api.post(path, json={"parameters": parameters})
    assert run.is_success, run.text
    return lambda: api.get(f"/flow_runs/{run.json()['id']}").json()["state"]


def ending(state):
    """Wait until `state()` returns a final state, and return that state."""
    final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
    return wait_for(lambda: (now := state())["type"] in final and now, pause=0.5)
