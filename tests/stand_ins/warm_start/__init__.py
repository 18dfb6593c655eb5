"""One real fork server that all commands and pods of a test process share.

Importing TensorFlow in each of them would take a third of the suite's time. They still get the real
runtime, in their own process group. Tests of how the runtime starts opt out by resetting
PYTHONPATH.
"""

import ctypes
import importlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import TAG
from t2tflow._backends.local.process import GuardedProcess
from t2tflow._config.job import runtime_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import CLUSTER_ENVIRONMENT

_NO_TAG = "0" * 32


@contextmanager
def shared_fork_server():
    """Start the server, and yield a directory that redirects runtimes to it via PYTHONPATH."""
    with (
        tempfile.TemporaryDirectory() as home,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as requests,
    ):
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), home)
        requests.bind(f"{home}/requests")
        server = GuardedProcess(
            [
                sys.executable,
                "-P",
                "-c",
                f"from {__name__} import serve; serve({requests.fileno()})",
            ],
            runtime_environment(Speed())
            | CLUSTER_ENVIRONMENT
            | {TAG: _NO_TAG, "PYTHONPATH": os.pathsep.join(sys.path)},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[requests.fileno()],
        )
        requests.close()
        try:
            yield home
        finally:
            server.kill()


def serve(descriptor):
    """Run the fork server on the socket with this file descriptor."""
    from t2tflow._runtime import fork_server

    getenv, take_environment = ctypes.CDLL(None).getenv, fork_server._take_environment
    getenv.restype = ctypes.c_void_p
    tag_in_proc = getenv(TAG.encode())

    def take_tag_too(environment):
        """Also overwrite the tag in /proc, by which the harness finds a command's processes."""
        ctypes.memmove(tag_in_proc, environment.get(TAG, _NO_TAG).encode(), len(_NO_TAG))
        take_environment(environment)

    fork_server._take_environment = take_tag_too
    importlib.import_module("google.cloud.storage")
    fork_server._import_everything()
    fork_server._Server(socket.socket(fileno=descriptor)).serve()
