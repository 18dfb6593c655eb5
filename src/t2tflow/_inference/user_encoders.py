"""Runs an encoder class that a problem defines itself. It needs T2T, so it runs in a child process.

Each call sends one line of JSON to `_runtime.export.encoder_process`, and reads one line back.
"""

import json
import os
import selectors
import subprocess
import sys
import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2tflow._records.exports import Manifest
from t2tflow.errors import InputError, RunFailedError

_START_TIMEOUT_SECONDS = 300
_CALL_TIMEOUT_SECONDS = 60


class EncoderProcess:
    """A child process that holds the encoders of an export's problem. Threads may share one."""

    def __init__(self, export: Path, manifest: Manifest) -> None:
        """Start the child, and wait until its encoders have loaded. Raise `InputError` if they
        fail.

        The child is told which package to import, so that it is the one that the user has trusted.
        """
        self._lock = threading.Lock()
        arguments = (str(export), manifest.problem, manifest.usr_dir or "")
        self._child = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-B",
                "-m",
                "t2tflow._runtime.export.encoder_process",
                *arguments,
            ],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Ctrl-C is for the host to handle. The child ends when its input does.
            start_new_session=True,
        )
        weakref.finalize(self, _kill_and_wait, self._child)
        if error := self._read_reply(_START_TIMEOUT_SECONDS).get("error"):
            raise InputError(
                f"The encoder in {export} does not load. {error}",
                "Install what its code imports, or export anew.",
            )

    def call(self, feature: str, method: str, argument: str | list[int]) -> Any:
        """Call `method` of `feature`'s encoder in the child. Raise `ValueError` if it fails."""
        assert self._child.stdin
        with self._lock:
            if self._child.poll() is None:
                self._child.stdin.write(f"{json.dumps([feature, method, argument])}\n".encode())
                self._child.stdin.flush()
            reply = self._read_reply(_CALL_TIMEOUT_SECONDS)
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["result"]

    def _read_reply(self, timeout_seconds: float) -> dict[str, Any]:
        """Return the child's next reply. If none comes, kill it and raise `RunFailedError`."""
        assert self._child.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._child.stdout, selectors.EVENT_READ)
            line = self._child.stdout.readline() if selector.select(timeout_seconds) else b""
        if not line:
            self._child.kill()
            raise RunFailedError(
                f"The problem's own encoder has crashed, or did not reply in {timeout_seconds} s.",
                "Check its code, and load the model again.",
            )
        return dict(json.loads(line))


def _kill_and_wait(child: subprocess.Popen[bytes]) -> None:
    """Kill the child, close its pipes, and wait for it to exit."""
    with child:
        child.kill()


@dataclass(frozen=True)
class SubprocessEncoder:
    """The encoder of one feature, which forwards each call to an `EncoderProcess`."""

    process: EncoderProcess
    feature: str

    def encode(self, text: str) -> list[int]:
        return list(self.process.call(self.feature, "encode", text))

    def decode(self, ids: list[int]) -> str:
        return str(self.process.call(self.feature, "decode", ids))
