"""Turn a starting fork server or runtime into a relay to the shared fork server."""

import os
import sys


def _connect():
    import socket

    server = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    server.connect(os.path.join(os.path.dirname(__file__), "requests"))  # noqa: PTH118, PTH120
    return socket, server


def _relay_requests():
    socket, server = _connect()
    requests = socket.socket(fileno=int(sys.orig_argv[4]))
    while descriptors := socket.recv_fds(requests, 1, 4)[1]:
        socket.send_fds(server, [b"."], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    os._exit(0)


def _relay_runtime():
    import json
    import signal
    import tempfile

    socket, server = _connect()
    replies, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with theirs, tempfile.TemporaryFile("w+") as file:
        place = {"directory": os.path.abspath("."), "group": os.getpgrp()}  # noqa: PTH100
        json.dump({"command": sys.orig_argv, "environment": dict(os.environ), **place}, file)
        file.seek(0)
        socket.send_fds(server, [b"."], [file.fileno(), theirs.fileno(), 1, 2])
    pid = int(replies.recv(32))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: os.kill(pid, number))
    status = int(replies.recv(32))
    if status < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


_MODULE = sys.orig_argv[3] if sys.orig_argv[1:3] == ["-P", "-m"] else None
_NEEDS_OWN_IMPORTS = {"T2TFLOW_NO_TUNING", "T2TFLOW_AUTOGRAPH"} & os.environ.keys()
if _MODULE == "t2tflow._runtime.fork_server":
    _relay_requests()
elif _MODULE == "t2tflow._runtime" and not _NEEDS_OWN_IMPORTS:
    _relay_runtime()
