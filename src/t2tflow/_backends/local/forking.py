"""Starts the runtime quickly by forking a server that has already imported TensorFlow.

One fork server serves all flows of this process. `_runtime/fork_server.py` is its implementation.
Where a fork would behave differently from a new process, a new process is started instead.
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
from t2tflow._config.requests import CLUSTER_ENVIRONMENT, NO_TUNING_VARIABLE

_PYTHON = (sys.executable, "-P", "-m")
# The environment variables that the loader, Python, NumPy and TensorFlow read once, at start-up.
_READ_AT_IMPORT = re.compile(
    r"(?!TF_CONFIG$|TF_NUM_INT|TF_USE_LEGACY_KERAS$|GRPC_POLL_STRATEGY$)"
    r"(LD_|GLIBC_|MALLOC_|PYTHON|LANG|LC_|TZ$|TMPDIR$|NPY_|OPENBLAS_|PROTOCOL_BUFFERS_|GRPC_"
    r"|TF_|XLA_|ONEDNN_|DNNL_|KERAS_|AUTOGRAPH_|NO_GCE_CHECK$|T2TFLOW_AUTOGRAPH$)"
)


def _inherited_state(environment: Mapping[str, str]) -> object:
    """Return the start-up state that a fork takes from the server and cannot change.

    A fork is equivalent to a new process only if this value is the same for both.
    """
    variables = {name: value for name, value in environment.items() if _READ_AT_IMPORT.match(name)}
    search_path = environment.get("PYTHONPATH", "/").split(os.pathsep)
    inherited = re.findall(
        r"(?m)^(?:Umask|Uid|Gid|Cpus_allowed):.*", Path("/proc/self/status").read_text()
    )
    limits = Path("/proc/self/limits").read_text()
    return variables, [Path(entry).absolute() for entry in search_path], inherited, limits


class _ForkServer:
    """The fork server's process, and the socket on which it receives requests."""

    def __init__(self) -> None:
        # gRPC may choose its polling strategy at import. Only clusters use gRPC, so set theirs.
        environment = runtime_environment(Speed()) | CLUSTER_ENVIRONMENT
        self.inherited_state = _inherited_state(os.environ | environment)
        self.requests, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.requests.setblocking(False)
        with server_end:
            self.process = GuardedProcess(
                (*_PYTHON, "t2tflow._runtime.fork_server", str(server_end.fileno())),
                environment,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[server_end.fileno()],
            )

    def close(self) -> None:
        """Kill the server and close its socket."""
        self.process.kill()
        self.requests.close()


_lock = threading.Lock()
# Keyed by process id, because a fork of the flow's process must not use its parent's server.
_servers: dict[int, _ForkServer] = {}


def _get_server() -> _ForkServer:
    """Return this process's fork server, starting one if none is running."""
    with _lock:
        server = _servers.get(os.getpid())
        if server is None or server.process.poll() is not None:
            if server:
                server.close()
            server = _servers[os.getpid()] = _ForkServer()
        return server


@atexit.register
def _close_server() -> None:
    """Stop this process's fork server, if it has one."""
    if server := _servers.pop(os.getpid(), None):
        server.close()


def prewarm_fork_server() -> None:
    """On Linux, start the fork server so that its imports are done before the first job."""
    if sys.platform == "linux":
        _get_server()


class ForkedProcess:
    """A runtime process that the fork server starts, with the interface of `GuardedProcess`.

    Its `pid` is None until the server has finished importing. If the server fails before it forks,
    an ordinary subprocess is started instead.
    """

    def __init__(
        self,
        server: _ForkServer,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Sequence[IO[bytes]],
    ) -> None:
        self.pid: int | None = None
        self._status: int | None = None
        self._command = command
        self._environment = {**os.environ, **environment}
        self._streams = [os.dup(stream.fileno()) for stream in streams]
        self._fallback: GuardedProcess | None = None
        self._group = GuardedGroup()
        self._replies, server_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # If sending fails, the reply socket closes, and `poll` falls back to a new process.
        with server_end, contextlib.suppress(OSError), tempfile.TemporaryFile("w+") as file:
            request = {
                "command": command,
                "environment": self._environment,
                "directory": str(Path.cwd()),
                "group": self._group.id,
            }
            json.dump(request, file)
            file.seek(0)
            socket.send_fds(
                server.requests, [b"."], [file.fileno(), server_end.fileno(), *self._streams]
            )

    def poll(self) -> int | None:
        """Return the process's exit status, or None while it is starting or running."""
        while not self._fallback and self._status is None and self._has_reply(0):
            self._read_reply()
        return self._fallback.poll() if self._fallback else self._status

    def _has_reply(self, seconds: float) -> bool:
        """Return True if the server replies, or closes the socket, within `seconds`."""
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        return bool(poller.poll(seconds * 1000))

    def _read_reply(self) -> None:
        """Read one reply: first the process id, and later the exit status.

        An empty reply means that the server has died.
        """
        reply = self._replies.recv(32)
        if reply and self.pid is None:
            self.pid = int(reply)
        elif reply:
            self._status = int(reply)
        elif self.pid is None:
            # The server has failed. If an import is the cause, a new process will report it.
            self._group.kill()
            stdout, stderr = self._streams
            self._fallback = GuardedProcess(
                self._command, self._environment, stdout=stdout, stderr=stderr
            )
            self.pid = self._fallback.pid
        else:
            # The server died after the fork, and only it could report the exit status.
            self._group.kill()
            self._status = -signal.SIGKILL

    def send_signal(self, number: int) -> None:
        """Send a signal to the process, if it has been forked and is still running."""
        if self.poll() is None and self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def defer_kill(self, pid: int, seconds: int) -> None:
        """If this process ends, let the child live while `pid` does, for up to `seconds`."""
        (self._fallback or self._group).defer_kill(pid, seconds)

    def kill(self) -> None:
        """Kill the process and all that it started. If it is not yet forked, it never runs."""
        self._group.kill()
        if self._fallback:
            self._fallback.kill()
        elif self.pid is not None and self._status is None and self._has_reply(REAP_SECONDS):
            self._read_reply()
        if self._status is None:
            self._status = -signal.SIGKILL
        self._replies.close()
        while self._streams:
            os.close(self._streams.pop())


def start_process(
    command: Sequence[str], environment: Mapping[str, str], *, stdout: IO[bytes], stderr: IO[bytes]
) -> ForkedProcess | GuardedProcess:
    """Start `command` as a fork of the fork server where that is safe, and else as a subprocess."""
    full_environment = {**os.environ, **environment}
    may_fork = (
        sys.platform == "linux"
        and tuple(command[:-1]) == (*_PYTHON, "t2tflow._runtime")
        # CUDA does not survive a fork.
        and full_environment.get("CUDA_VISIBLE_DEVICES") == ""
        and NO_TUNING_VARIABLE not in full_environment
    )
    if may_fork and (server := _get_server()).inherited_state == _inherited_state(full_environment):
        return ForkedProcess(server, command, environment, (stdout, stderr))
    return GuardedProcess(command, environment, stdout=stdout, stderr=stderr)
