"""Runs the server until it is asked to stop."""

import importlib.util
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import uvicorn

from t2tflow._inference.engines.base import MOST_BATCHES_AT_ONCE
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.server.app import create_app
from t2tflow._inference.server.batching import Queues
from t2tflow._inference.server.connections import IDLE_SECONDS, Connection
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.service import Service
from t2tflow._inference.server.settings import Settings
from t2tflow._inference.server.versions import Say, Versions
from t2tflow._spec.cores import core_count
from t2tflow._storage import Location
from t2tflow.errors import InputError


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
