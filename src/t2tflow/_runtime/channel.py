"""The channel on which the runtime sends events to the flow, as lines of JSON."""

import os
import signal
import sys
import threading
import time
from typing import NoReturn

from t2tflow._config.job import Event, Heartbeat, Notice

_HEARTBEAT_SECONDS = 0.5
# Hands the count of computed batches to the new process in `Channel.restart_process`.
_EARLIER_BATCHES_VARIABLE = "T2TFLOW_EARLIER_BATCHES"


class StoppedError(Exception):
    """The process was asked to stop before its work was done."""


class Channel:
    """Sends events to the flow on the process's original standard output.

    Creating it redirects standard output to standard error, which is the replica's log, and starts
    a thread that sends heartbeats.
    """

    def __init__(self) -> None:
        self.heartbeat = Heartbeat(batches=int(os.environ.pop(_EARLIER_BATCHES_VARIABLE, 0)))
        """The current progress. Handlers update its fields, and the thread sends it."""
        self.stop_requested: int | None = None
        """The number of the signal that asked the process to stop, or None."""
        self._lock = threading.Lock()
        self._stream = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
        # Whatever T2T or the user's code prints belongs in the log.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        threading.Thread(target=self._send_heartbeats, daemon=True).start()

    def send(self, event: Event) -> None:
        """Send an event to the flow. Any thread may call this."""
        with self._lock:
            print(event.model_dump_json(), file=self._stream, flush=True)

    def note(self, text: str, *, warning: bool = False) -> None:
        """Write a message to the replica's log, and have the flow show it to the user."""
        print(text, file=sys.stderr, flush=True)
        self.send(Notice(text=text, warning=warning))

    def defer_stop_signals(self) -> None:
        """Make SIGINT and SIGTERM set `stop_requested` instead of ending the process."""

        def request_stop(number: int, _frame: object) -> None:
            self.stop_requested = number

        signal.signal(signal.SIGTERM, request_stop)
        signal.signal(signal.SIGINT, request_stop)

    def restart_process(self, variables: dict[str, str]) -> NoReturn:
        """Replace this process with a new one that has the same process id, request and channel.

        `variables` are added to the new process's environment.
        """
        batches = {_EARLIER_BATCHES_VARIABLE: str(self.heartbeat.batches)}
        with self._lock:
            os.dup2(self._stream.fileno(), sys.stdout.fileno())
            os.execve(sys.executable, sys.orig_argv, os.environ | variables | batches)

    def _send_heartbeats(self) -> None:
        while True:
            self.send(self.heartbeat)
            time.sleep(_HEARTBEAT_SECONDS)
