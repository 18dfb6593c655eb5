"""The subprocess that talks to MLflow.

It runs one sync round for each request from the flow, and exits when the flow does.
"""

import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from queue import SimpleQueue

from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._reports.tracking.sender import RoundEnded


def _receive_requests(pipe: Connection, requests: SimpleQueue[tuple[str, str, str, bool]]) -> None:
    """Queue the requests from the flow, and end this process when the pipe closes."""
    try:
        while True:
            requests.put(pipe.recv())
    finally:
        # Exit at once. The flow's lock ended with the flow, so the next run may be syncing already.
        os._exit(0)


def _describe_error(error: BaseException) -> str:
    """Return a short description of an error, with a hint if authentication failed.

    MLflow wraps a failure to connect in several paragraphs about retries, so an underlying OS error
    is reported in its place.
    """
    root = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    cause = summarize_error(root if isinstance(root, OSError) and root.errno else error).rstrip(".")
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        cause += ". Check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and its password"
    return f"{cause}."


def main(pipe: Connection) -> None:
    """Run a sync round for each request on `pipe`, and send back its outcome."""
    requests: SimpleQueue[tuple[str, str, str, bool]] = SimpleQueue()
    threading.Thread(target=_receive_requests, args=(pipe, requests), daemon=True).start()
    sync: Callable[[], None] | None = None
    while request := requests.get():
        try:
            from t2tflow._reports.tracking.mirror import Mirror

            sync = sync or Mirror(*request, notify=pipe.send).sync
            sync()
        except Exception as error:
            pipe.send(RoundEnded(_describe_error(error)))
        else:
            pipe.send(RoundEnded(None))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
