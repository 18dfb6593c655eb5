"""Counts the usable CPU cores, and limits how many of them TensorFlow uses."""

import os
import sys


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
