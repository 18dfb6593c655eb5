"""The cores that this process may use, and the variables that keep TensorFlow to some of them."""

import os
import sys


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads(cores: int) -> dict[str, str]:
    # An operation that waits on another task holds an inter-op thread, so one is too few.
    return {
        "TF_NUM_INTRAOP_THREADS": str(cores),
        "TF_NUM_INTEROP_THREADS": str(max(2, cores)),
        "OMP_NUM_THREADS": str(cores),
    }
