"""Imports TensorFlow and Tensor2Tensor once, and forks a runtime for each request.

A request is four descriptors: a file of JSON, a socket for the replies, and the runtime's standard
output and error. The replies are its process id and, later, its exit status. Threads do not
survive a fork, so this process must never make a session or run an operation.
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

_DESCRIPTORS = 4


def _import_everything() -> None:
    # Collecting would write to every object's page, in each fork.
    gc.disable()
    speedups.before_imports()
    compat.install()
    for request in get_args(Request):
        pkgutil.resolve_name(request.handler)
    gc.freeze()


class _Server:
    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests
        self._replies: dict[int, socket.socket] = {}
        self._wake, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno())
        signal.signal(signal.SIGCHLD, lambda _number, _frame: None)

    def serve(self) -> None:
        waiting = select.poll()
        for source in (self._requests, self._wake):
            waiting.register(source, select.POLLIN)
        while True:
            if self._wake.fileno() in dict(waiting.poll()):
                self._wake.recv(4096)
                self._report_exits()
                continue
            _, descriptors, _, _ = socket.recv_fds(self._requests, 1, _DESCRIPTORS)
            if not descriptors:
                return
            self._fork(*descriptors)

    def _fork(self, request_file: int, reply_socket: int, stdout: int, stderr: int) -> None:
        with os.fdopen(request_file) as file:
            request = json.load(file)
        replies = socket.socket(fileno=reply_socket)
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for own in (self._requests, self._wake, self._waker, replies, *self._replies.values()):
                own.close()
            _become_runtime(request, stdout, stderr)
        os.close(stdout)
        os.close(stderr)
        self._replies[pid] = replies
        try:
            # The child joins too. Whichever comes first, it is guarded before its id is known.
            # This call is refused if the child has already joined and started another program.
            with contextlib.suppress(PermissionError):
                os.setpgid(pid, request["group"])
            replies.send(b"%d" % pid)
        except OSError:
            os.kill(pid, signal.SIGKILL)

    def _report_exits(self) -> None:
        for pid in list(self._replies):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with self._replies.pop(pid) as replies, contextlib.suppress(OSError):
                    replies.send(b"%d" % os.waitstatus_to_exitcode(status))


def _become_runtime(request: dict[str, Any], stdout: int, stderr: int) -> NoReturn:
    try:
        os.setpgid(0, request["group"])
        for given, standard in ((stdout, 1), (stderr, 2)):
            os.dup2(given, standard)
            os.close(given)
        os.chdir(request["directory"])
        _take_environment(request["environment"])
        sys.orig_argv, sys.argv[1:] = request["command"], request["command"][-1:]
        importlib.invalidate_caches()
        # Python's `random` does this by itself.
        importlib.import_module("numpy.random").seed()
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _take_environment(environment: dict[str, str]) -> None:
    threads = environment.get("OMP_NUM_THREADS", "")
    if threads.isdecimal() and threads != os.environ.get("OMP_NUM_THREADS"):
        _set_blas_threads(int(threads))
    legacy_keras = os.environ["TF_USE_LEGACY_KERAS"]
    os.environ.clear()
    os.environ.update(environment, TF_USE_LEGACY_KERAS=legacy_keras)


def _set_blas_threads(count: int) -> None:
    """NumPy's and SciPy's OpenBLAS have read the variable already."""
    for path in set(re.findall(r"/.*libscipy_openblas.*", Path("/proc/self/maps").read_text())):
        for name in ("scipy_openblas_set_num_threads", "scipy_openblas_set_num_threads64_"):
            with contextlib.suppress(OSError, AttributeError):
                getattr(ctypes.CDLL(path), name)(count)


if __name__ == "__main__":
    _import_everything()
    _Server(socket.socket(fileno=int(sys.argv[1]))).serve()
    os._exit(0)
