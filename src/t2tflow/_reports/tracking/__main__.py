"""The sending process. It makes a round for each request, and ends when the flow does."""

import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from queue import SimpleQueue

from t2tflow._diagnostics.explanations import summarize
from t2tflow._reports.tracking.sender import Ended


def _listen(pipe: Connection, requests: SimpleQueue[tuple[str, str, str, bool]]) -> None:
    try:
        while True:
            requests.put(pipe.recv())
    finally:
        # At once: with the flow its lock is gone, and the next run may be sending already.
        os._exit(0)


def _cause(error: BaseException) -> str:
    """MLflow wraps a failure to connect in several paragraphs about retries."""
    root = error
    while inner := root.__cause__ or root.__context__:
        root = inner
    cause = summarize(root if isinstance(root, OSError) and root.errno else error).rstrip(".")
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
        cause += ". Check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and its password"
    return f"{cause}."


def main(pipe: Connection) -> None:
    requests: SimpleQueue[tuple[str, str, str, bool]] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, requests), daemon=True).start()
    make_round: Callable[[], None] | None = None
    while request := requests.get():
        try:
            from t2tflow._reports.tracking.mirror import Mirror

            make_round = make_round or Mirror(*request, tell=pipe.send).make_round
            make_round()
        except Exception as error:
            pipe.send(Ended(_cause(error)))
        else:
            pipe.send(Ended(None))


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
