"""Starts the runtime as a fork of a server that has done its imports, where that is safe.

One server serves all flows of this process. `_runtime/fork_server.py` is the other side.
"""

import atexit
import contextlib
import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from t2tflow._backends.local.process import REAP_SECONDS, GuardedGroup, GuardedProcess
from t2tflow._config.job import runtime_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import CLUSTER_ENVIRONMENT, UNTUNED

_PYTHON = (sys.executable, "-P", "-m")
# What the loader, Python, NumPy and TensorFlow read once, as they start.
_READ_AT_IMPORT = re.compile(
    r"(?!TF_CONFIG$|TF_NUM_INT|TF_USE_LEGACY_KERAS$|GRPC_POLL_STRATEGY$)"
    r"(LD_|GLIBC_|MALLOC_|PYTHON|LANG|LC_|TZ$|TMPDIR$|NPY_|OPENBLAS_|PROTOCOL_BUFFERS_|GRPC_"
    r"|TF_|XLA_|ONEDNN_|DNNL_|KERAS_|AUTOGRAPH_|NO_GCE_CHECK$|T2TFLOW_AUTOGRAPH$)"
)


def _fixed_at_start(environment: Mapping[str, str]) -> object:
    """All that a fork takes from the server, where a new process would take it from this one."""
    variables = {name: value for name, value in environment.items() if _READ_AT_IMPORT.match(name)}
    search_path = environment.get("PYTHONPATH", "/").split(os.pathsep)
    inherited = re.findall(
        r"(?m)^(?:Umask|Uid|Gid|Cpus_allowed):.*", Path("/proc/self/status").read_text()
    )
    limits = Path("/proc/self/limits").read_text()
    return variables, [Path(entry).absolute() for entry in search_path], inherited, limits


class _Server:
    def __init__(self) -> None:
        # gRPC may settle on its way of polling at import, and only clusters use it.
        environment = runtime_environment(Speed()) | CLUSTER_ENVIRONMENT
        self.fixed = _fixed_at_start(os.environ | environment)
        self.requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.requests.setblocking(False)
        with theirs:
            self.process = GuardedProcess(
                (*_PYTHON, "t2tflow._runtime.fork_server", str(theirs.fileno())),
                environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def close(self) -> None:
        self.process.kill()
        self.requests.close()


_lock = threading.Lock()
# By process id: a fork of the flow's process must not take over its parent's server.
_servers: dict[int, _Server] = {}


def _server() -> _Server:
    with _lock:
        server = _servers.get(os.getpid())
        if server is None or server.process.poll() is not None:
            if server:
                server.close()
            server = _servers[os.getpid()] = _Server()
        return server


@atexit.register
def _close_server() -> None:
    if server := _servers.pop(os.getpid(), None):
        server.close()


def warm_up() -> None:
    if sys.platform == "linux":
        _server()


class ForkedProcess:
    """Guarded like any other child. It has no `pid` until the server has finished importing."""

    def __init__(
        self,
        server: _Server,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Sequence[IO[bytes]],
    ) -> None:
        self.pid: int | None = None
        self._status: int | None = None
        self._command, self._environment = command, {**os.environ, **environment}
        self._streams = [os.dup(stream.fileno()) for stream in streams]
        self._plain: GuardedProcess | None = None
        self._group = GuardedGroup()
        self._replies, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # If this does not arrive, the replies end at once, and `poll` does without the server.
        with theirs, contextlib.suppress(OSError), tempfile.TemporaryFile("w+") as file:
            request = {
                "command": command,
                "environment": self._environment,
                "directory": str(Path.cwd()),
                "group": self._group.id,
            }
            json.dump(request, file)
            file.seek(0)
            socket.send_fds(
                server.requests, [b"."], [file.fileno(), theirs.fileno(), *self._streams]
            )

    def poll(self) -> int | None:
        while not self._plain and self._status is None and self._has_reply(0):
            self._take_reply()
        return self._plain.poll() if self._plain else self._status

    def _has_reply(self, seconds: float) -> bool:
        waiting = select.poll()
        waiting.register(self._replies, select.POLLIN)
        return bool(waiting.poll(seconds * 1000))

    def _take_reply(self) -> None:
        """The server sends the process's id, and later its exit status."""
        reply = self._replies.recv(32)
        if reply and self.pid is None:
            self.pid = int(reply)
        elif reply:
            self._status = int(reply)
        elif self.pid is None:
            # The server has failed. If the imports are why, a plain process will say so.
            self._group.kill()
            stdout, stderr = self._streams
            self._plain = GuardedProcess(
                self._command, self._environment, stdout=stdout, stderr=stderr
            )
            self.pid = self._plain.pid
        else:
            # Without the server, nobody could tell how the process ends.
            self._group.kill()
            self._status = -signal.SIGKILL

    def send_signal(self, number: int) -> None:
        if self.poll() is None and self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def spare_for(self, pid: int, seconds: int) -> None:
        (self._plain or self._group).spare_for(pid, seconds)

    def kill(self) -> None:
        """End the process and all that it started. One that is yet to be forked never runs."""
        self._group.kill()
        if self._plain:
            self._plain.kill()
        elif self.pid is not None and self._status is None and self._has_reply(REAP_SECONDS):
            self._take_reply()
        if self._status is None:
            self._status = -signal.SIGKILL
        self._replies.close()
        while self._streams:
            os.close(self._streams.pop())


def start_process(
    command: Sequence[str], environment: Mapping[str, str], *, stdout: IO[bytes], stderr: IO[bytes]
) -> ForkedProcess | GuardedProcess:
    whole = {**os.environ, **environment}
    may_fork = (
        sys.platform == "linux"
        and tuple(command[:-1]) == (*_PYTHON, "t2tflow._runtime")
        # CUDA does not survive a fork.
        and whole.get("CUDA_VISIBLE_DEVICES") == ""
        and UNTUNED not in whole
    )
    if may_fork and (server := _server()).fixed == _fixed_at_start(whole):
        return ForkedProcess(server, command, environment, (stdout, stderr))
    return GuardedProcess(command, environment, stdout=stdout, stderr=stderr)
