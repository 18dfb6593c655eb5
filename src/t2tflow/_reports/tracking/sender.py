"""The process that talks to MLflow, as the flow sees it.

A process, since one that hangs can be ended. It also keeps MLflow's global settings, its output
and its import apart from the flow, which may be the user's and use MLflow itself.

What the sending process tells the flow during a round.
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


class Asking(NamedTuple):
    """A request to the server begins."""

    upload_bytes: int = 0


class Line(NamedTuple):
    text: str


class Ended(NamedTuple):
    failure: str | None


_REQUEST_SECONDS, _ROUND_SECONDS, _START_SECONDS = 20, 120, 60
_SLOWEST_BYTES_PER_SECOND = 1e6
_UNLESS_SET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # A request that is repeated blindly may make a second run. The next round looks first.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
}


def require_client() -> None:
    """MLflow 3 of any size comes with this distribution."""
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


def _patience() -> int:
    given = os.environ.get("MLFLOW_HTTP_REQUEST_TIMEOUT", "")
    return min(int(given), 3600) if given.isdecimal() else _REQUEST_SECONDS


class NoAnswerError(Exception):
    pass


class Sender:
    def __init__(
        self,
        uri: str,
        directory: Location | None,
        serving_dir: Location | None,
        say: Callable[[str], None],
        *,
        share_examples: bool = False,
    ) -> None:
        self._request = (uri, str(directory or ""), str(serving_dir or ""), share_examples)
        self._say = say
        self._started: tuple[subprocess.Popen[bytes], Connection] | None = None

    def send(self) -> str | None:
        """One round, and why it failed. A server that hangs raises `NoAnswerError`."""
        try:
            _, pipe = self._started = self._started or _start()
            pipe.send(self._request)
            return self._await_end(pipe)
        except (OSError, EOFError) as error:
            self.close()
            return f"The process that sends to it has ended: {error!r}"
        except NoAnswerError:
            self.close()
            raise

    def _await_end(self, pipe: Connection) -> str | None:
        patience = _patience()
        wait, allowed = float(_START_SECONDS), float(max(_ROUND_SECONDS, patience))
        began = time.monotonic()
        while (left := began + allowed - time.monotonic()) > 0 and pipe.poll(min(wait, left)):
            match pipe.recv():
                case Asking(size):
                    wait = patience + size / _SLOWEST_BYTES_PER_SECOND
                    allowed += wait - patience
                case Line(text):
                    self._say(text)
                case Ended(failure):
                    return str(failure) if failure else None
        if left < wait:
            raise NoAnswerError(f"It had not taken everything after {allowed:.0f} s.")
        raise NoAnswerError(f"It gave no answer for {wait:.0f} s.")

    def close(self) -> None:
        started, self._started = self._started, None
        if started:
            # The pipe closes when its last reader lets go of it.
            started[0].kill()
            started[0].wait()


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "t2tflow._reports.tracking", str(theirs.fileno())],
            env=_UNLESS_SET | dict(os.environ),
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # After Ctrl-C it has the end of the run to report.
            start_new_session=True,
        )
    return process, ours
