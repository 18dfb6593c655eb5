"""The flow's handle on the subprocess that talks to MLflow, and the messages that it sends back.

A subprocess can be killed if it hangs. It also keeps MLflow's global settings, output and import
out of the flow's process, which may be the user's and may use MLflow itself.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import metadata
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NamedTuple

from t2tflow._storage import Location
from t2tflow.errors import InputError


class RequestStarted(NamedTuple):
    """A message that a request to the server is starting, which restarts the request timeout."""

    upload_bytes: int = 0


class LogLine(NamedTuple):
    """A message with a line for the flow's log."""

    text: str


class RoundEnded(NamedTuple):
    """A message that a sync round has ended, with the reason if it failed."""

    failure: str | None


_REQUEST_TIMEOUT_SECONDS = 20
_ROUND_TIMEOUT_SECONDS = 120
_STARTUP_TIMEOUT_SECONDS = 60
# An upload gets the extra time that it would take at this speed.
_MIN_UPLOAD_BYTES_PER_SECOND = 1e6
_DEFAULT_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # A blind retry could create a duplicate run. The next round checks the server first.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def require_client() -> None:
    """Raise `InputError` unless the client of MLflow 3 or later is installed.

    Every variant of MLflow 3 includes the `mlflow-skinny` distribution.
    """
    try:
        version = metadata.version("mlflow-skinny")
    except metadata.PackageNotFoundError:
        version = None

    if version is None or int(version.partition(".")[0]) < 3:
        state = f"{version} is installed" if version else "it is not installed"
        raise InputError(
            f"--mlflow needs the client of MLflow 3, and {state}.",
            "Install the extra: pip install 't2tflow[mlflow]'. `make install` has it.",
        )


def _request_timeout() -> int:
    """Return the seconds to wait for one request: MLflow's own setting, up to an hour, if set."""
    given = os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", "")
    return min(int(given), 3600) if given.isdecimal() else _REQUEST_TIMEOUT_SECONDS


class SyncTimeoutError(Exception):
    """A request to MLflow, or a whole sync round, took too long."""


class Sender:
    """Runs sync rounds with MLflow in a subprocess, which it starts on demand."""

    def __init__(
        self,
        uri: str,
        directory: Location | None,
        serving_dir: Location | None,
        log: Callable[[str], None],
        *,
        share_examples: bool = False,
    ) -> None:
        self._request = (uri, str(directory or ""), str(serving_dir or ""), share_examples)
        self._log = log
        self._subprocess: tuple[subprocess.Popen[bytes], Connection] | None = None

    def send(self) -> str | None:
        """Run one sync round, and return why it failed, or None if it succeeded.

        Raises `SyncTimeoutError` if the server hangs.
        """
        try:
            _, pipe = self._subprocess = self._subprocess or _start_subprocess()
            pipe.send(self._request)
            return self._wait_for_round(pipe)
        except (OSError, EOFError) as error:
            self.close()
            return f"The process that sends to it has ended: {error!r}"
        except SyncTimeoutError:
            self.close()
            raise

    def _wait_for_round(self, pipe: Connection) -> str | None:
        """Relay log lines until the round ends, and return its failure, or None.

        Raises `SyncTimeoutError` if a request or the round takes too long. Uploads extend both
        limits.
        """
        request_timeout = _request_timeout()
        message_timeout = float(_STARTUP_TIMEOUT_SECONDS)
        round_timeout = float(max(_ROUND_TIMEOUT_SECONDS, request_timeout))
        began = time.monotonic()
        while (remaining := began + round_timeout - time.monotonic()) > 0 and pipe.poll(
            min(message_timeout, remaining)
        ):
            match pipe.recv():
                case RequestStarted(size):
                    message_timeout = request_timeout + size / _MIN_UPLOAD_BYTES_PER_SECOND
                    round_timeout += message_timeout - request_timeout
                case LogLine(text):
                    self._log(text)
                case RoundEnded(failure):
                    return str(failure) if failure else None

        if remaining < message_timeout:
            raise SyncTimeoutError(f"The sync had not finished after {round_timeout:.0f} s.")

        raise SyncTimeoutError(f"It gave no answer for {message_timeout:.0f} s.")

    def close(self) -> None:
        """Kill the subprocess, if it is running."""
        started, self._subprocess = self._subprocess, None
        if started:
            # The pipe closes when its last reader lets go of it.
            process, _ = started
            process.kill()
            process.wait()


def _start_subprocess() -> tuple[subprocess.Popen[bytes], Connection]:
    """Start the subprocess that talks to MLflow, and return it with a pipe to it."""
    parent_end, child_end = Pipe()
    with child_end:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "t2tflow._reports.tracking", str(child_end.fileno())],
            env=_DEFAULT_ENVIRONMENT | dict(os.environ),
            pass_fds=[child_end.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # The subprocess must survive Ctrl-C, to report the end of the run.
            start_new_session=True,
        )

    return process, parent_end
