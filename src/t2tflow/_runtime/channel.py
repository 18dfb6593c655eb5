"""The runtime's line to the flow: events on what was standard output."""

import os
import signal
import sys
import threading
import time
from typing import NoReturn

from t2tflow._config.job import Event, Heartbeat, Notice

_HEARTBEAT_SECONDS = 0.5
# Those of the process that this one has replaced.
_BATCHES = "T2TFLOW_EARLIER_BATCHES"


class Channel:
    def __init__(self) -> None:
        self.heartbeat = Heartbeat(batches=int(os.environ.pop(_BATCHES, 0)))
        self.stop_requested: int | None = None
        """The signal that asked for it."""
        self._lock = threading.Lock()
        self._out = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
        # Whatever T2T or the user's code prints belongs in the log.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def send(self, event: Event) -> None:
        with self._lock:
            print(event.model_dump_json(), file=self._out, flush=True)

    def note(self, text: str, *, warning: bool = False) -> None:
        print(text, file=sys.stderr, flush=True)
        self.send(Notice(text=text, warning=warning))

    def defer_stop_signals(self) -> None:
        """From now on, SIGINT and SIGTERM only set `stop_requested`."""

        def request_stop(number: int, _frame: object) -> None:
            self.stop_requested = number

        signal.signal(signal.SIGTERM, request_stop)
        signal.signal(signal.SIGINT, request_stop)

    def start_over(self, variables: dict[str, str]) -> NoReturn:
        """Replace this process with a new one that has the same id, request and channel."""
        batches = {_BATCHES: str(self.heartbeat.batches)}
        with self._lock:
            os.dup2(self._out.fileno(), sys.stdout.fileno())
            os.execve(sys.executable, sys.orig_argv, os.environ | variables | batches)

    def _send_heartbeats(self) -> None:
        while True:
            self.send(self.heartbeat)
            time.sleep(_HEARTBEAT_SECONDS)


class StoppedError(Exception):
    """The process was asked to stop before its work was done."""
