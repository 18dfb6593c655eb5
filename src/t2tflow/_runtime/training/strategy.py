"""The interface through which the leader takes training steps, alone or with other trainers."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._runtime.training.batches import BatchRunner
from t2tflow._runtime.training.ending import TrainingStatus


class TrainerLostError(Exception):
    """The cluster has lost a trainer and must form again. The leader still has the variables."""


class Strategy(ABC):
    """Decides how training steps are computed. The defaults suit a trainer without followers."""

    transient_errors: tuple[type[Exception], ...] = ()
    """After one of these errors, training resumes from the last checkpoint in a new session."""
    schedule_end: Any
    """The integer tensor with the step at which the learning rate schedule ends."""

    @abstractmethod
    def set_schedule_end(self, session: Any, step: int) -> None:
        """As the leader, set `schedule_end` for all trainers."""

    @abstractmethod
    def session(self) -> AbstractContextManager[Any]:
        """Return a context manager for a new session."""

    @abstractmethod
    def lead(self, runner: BatchRunner, step: int, checkpoint_step: int) -> None:
        """Do the leader's next unit of work, normally one step from the global step `step`.

        No trainer goes past `checkpoint_step`, at which the next checkpoint is due.
        """

    def build_scope(self) -> AbstractContextManager[None]:
        """Return the context in which to add the model to the graph."""
        return nullcontext()

    def recover_from(self, error: Exception) -> None:
        """Prepare for a new session after a transient error, or raise if that is not possible."""
        raise error

    def reset(self, session: Any) -> None:
        """Make the followers wait while the leader sets the variables."""

    def pause_followers(self, session: Any) -> None:
        """Keep the followers from starting any more batches."""

    def wait_for_all_trainers(self, session: Any) -> None:
        """Wait for any trainer that has not joined yet, and fail if it does not."""

    def end(self, session: Any, status: TrainingStatus) -> None:
        """Tell the followers and servers that training has ended, and how."""

    def release(self) -> None:
        """Free what the run holds outside this process."""


class SingleTrainer(Strategy):
    """Trains in a local session, without a cluster."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self.schedule_end = tf.Variable(0, dtype=tf.int64, trainable=False, collections=[])

    def set_schedule_end(self, session: Any, step: int) -> None:
        self.schedule_end.load(step, session)

    def session(self) -> Any:
        return tf.Session(config=self._config)

    def lead(self, runner: BatchRunner, step: int, checkpoint_step: int) -> None:
        """Run one training step."""
        runner.compute(runner.graph.train_op)
