"""The base class of the stand-in Kubernetes controllers."""

import threading
import traceback

import httpx


class Controller:
    """Call `reconcile` repeatedly in a thread, and keep going through API server outages."""

    pause = 0.25

    def __init__(self, plane):
        self.plane, self.is_paused, self._ended = plane, False, threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)
        self._thread.start()

    def _loop(self):
        while not self._ended.wait(self.pause):
            try:
                if not self.is_paused:
                    self.reconcile()
            except httpx.HTTPError:
                continue
            except Exception:
                traceback.print_exc()

    def close(self):
        self._ended.set()
        self._thread.join(60)
