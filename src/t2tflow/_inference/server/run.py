"""Runs the server until it is asked to stop.

Deadlines for connections. Uvicorn has one only for the silence after a response.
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
from t2tflow._inference.engines.base import MOST_BATCHES_AT_ONCE
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.server.app import create_app
from t2tflow._inference.server.batching import Queues
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.service import Service
from t2tflow._inference.server.settings import Settings
from t2tflow._inference.server.versions import Say, Versions
from t2tflow._storage import Location
from t2tflow.errors import InputError

# Longer than a load balancer keeps an idle connection, so that this end is not the one to close it.
IDLE_SECONDS = 75
_MAX_CONNECTIONS = 4096
# The event loop serves nobody else while it parses what it has read from one connection.
_MAX_READ_BYTES = 16 << 10


@functools.cache
def _max_connections() -> int:
    """Raise the limit on open files, and return how many may be connections."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return min(_MAX_CONNECTIONS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class Connection(H11Protocol):
    """A connection that is closed when its client is too slow to send headers or to read.

    When there are too many, the one that has waited longest for its client makes room.
    """

    seconds: ClassVar[float]
    """How long a client has for each of the two."""
    _by_last_activity: ClassVar[dict["Connection", None]] = {}
    _timer: asyncio.TimerHandle | None = None
    _is_between_requests = False

    @classmethod
    def with_deadline(cls, seconds: float) -> type["Connection"]:
        return type(cls.__name__, (cls,), {"seconds": seconds})

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.max_size = _MAX_READ_BYTES
        if len(self._by_last_activity) >= _max_connections():
            waiting = (other for other in self._by_last_activity if other._waits_for_client())
            if oldest := next(waiting, None):
                oldest._abort()
        self._set_deadline(self.seconds)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clear_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_between_requests:
            self._is_between_requests = False
            self._set_deadline(self.seconds)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._is_between_requests = True
        self._set_deadline(self.seconds if self.flow.write_paused else IDLE_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._set_deadline(self.seconds)
        super().pause_writing()

    def _waits_for_client(self) -> bool:
        return self._owes_no_response() or self.conn.their_state is h11.SEND_BODY

    def _owes_no_response(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    def _set_deadline(self, seconds: float) -> None:
        self._clear_deadline()
        self._by_last_activity[self] = None
        self._timer = self.loop.call_later(seconds, self._expire)

    def _clear_deadline(self) -> None:
        self._by_last_activity.pop(self, None)
        if self._timer:
            self._timer.cancel()

    def _expire(self) -> None:
        # A request that has begun has deadlines of its own, and its response sets a new one here.
        if self._owes_no_response():
            self._abort()

    def _abort(self) -> None:
        self._clear_deadline()
        self.transport.abort()


def serve(place: Location, options: LoadOptions, settings: Settings, say: Say) -> None:
    """Returns after SIGTERM, once the requests in flight have been answered."""
    settings.require_protection()
    # Only the full install has Pillow, and only it can run an image model.
    if importlib.util.find_spec("PIL"):
        from t2tflow._inference.server.images import limit_pillow

        limit_pillow()
    with _bound(settings) as listener:
        metrics, stop = Metrics(), threading.Event()
        workers = min(options.threads.count or core_count(), MOST_BATCHES_AT_ONCE)
        threads = replace(options.threads, spare=max(1, workers // 2))
        versions = Versions(place, replace(options, threads=threads), metrics, say)
        queues = Queues(metrics, settings.max_queue)
        queues.ordinary.start(workers)
        queues.expensive.start(threads.spare)
        threading.Thread(target=versions.follow, args=(stop,), daemon=True).start()

        config = uvicorn.Config(
            create_app(
                Service(settings, versions, ThreadPoolExecutor(workers), queues, metrics, say)
            ),
            log_level="error",
            access_log=False,
            server_header=False,
            loop="asyncio",
            http=Connection.with_deadline(settings.timeout),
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
        say(f"Serving {settings.name} at {address}")
        try:
            server.run([listener])
        finally:
            stop.set()


def _bound(settings: Settings) -> socket.socket:
    """Before the model loads, so that a port in use is reported at once."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    # Named as TCP, or asyncio would leave Nagle's delay on.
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
