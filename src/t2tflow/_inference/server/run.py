"""Runs the HTTP server until it is asked to stop.

The module also adds deadlines to connections, since Uvicorn has one only for the idle time after a
response.
"""

import asyncio
import functools
import importlib.util
import resource
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from t2tflow._config.cores import core_count
from t2tflow._inference.engines.base import MAX_CONCURRENT_BATCHES
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.server.app import create_app
from t2tflow._inference.server.batching import Queues
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.service import Service
from t2tflow._inference.server.settings import ServerSettings
from t2tflow._inference.server.versions import LogFunction, VersionWatcher
from t2tflow._storage import Location
from t2tflow.errors import InputError

# Longer than a load balancer keeps an idle connection, so that this end is not the one to close it.
IDLE_SECONDS = 75
_MAX_CONNECTIONS = 4096
# The event loop serves nobody else while it parses what it has read from one connection.
_MAX_READ_BYTES = 16 << 10


@functools.cache
def _max_connections() -> int:
    """Raise the limit on open files, and return the maximum number of connections."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return min(_MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class DeadlineConnection(H11Protocol):
    """A connection that is closed when its client is too slow to send headers or to read.

    When there are too many connections, the one that has waited longest for its client is closed.
    """

    timeout_seconds: ClassVar[float]
    """How long a client has to send its headers, and how long to read a response."""
    _by_last_activity: ClassVar[dict["DeadlineConnection", None]] = {}
    _timer: asyncio.TimerHandle | None = None
    _is_between_requests = False

    @classmethod
    def with_deadline(cls, seconds: float) -> type["DeadlineConnection"]:
        """Return a subclass with the timeout `seconds`, since Uvicorn takes a class."""
        return type(cls.__name__, (cls,), {"timeout_seconds": seconds})

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.max_size = _MAX_READ_BYTES
        if len(self._by_last_activity) >= _max_connections():
            waiting = (other for other in self._by_last_activity if other._waits_for_client())
            if oldest := next(waiting, None):
                oldest._abort()
        self._set_deadline(self.timeout_seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_between_requests:
            self._is_between_requests = False
            self._set_deadline(self.timeout_seconds)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_between_requests = True
        self._set_deadline(self.timeout_seconds if self.flow.write_paused else IDLE_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._set_deadline(self.timeout_seconds)
        super().pause_writing()

    def _waits_for_client(self) -> bool:
        """Return True if the connection is idle, or waits for the client to send or read."""
        return self._owes_no_response() or self.conn.their_state is h11.SEND_BODY

    def _owes_no_response(self) -> bool:
        """Return True if no request is in progress, or the client is not reading its response."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    def _set_deadline(self, seconds: float) -> None:
        """Restart the timer, and mark this connection as the most recently active."""
        self._clear_deadline()
        self._by_last_activity[self] = None
        self._timer = self.loop.call_later(seconds, self._on_deadline)

    def _clear_deadline(self) -> None:
        """Cancel the timer, and remove this connection from the activity order."""
        self._by_last_activity.pop(self, None)
        if self._timer:
            self._timer.cancel()

    def _on_deadline(self) -> None:
        """Close the connection when its timer fires, unless the server still owes a response."""
        # A request that has begun has deadlines of its own, and its response sets a new one here.
        if self._owes_no_response():
            self._abort()

    def _abort(self) -> None:
        """Close the connection at once, and discard any buffered output."""
        self._clear_deadline()
        self.transport.abort()


def serve(
    model_location: Location, options: LoadOptions, settings: ServerSettings, log: LogFunction
) -> None:
    """Serve the newest model at `model_location` over HTTP, and switch to newer ones as they
    appear.

    This returns after SIGTERM, once the requests in flight have been completed.
    """
    settings.require_protection()
    # Only the full install has Pillow, and only it can run an image model.
    if importlib.util.find_spec("PIL"):
        from t2tflow._inference.server.images import limit_pillow

        limit_pillow()
    with _bind_socket(settings) as listener:
        metrics = Metrics()
        stop = threading.Event()
        workers = min(options.threads.count or core_count(), MAX_CONCURRENT_BATCHES)
        threads = replace(options.threads, extra_batches=max(1, workers // 2))
        versions = VersionWatcher(model_location, replace(options, threads=threads), metrics, log)
        queues = Queues(metrics, settings.max_queue)
        queues.ordinary.start(workers)
        queues.expensive.start(threads.extra_batches)
        threading.Thread(target=versions.watch, args=(stop,), daemon=True).start()

        config = uvicorn.Config(
            create_app(
                Service(settings, versions, ThreadPoolExecutor(workers), queues, metrics, log)
            ),
            log_level="error",
            access_log=False,
            server_header=False,
            loop="asyncio",
            http=DeadlineConnection.with_deadline(settings.timeout),
            ws="none",
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=int(2 * settings.timeout) + 1,
        )
        server = uvicorn.Server(config)
        # Uvicorn has a handler of its own while it runs, and calls this one when it has finished.
        signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
        listener.listen(config.backlog)
        host, port = listener.getsockname()[:2]
        address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        log(f"Serving {settings.name} at {address}")
        try:
            server.run([listener])
        finally:
            stop.set()


def _bind_socket(settings: ServerSettings) -> socket.socket:
    """Return a socket that is bound to the configured host and port, or raise `InputError`.

    This runs before the model loads, so that a port in use is reported at once.
    """
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    # Without an explicit IPPROTO_TCP, asyncio would leave Nagle's algorithm on.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((settings.host, settings.port))
    except (OSError, TypeError) as error:
        listener.close()
        raise InputError(
            f"Port {settings.port} of {settings.host!r} cannot be listened on: {error}.",
            "Choose another --port, or a --host that is an address of this machine.",
        ) from None
    return listener
