"""Deadlines for connections. Uvicorn has one only for the silence after a response."""

import asyncio
import functools
import resource
from contextlib import suppress
from typing import Any, ClassVar

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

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
