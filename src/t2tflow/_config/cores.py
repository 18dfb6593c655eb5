"""Cores and threads: how many this process and TensorFlow may use, and work in the background."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def core_count() -> int:
    """Return the number of CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def thread_environment(cores: int) -> dict[str, str]:
    """Return the environment variables that size TensorFlow's thread pools for `cores` cores."""
    # An operation that waits on another task holds an inter-op thread, so one is too few.
    return {
        "TF_NUM_INTRAOP_THREADS": str(cores),
        "TF_NUM_INTEROP_THREADS": str(max(2, cores)),
        "OMP_NUM_THREADS": str(cores),
    }


def call_in_daemon_thread(function: Callable[[], Result]) -> Future[Result]:
    """Start `function` in a thread, and return a future for its result.

    Unlike a thread pool's, the thread does not hold up the process's exit if it never returns.
    """
    future: Future[Result] = Future()

    def call() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return future
