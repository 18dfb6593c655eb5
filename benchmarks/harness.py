"""Runs `t2tflow` offline, and watches it from outside. The tests use this too."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
STANDALONE = ROOT / "benchmarks" / "standalone"
USR_DIRS = ROOT / "benchmarks" / "usr_dirs"

T2TFLOW = (sys.executable, "-m", "t2tflow")
# A tiny model that can sleep through its batches, so that a run lasts long enough and costs little.
COPIER_MODEL = (
    f"--t2t-usr-dir={FIXTURES / 'odd_cases'}",
    "--problem=letters",
    "--model=copier",
    "--hparams-set=copier_small",
)
# Only loopback is used: no analytics, and no look-up of Google's or Amazon's metadata server.
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}
NO_AWS_FILES = dict.fromkeys(
    ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull
)
# The environment variable by which `Background` recognizes the processes of its command.
TAG = "T2TFLOW_HARNESS_TAG"

T = TypeVar("T")


def go_offline(prefect_home: Path) -> None:
    """Keep this process and its children away from the user's set-up and the network."""
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "MLFLOW_"))]:
        del os.environ[name]
    prefect_home.mkdir(parents=True, exist_ok=True)
    os.environ.update(OFFLINE, PREFECT_HOME=str(prefect_home), KUBECONFIG=os.devnull)
    os.environ["T2TFLOW_CACHE"] = str(prefect_home / "t2tflow-cache")
    os.environ.update(NO_AWS_FILES)
    # Nothing listens there, so an address that no server was started for goes nowhere.
    os.environ["STORAGE_EMULATOR_HOST"] = os.environ["AWS_ENDPOINT_URL"] = "http://127.0.0.1:9"


def prepare_work_dir(path: Path) -> Path:
    """Create a benchmark's work directory, go offline, and return the absolute path.

    Call this before importing Prefect, which reads its settings once.
    """
    work = path.resolve()
    go_offline(work / "prefect")
    return work


def run_t2tflow(*arguments: object, stdin: str | None = None) -> str:
    """Run a `t2tflow` command that has to succeed, and return its standard output."""
    command = [*T2TFLOW, *map(str, arguments)]
    return subprocess.check_output(command, input=stdin, encoding="utf-8")


def run_json(subcommand: str, *arguments: object) -> dict[str, Any]:
    """Run a `t2tflow` command with `--json`, and return its result."""
    return dict(json.loads(run_t2tflow(subcommand, "--json", *arguments)))


def predict(model: object, inputs: Iterable[object], *options: str) -> list[str]:
    """Return the prediction of `t2tflow predict` for each input."""
    lines = "".join(f"{line}\n" for line in inputs)
    return run_t2tflow("predict", model, *options, stdin=lines).split("\n")[:-1]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Path:
    """Write a CSV file, and return its path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def wait_for(find: Callable[[], T | None], seconds: float = 240, pause: float = 0.05) -> T:
    """Poll `find` until it returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{find} found nothing in {seconds} s")
        time.sleep(pause)
    return found


def read_status(output_dir: Path) -> dict[str, Any]:
    """Return the status of the run in `output_dir`, which is empty until the run has begun."""
    with suppress(FileNotFoundError):
        return dict(json.loads((output_dir / "t2tflow" / "status.json").read_text())["result"])
    return {"stages": {}, "replicas": [], "global_step": None}


def replica_name(replica: dict[str, Any]) -> str:
    """Return the name of a replica in a run's status, such as `worker-0`."""
    return f"{replica['role']}-{replica['index']}"


def replica_in(status: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a replica's status, with placeholder values if it has not started yet."""
    found = (replica for replica in status["replicas"] if replica_name(replica) == name)
    return next(found, {"pid": None, "steps": 0, "restarts": 0})


class Background:
    """A command that runs in the background. On exit, it is killed with all its descendants."""

    def __init__(
        self,
        *arguments: object,
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = T2TFLOW,
        cwd: Path | None = None,
    ) -> None:
        self._tag = uuid.uuid4().hex
        self._files = tempfile.TemporaryDirectory()
        self._out = Path(self._files.name, "out")
        self._err = Path(self._files.name, "err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*program, *map(str, arguments)],
                cwd=cwd,
                env={**os.environ, **(env or {}), TAG: self._tag},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait(30)
        self._files.cleanup()

    @property
    def stdout(self) -> str:
        return self._out.read_text()

    @property
    def stderr(self) -> str:
        return self._err.read_text()

    def until(self, find: Callable[[], T | None], pause: float = 0.05, seconds: float = 240) -> T:
        """Wait for something that should happen while the command runs."""

        def find_while_running() -> T | None:
            ended = self.process.poll() is not None
            found = find()
            if ended and not found:
                raise RuntimeError(f"the command ended first:\n{self.stderr}")
            return found

        return wait_for(find_while_running, seconds, pause)

    def wait(self) -> int:
        """Wait for the command to end, and return its exit status."""
        return self.process.wait(400)

    def result(self) -> dict[str, Any]:
        """Wait for the command to succeed, and return the JSON that it printed."""
        if self.wait():
            raise RuntimeError(f"the command failed:\n{self.stderr}")
        return dict(json.loads(self.stdout))

    def processes(self) -> list[psutil.Process]:
        """Return the command's processes, found by an inherited variable that orphans keep."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(TAG) == self._tag:
                    found.append(process)
        return found

    def leaves_nothing(self) -> bool:
        """Return True if all of the command's processes end within ten seconds."""
        with suppress(TimeoutError):
            return wait_for(lambda: not self.processes(), seconds=10)
        return False
