"""An encoder class of a problem's own. It needs T2T, and so runs in a process apart.

Each call is a line of JSON to `_runtime.export.encoder_process`, and a line back.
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

_START_SECONDS, _CALL_SECONDS = 300, 60


class EncoderProcess:
    def __init__(self, export: Path, manifest: Manifest) -> None:
        """The child is told which package to import, so it is the one that the user agreed to."""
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
        weakref.finalize(self, _end, self._child)
        if error := self._reply(_START_SECONDS).get("error"):
            raise InputError(
                f"The encoder in {export} does not load. {error}",
                "Install what its code imports, or export anew.",
            )

    def call(self, feature: str, method: str, argument: str | list[int]) -> Any:
        assert self._child.stdin
        with self._lock:
            if self._child.poll() is None:
                self._child.stdin.write(f"{json.dumps([feature, method, argument])}\n".encode())
                self._child.stdin.flush()
            reply = self._reply(_CALL_SECONDS)
        if "error" in reply:
            raise ValueError(reply["error"])
        return reply["result"]

    def _reply(self, seconds: float) -> dict[str, Any]:
        assert self._child.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._child.stdout, selectors.EVENT_READ)
            line = self._child.stdout.readline() if selector.select(seconds) else b""
        if not line:
            self._child.kill()
            raise RunFailedError(
                f"The problem's own encoder has crashed, or gave no answer in {seconds} s.",
                "Check its code, and load the model again.",
            )
        return dict(json.loads(line))


def _end(child: subprocess.Popen[bytes]) -> None:
    with child:
        child.kill()


@dataclass(frozen=True)
class OwnEncoder:
    process: EncoderProcess
    feature: str

    def encode(self, text: str) -> list[int]:
        return list(self.process.call(self.feature, "encode", text))

    def decode(self, ids: list[int]) -> str:
        return str(self.process.call(self.feature, "decode", ids))
