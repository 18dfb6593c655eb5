"""The base of all distributed strategies, and training with asynchronous or synchronous updates.

Trainers coordinate through `Signal`s on the first host. The leader sets a control signal that lets
the followers work, and each follower reports in a progress signal of its own.
"""

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._runtime.distributed.link import CLUSTER_ERRORS, ClusterLink, TrainingEndedError
from t2tflow._runtime.distributed.server import Signal, status_signal
from t2tflow._runtime.training.batches import BatchRunner
from t2tflow._runtime.training.ending import TrainingStatus
from t2tflow._runtime.training.gradients import (
    GradientPipeline,
    Gradients,
    create_buffer,
    write_buffer,
)
from t2tflow._runtime.training.strategy import Strategy
from t2tflow.errors import InputError, RunFailedError

# The value of a follower's progress signal once it has joined. Before that it is 0.
_PRESENT = 1
# How long an asynchronous leader waits for the followers, so that even a short run is shared.
_STARTUP_WAIT_SECONDS = 15.0
# How long the leader waits for steps that followers have claimed, since a follower may have died.
_STRAGGLER_SECONDS = 0.5
# The same wait before the run's last checkpoint.
_LAST_STRAGGLER_SECONDS = 15.0


class DistributedStrategy(Strategy):
    """A strategy for a cluster, in which the leader coordinates followers through signals."""

    transient_errors: tuple[type[Exception], ...] = CLUSTER_ERRORS

    def __init__(self, link: ClusterLink, settings_digest: int) -> None:
        """Create the signals. `settings_digest` covers the settings that trainers must share."""
        self.link = link
        self._settings_digest = settings_digest
        self._started_at = time.monotonic()
        self.trainer_index = link.role.trainer_index or 0
        self.num_trainers = len(link.role.trainers)
        self._never_seen = set(range(1, self.num_trainers))
        with tf.container(link.container):
            self._leader_digest = self.create_signal("terms")
            self._status_signals = [status_signal(host) for host in link.hosts]
            # Followers do nothing while this is 0.
            self.control_signal = self.create_signal("gate")
            self.progress_signals = [
                self.create_signal(f"mark_{trainer_index}")
                for trainer_index in range(self.num_trainers)
            ]
            self._schedule_end_signal = self.create_signal("schedule_end")
        self.schedule_end = self._schedule_end_signal.variable

    def set_schedule_end(self, session: Any, step: int) -> None:
        self._schedule_end_signal.set(session, step)

    def create_signal(self, name: str) -> Signal:
        """Add a signal on the first host to the graph."""
        return Signal(f"t2tflow_{name}", self.link.hosts[0])

    @contextmanager
    def build_scope(self) -> Iterator[None]:
        """Place the variables that are created in this context on the cluster's hosts."""
        with tf.container(self.link.container), tf.device(self.link.device_function()):
            yield

    def session(self) -> Any:
        """Return a context manager for a new session on the cluster."""
        return self.link.session()

    def recover_from(self, error: Exception) -> None:
        """Pause before a new session. Raise `RunFailedError` if the outage lasts too long."""
        self.link.recover_from(error)

    def pause_followers(self, session: Any) -> None:
        """Clear the control signal, so that the followers start no more batches."""
        self.control_signal.set(session, 0)

    def reset(self, session: Any) -> None:
        """Pause the followers, and initialize all signals for a new session."""
        self.pause_followers(session)
        for signal in self.progress_signals:
            signal.set(session, 0)
        self._leader_digest.set(session, self._settings_digest)
        # These are set last, because followers take them as proof that all signals are set.
        for signal in self._status_signals:
            signal.set(session, TrainingStatus.RUNNING)

    def read_progress(self, session: Any) -> list[int]:
        """Return each trainer's progress signal, and remember which trainers have joined."""
        # Every host is read, or the loss of one without progress signals would go unnoticed.
        groups = (self.progress_signals, self._status_signals)
        progress, _ = session.run([[signal.variable for signal in group] for group in groups])
        self._never_seen -= {index for index, value in enumerate(progress) if value}
        return list(progress)

    def absent_trainers(self, session: Any) -> str:
        """Return the comma-separated names of the trainers that have never joined."""
        self.read_progress(session)
        return ", ".join(map(self.link.trainer_name, sorted(self._never_seen)))

    def wait_for_all_trainers(self, session: Any) -> None:
        """Wait until every trainer has joined. Raise `RunFailedError` if one takes too long."""
        self.link.wait(lambda: self.absent_trainers(session), since=self._started_at)

    def end(self, session: Any, status: TrainingStatus) -> None:
        """Publish the final status on every host, ignoring the loss of the cluster."""
        with suppress(*CLUSTER_ERRORS):
            for signal in self._status_signals:
                signal.set(session, status)

    def release(self) -> None:
        """Free this run's variables on bare servers."""
        self.link.release()

    def join(self, session: Any) -> None:
        """As a follower, wait until the leader has set up the cluster.

        Raise `InputError` if this trainer's settings differ from the leader's.
        """
        is_set_up = self._status_signals[0].is_initialized
        self.link.wait(lambda: None if session.run(is_set_up) else "the leader")
        if self._leader_digest.get(session) != self._settings_digest:
            raise InputError(
                "This replica's problem, model, hparams, cluster, --ps-gpu, --freeze, --sync or "
                "--all-reduce is not the leader's.",
                "Give every trainer the same options.",
            )

    def poll_leader(self, session: Any) -> tuple[int, int]:
        """As a follower, report presence, and return the control signal and own progress signal.

        Raise `TrainingEndedError` if training has finished, and `RunFailedError` if the leader has
        failed or was stopped.
        """
        signals = (
            self._status_signals[0],
            self.control_signal,
            self.progress_signals[self.trainer_index],
        )
        status, control, progress = session.run([signal.variable for signal in signals])
        if status == TrainingStatus.FINISHED:
            raise TrainingEndedError
        if progress == 0:
            self.progress_signals[self.trainer_index].set(session, _PRESENT)
        if status != TrainingStatus.RUNNING:
            # The leader's own error report should reach the flow first.
            time.sleep(3)
            raise RunFailedError(
                f"The leader has {TrainingStatus(status).name.lower()}.", "Its log says why."
            )
        return int(control), int(progress)

    @abstractmethod
    def follow(self, runner: BatchRunner) -> None:
        """As a follower, wait until the leader allows a step, and compute this trainer's part."""


class AsynchronousStrategy(DistributedStrategy):
    """Asynchronous updates, in which each trainer applies its own gradient.

    The leader releases the steps up to the next checkpoint, and a trainer claims one before it
    computes it. That makes the step count exact, and keeps the followers from running far ahead of
    a leader that is down.
    """

    def __init__(
        self, link: ClusterLink, settings_digest: int, last_step: int, *, starts_together: bool
    ) -> None:
        super().__init__(link, settings_digest)
        self._last_step = last_step
        self._must_wait_for_followers = starts_together
        # The control signal counts up to 0 from minus the number of released steps.
        with tf.device(self.control_signal.variable.device):
            self._claim_step_op = tf.count_up_to(self.control_signal.variable, 0)
        self._released_until: int | None = None
        self._exhausted_at: float | None = None

    def reset(self, session: Any) -> None:
        """Initialize the signals, and forget which steps were released."""
        super().reset(session)
        self._released_until = None

    def lead(self, runner: BatchRunner, step: int, checkpoint_step: int) -> None:
        """Release the steps up to `checkpoint_step`, and compute one of them.

        When all are claimed, wait a while for the followers, and then compute any that are missing.
        """
        session = runner.session
        if self._must_wait_for_followers:
            self._must_wait_for_followers = False
            self._wait_for_followers_to_start(session)
        if self._released_until != checkpoint_step:
            self._released_until = checkpoint_step
            self._exhausted_at = None
            self.control_signal.set(session, step - checkpoint_step)
            if (
                self.absent_trainers(session)
                and time.monotonic() - self._started_at > self.link.patience
            ):
                self.wait_for_all_trainers(session)
        if self._exhausted_at is None and not self._claim_step(session):
            self._exhausted_at = time.monotonic()

        is_last = checkpoint_step == self._last_step
        grace = _LAST_STRAGGLER_SECONDS if is_last else _STRAGGLER_SECONDS
        grace += 3 * runner.step_seconds
        if self._exhausted_at and time.monotonic() - self._exhausted_at < grace:
            time.sleep(0.005)
        else:
            runner.compute(runner.graph.train_op)

    def follow(self, runner: BatchRunner) -> None:
        """Wait until a released step can be claimed, and compute it."""
        session = runner.session

        def waiting_for() -> str | None:
            control, _ = self.poll_leader(session)
            return None if control < 0 and self._claim_step(session) else "the leader"

        self.link.wait(waiting_for)
        runner.compute(runner.graph.train_op)

    def _claim_step(self, session: Any) -> bool:
        """Claim one of the released steps. Return False if none is left."""
        try:
            session.run(self._claim_step_op)
        except tf.errors.OutOfRangeError:
            return False
        return True

    def _wait_for_followers_to_start(self, session: Any) -> None:
        """Wait until all followers have joined, but at most `_STARTUP_WAIT_SECONDS`."""
        deadline = time.monotonic() + _STARTUP_WAIT_SECONDS

        def waiting_for() -> str | None:
            return None if time.monotonic() > deadline else self.absent_trainers(session)

        self.link.wait(waiting_for, timeout=2 * _STARTUP_WAIT_SECONDS)


class SynchronousStrategy(DistributedStrategy):
    """Synchronous updates, in which each step applies the mean of all trainers' gradients.

    Each trainer has a gradient buffer beside every variable. It fills its buffers and sets its
    progress signal to the number of the round. When all signals match, the leader applies the mean
    and opens the next round. Nothing is queued or accumulated, so a trainer that dies just fills
    its buffers again, and no trainer waits for a token after the last step.
    """

    def __init__(self, link: ClusterLink, settings_digest: int, pipeline: GradientPipeline) -> None:
        super().__init__(link, settings_digest)
        self._pipeline = pipeline
        self._round = 0
        self._write_gradients_op: Any = None
        pipeline.add_stage("--sync", self._average_over_trainers)

    def _average_over_trainers(self, own: Gradients) -> Gradients:
        """Build the op that fills this trainer's buffers, and return the weighted mean of all."""
        writes = [own.loss]
        sums = []
        parts = [*own.weighted_values(), own.weight]
        # The scalar weight belongs to no model variable, so its buffers go beside a signal.
        variables = [*own.variables, self.control_signal.variable]
        for part, variable in zip(parts, variables, strict=True):
            buffers = [
                create_buffer(
                    f"slot_{index}/{variable.op.name}", variable, variable.shape, part.dtype
                )
                for index in range(self.num_trainers)
            ]
            writes.append(write_buffer(buffers[self.trainer_index], part))
            with tf.colocate_with(variable):
                sums.append(tf.add_n(buffers))

        self._write_gradients_op = tf.group(writes)
        return own.with_weighted_means(sums[:-1], sums[-1])

    def reset(self, session: Any) -> None:
        """Initialize the signals, and start counting rounds from a random number."""
        super().reset(session)
        # A late progress signal from before a recovery must not match one of the new rounds.
        self._round = 2**62 + secrets.randbits(61)

    def lead(self, runner: BatchRunner, step: int, checkpoint_step: int) -> None:
        """Open a round, compute the leader's gradient, wait for the others and apply the mean."""
        session = runner.session
        self._round += 1
        self.control_signal.set(session, self._round)
        runner.compute(self._write_gradients_op)

        def waiting_for() -> str:
            progress = self.read_progress(session)
            late = (
                index for index in range(1, self.num_trainers) if progress[index] != self._round
            )
            return ", ".join(map(self.link.trainer_name, late))

        self.link.wait(waiting_for)
        session.run(self._pipeline.apply_op)

    def follow(self, runner: BatchRunner) -> None:
        """Wait for a new round, write this trainer's gradient, and report the round as done."""

        def waiting_for() -> str | None:
            self._round, progress = self.poll_leader(runner.session)
            return "the leader" if self._round in (0, progress) else None

        self.link.wait(waiting_for)
        runner.compute(self._write_gradients_op)
        self.progress_signals[self.trainer_index].set(runner.session, self._round)
