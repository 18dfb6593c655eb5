"""The status that the leader signals to its cluster.

It has a module of its own because parameter servers read it, and they do not import T2T.
"""

from enum import IntEnum


class TrainingStatus(IntEnum):
    """Whether training is still running, or how it ended."""

    RUNNING = 0
    FINISHED = 1
    FAILED = 2
    STOPPED = 3
