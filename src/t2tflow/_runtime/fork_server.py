"""Imports TensorFlow and Tensor2Tensor once, and forks a runtime process for each request.

A request is four file descriptors: a JSON file, a socket for the replies, and the runtime's
standard output and standard error. The replies are the runtime's process id and, later, its exit
status. Threads do not survive a fork, so this process must never create a session or run an op.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import pkgutil
import re
import select
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn, get_args

from t2tflow._config.requests import Request
from t2tflow._runtime import compat, speedups
from t2tflow._runtime.__main__ import main

_DESCRIPTORS_PER_REQUEST = 4


def _import_everything() -> None:
    """Import TensorFlow, T2T and every request handler, so that the forks do not have to."""
    # Garbage collection would write to every object's memory page, which each fork then copies.
    gc.disable()
    speedups.set_environment()
    compat.install()
    for request in get_args(Request):
        pkgutil.resolve_name(request.handler)
    gc.freeze()


class _Server:
    """Forks a child for each request on a socket, and reports each child's id and exit status."""

    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._replies: dict[int, socket.socket] = {}
        """Maps the process id of each running child to its reply socket."""
        # SIGCHLD writes to this socket pair, which wakes the poll in `serve`.
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        signal.set_wakeup_fd(self._wakeup_writer.fileno())
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)

    def serve(self) -> None:
        """Handle requests until the other end closes the socket."""
        poller = select.poll()
        for source in (self._requests, self._wakeup_reader):
            poller.register(source, select.POLLIN)

        while True:
            if self._wakeup_reader.fileno() in dict(poller.poll()):
                self._wakeup_reader.recv(4096)
                self._report_exits()
                continue
            _, descriptors, _, _ = socket.recv_fds(self._requests, 1, _DESCRIPTORS_PER_REQUEST)
            if not descriptors:
                return
            self._fork(*descriptors)

    def _fork(self, request_file: int, reply_socket: int, stdout: int, stderr: int) -> None:
        """Fork a runtime for one request, and reply with its process id.

        The child is killed if it cannot join its process group or the reply cannot be sent.
        """
        with os.fdopen(request_file) as file:
            request = json.load(file)

        replies = socket.socket(fileno=reply_socket)
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (
                self._requests,
                self._wakeup_reader,
                self._wakeup_writer,
                replies,
                *self._replies.values(),
            ):
                inherited.close()
            _run_in_child(request, stdout, stderr)

        os.close(stdout)
        os.close(stderr)
        self._replies[pid] = replies
        try:
            # The child also joins the process group itself. Whichever call comes first, the child
            # is in the guarded group before the client learns its id.
            # This call is refused if the child has already joined and started another program.
            with contextlib.suppress(PermissionError):
                os.setpgid(pid, request["group"])
            replies.send(b"%d" % pid)
        except OSError:
            os.kill(pid, signal.SIGKILL)

    def _report_exits(self) -> None:
        """Send the exit status of each child that has ended, and close its reply socket."""
        for pid in list(self._replies):
            exited_pid, status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                with self._replies.pop(pid) as replies, contextlib.suppress(OSError):
                    replies.send(b"%d" % os.waitstatus_to_exitcode(status))


def _run_in_child(request: dict[str, Any], stdout: int, stderr: int) -> NoReturn:
    """Adopt the request's process group, output, directory and environment, and run `main`."""
    try:
        os.setpgid(0, request["group"])
        for descriptor, standard in ((stdout, 1), (stderr, 2)):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        os.chdir(request["directory"])
        _take_environment(request["environment"])
        sys.orig_argv = request["command"]
        sys.argv[1:] = request["command"][-1:]
        importlib.invalidate_caches()
        # Python's `random` reseeds itself after a fork, but NumPy does not.
        importlib.import_module("numpy.random").seed()
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _take_environment(environment: dict[str, str]) -> None:
    """Replace this process's environment variables, except for the choice of Keras version."""
    threads = environment.get("OMP_NUM_THREADS", "")
    if threads.isdecimal() and threads != os.environ.get("OMP_NUM_THREADS"):
        _set_blas_threads(int(threads))
    legacy_keras = os.environ["TF_USE_LEGACY_KERAS"]
    os.environ.clear()
    os.environ.update(environment, TF_USE_LEGACY_KERAS=legacy_keras)


def _set_blas_threads(count: int) -> None:
    """Set the thread count of NumPy's and SciPy's OpenBLAS.

    Both read OMP_NUM_THREADS when they were loaded, before the fork.
    """
    for path in set(re.findall(r"/.*libscipy_openblas.*", Path("/proc/self/maps").read_text())):
        for name in ("scipy_openblas_set_num_threads", "scipy_openblas_set_num_threads64_"):
            with contextlib.suppress(OSError, AttributeError):
                getattr(ctypes.CDLL(path), name)(count)


if __name__ == "__main__":
    _import_everything()
    _Server(socket.socket(fileno=int(sys.argv[1]))).serve()
    os._exit(0)
