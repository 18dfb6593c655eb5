"""Runs `t2tflow` in the background and watches it from outside. The tests use this too."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import psutil

T2TFLOW = (sys.executable, "-m", "t2tflow")
# Nothing but loopback: no analytics, and no look-up of Google's or Amazon's metadata server.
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


def wait_for(find: Callable[[], T | None], seconds: float = 240, pause: float = 0.05) -> T:
    deadline = time.monotonic() + seconds
    while not (found := find()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing came of {find} in {seconds} s")
        time.sleep(pause)
    return found


def read_status(output_dir: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError):
        return dict(json.loads((output_dir / "t2tflow" / "status.json").read_text())["result"])
    return {"stages": {}, "replicas": [], "global_step": None}


def replica_in(status: dict[str, Any], name: str) -> dict[str, Any]:
    found = (r for r in status["replicas"] if f"{r['role']}-{r['index']}" == name)
    return next(found, {"pid": None, "steps": 0, "restarts": 0})


class Background:
    """A command, with every process that descends from it."""

    def __init__(
        self,
        *words: object,
        env: Mapping[str, str] | None = None,
        program: Sequence[str] = T2TFLOW,
        cwd: Path | None = None,
    ) -> None:
        self._tag = uuid.uuid4().hex
        self._files = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._files.name, name) for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [*program, *map(str, words)],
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
            ended, found = self.process.poll() is not None, find()
            if ended and not found:
                raise RuntimeError(f"the command ended first:\n{self.stderr}")
            return found

        return wait_for(find_while_running, seconds, pause)

    def wait(self) -> int:
        return self.process.wait(400)

    def result(self) -> dict[str, Any]:
        """The JSON of a command that has to succeed."""
        if self.wait():
            raise RuntimeError(f"the command failed:\n{self.stderr}")
        return dict(json.loads(self.stdout))

    def processes(self) -> list[psutil.Process]:
        """Found by an inherited variable, which an orphan keeps."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(TAG) == self._tag:
                    found.append(process)
        return found

    def leaves_nothing(self) -> bool:
        with suppress(TimeoutError):
            return wait_for(lambda: not self.processes(), seconds=10)
        return False
