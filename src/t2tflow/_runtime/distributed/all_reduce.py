"""Synchronous training by all-reduce, in which every trainer holds all variables.

Each follower writes a random identity to the leader, which admits them all and broadcasts its
variables. The leader then opens one round at a time. A round sums the gradients into buffers, and
only then applies their mean, so an interrupted round has changed no weight.

TensorFlow's collective ops cannot take in a new process. So when a trainer is lost, the leader
saves a checkpoint, and each process that had been admitted replaces itself with a new one.
"""

import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from t2tflow._config.cores import call_in_daemon_thread
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.distributed import nccl
from t2tflow._runtime.distributed.link import CLUSTER_ERRORS, ClusterLink
from t2tflow._runtime.distributed.server import Signal
from t2tflow._runtime.distributed.strategies import DistributedStrategy
from t2tflow._runtime.training.batches import BatchRunner
from t2tflow._runtime.training.ending import TrainingStatus
from t2tflow._runtime.training.gradients import (
    GradientPipeline,
    Gradients,
    create_buffer,
    write_buffer,
)
from t2tflow._runtime.training.strategy import TrainerLostError
from t2tflow.errors import RunFailedError

LEADER_TASK = "/job:worker/replica:0/task:0"
# TensorFlow's keys for the groups of devices that take part in a collective op.
_CPU_GROUP_KEY = 1
_GPU_GROUP_KEY = 2
# Gradients are summed in buckets that are large enough to saturate a network, and small enough to
# be sent while the rest is computed.
_WEIGHTS_PER_BUCKET = 1 << 22
# Holds "STEP COUNT": the step at which the trainers last restarted, and how often they did there.
_RESTARTS_VARIABLE = "T2TFLOW_BREAKS"
_POLL_SECONDS = 0.5
# How long a collective op may take, beyond three usual steps, before it counts as waiting.
_STEP_GRACE_SECONDS = 5.0
# How long the leader stays up after publishing the final status.
_LINGER_SECONDS = 0.5


class Collectives:
    """Builds the ops with which trainers sum their gradients and share the leader's variables."""

    def __init__(self, num_trainers: int, *, leads: bool, on_gpu: bool) -> None:
        self._num_trainers = num_trainers
        self._leads = leads
        self._on_gpu = on_gpu
        # Every trainer builds the same operations in the same order, so their keys agree.
        self._instance_keys = itertools.count(1)
        self.sum_gradients_op: Any = None

    def average_over_trainers(self, own: Gradients) -> Gradients:
        """Build `sum_gradients_op`, and return the weighted mean of the sums that it stores."""
        parts = [own.weight, *own.weighted_values()]
        shapes = [tf.TensorShape([]), *(variable.shape for variable in own.variables)]
        sizes = [shape.num_elements() for shape in shapes]
        sums = {}
        writes = [own.loss]
        with tf.device("/device:GPU:0" if self._on_gpu else "/device:CPU:0"):
            for bucket in _group_into_buckets(sizes):
                flat = [tf.reshape(tf.to_float(parts[index]), [sizes[index]]) for index in bucket]
                # The first entry of `writes` is the loss, and the others are earlier buckets.
                previous_write = [writes[-1]] if len(writes) > 1 else []
                total = self._all_reduce(tf.concat(flat, 0), after=previous_write)
                buffer = create_buffer(f"bucket_{len(writes)}", total, total.shape, tf.float32)
                writes.append(write_buffer(buffer, total))

                chunks = tf.split(buffer, [sizes[index] for index in bucket])
                for index, chunk in zip(bucket, chunks, strict=True):
                    sums[index] = tf.cast(tf.reshape(chunk, shapes[index]), parts[index].dtype)

        self.sum_gradients_op = tf.group(writes)
        return own.with_weighted_means([sums[index] for index in range(1, len(parts))], sums[0])

    def _all_reduce(self, values: Any, after: list[Any]) -> Any:
        """Return the sum of `values` over all trainers, computed after the ops in `after`."""
        group, hint = (_GPU_GROUP_KEY, "nccl") if self._on_gpu else (_CPU_GROUP_KEY, "ring")
        # NCCL hangs unless all trainers start their collective ops in the same order.
        with tf.control_dependencies(after):
            return collective_ops.all_reduce(
                values,
                self._num_trainers,
                group,
                next(self._instance_keys),
                communication_hint=hint,
            )

    def broadcast(self, variables: list[Any]) -> Any:
        """Return the op that copies the leader's values of `variables` to all other trainers."""
        operations = []
        for variable in variables:
            dtype = variable.dtype.base_dtype
            if variable.shape.num_elements() == 0:
                # T2T splits an embedding into 16 shards, even if it has fewer rows. TensorFlow's
                # broadcast dereferences a null pointer on an empty tensor from a checkpoint.
                operations.append(tf.assign(variable, tf.zeros(variable.shape, dtype)))
                continue
            arguments = (
                variable.shape,
                dtype,
                self._num_trainers,
                _CPU_GROUP_KEY,
                next(self._instance_keys),
            )
            with tf.device("/device:CPU:0"):
                if self._leads:
                    operations.append(
                        collective_ops.broadcast_send(tf.identity(variable), *arguments)
                    )
                    continue
                received = collective_ops.broadcast_recv(*arguments)
            operations.append(tf.assign(variable, received))
        return tf.group(operations)


def _group_into_buckets(sizes: list[int]) -> Iterator[list[int]]:
    """Yield lists of indices into `sizes`, closing each once it has `_WEIGHTS_PER_BUCKET` weights.

    The order is from the last variable, whose gradient is ready first, to the first.
    """
    bucket: list[int] = []
    for index in reversed(range(len(sizes))):
        bucket.append(index)
        if index == 0 or sum(sizes[member] for member in bucket) >= _WEIGHTS_PER_BUCKET:
            yield bucket
            bucket = []


class AllReduceStrategy(DistributedStrategy):
    """Synchronous updates without parameter servers. The module docstring gives the protocol."""

    transient_errors = (*CLUSTER_ERRORS, TrainerLostError)

    def __init__(
        self,
        link: ClusterLink,
        settings_digest: int,
        pipeline: GradientPipeline,
        request: Train,
        channel: Channel,
    ) -> None:
        super().__init__(link, settings_digest)
        self._pipeline = pipeline
        self._channel = channel
        self._max_restarts = request.membership.max_recoveries
        self._collectives = Collectives(
            self.num_trainers, leads=link.role.leads, on_gpu=request.gpus > 0
        )
        pipeline.add_stage("--all-reduce", self._collectives.average_over_trainers)
        with tf.container(link.container):
            self._identities, self._admitted = (
                {
                    index: self.create_signal(f"{name}_{index}")
                    for index in range(1, self.num_trainers)
                }
                for name in ("identity", "admitted")
            )
            # All trainers must apply one learning rate. The leader may change its signal as soon
            # as a round's sums are complete, so each trainer copies the signal before that.
            self._own_schedule_end = Signal("t2tflow_own_schedule_end", link.own_task)
        self.schedule_end = self._own_schedule_end.variable

        self._identity = 1 + secrets.randbits(62)
        self._round = 0
        self._is_admitted = False

    @contextmanager
    def build_scope(self) -> Iterator[None]:
        """Place the whole model on this trainer, and afterwards build the broadcast op."""
        with tf.container(self.link.container), tf.device(self.link.own_task):
            yield
            self._broadcast = self._collectives.broadcast(tf.global_variables())

    def reset(self, session: Any) -> None:
        """Forget all followers' identities and admissions, and initialize the other signals."""
        for signal in (*self._identities.values(), *self._admitted.values()):
            signal.set(session, 0)
        super().reset(session)

    def lead(self, runner: BatchRunner, step: int, checkpoint_step: int) -> None:
        """Admit the followers if this is the first step, then open a round and take part in it."""
        session = runner.session

        def waiting_for() -> str:
            identities = self._read_signals(session, self._identities)
            return self._trainer_names(index for index, value in identities.items() if not value)

        if not self._is_admitted:
            self.link.wait(waiting_for)
            for index, identity in self._read_signals(session, self._identities).items():
                self._admitted[index].set(session, identity)
            self._share_variables(runner)

        self._round += 1
        self.control_signal.set(session, self._round)
        self._take_step(runner)

    def follow(self, runner: BatchRunner) -> None:
        """Get admitted if this is the first step, then wait for a round and take part in it."""
        session = runner.session

        def waiting_for_admission() -> str | None:
            self.poll_leader(session)
            self._identities[self.trainer_index].set(session, self._identity)
            is_admitted = self._admitted[self.trainer_index].get(session) == self._identity
            return None if is_admitted else "the leader"

        def waiting_for() -> str | None:
            control, _ = self.poll_leader(session)
            return "the leader" if control <= self._round else None

        if not self._is_admitted:
            self.link.wait(waiting_for_admission)
            self._share_variables(runner)

        self.link.wait(waiting_for)
        self._round += 1
        self._take_step(runner)

    def _share_variables(self, runner: BatchRunner) -> None:
        """Count this process as admitted, and take part in the broadcast of the variables."""
        self._is_admitted = True
        self._run_collective(runner, lambda: runner.session.run(self._broadcast))

    def _take_step(self, runner: BatchRunner) -> None:
        """Sum the gradients with the other trainers, and apply their mean locally."""
        self._own_schedule_end.set(runner.session, self._schedule_end_signal.get(runner.session))
        self._run_collective(runner, lambda: runner.compute(self._collectives.sum_gradients_op))
        runner.session.run(self._pipeline.apply_op)

    def _run_collective(self, runner: BatchRunner, work: Callable[[], object]) -> None:
        """Call `work`, which runs a collective op, and raise `TrainerLostError` if a peer is lost.

        The call is made in a thread, because a collective op would wait forever for a lost trainer.
        """
        outcome = call_in_daemon_thread(work)

        def waiting_for() -> str | None:
            if wait([outcome], _POLL_SECONDS).done:
                return None
            self._check_no_trainer_restarted(runner.session)
            return "the other trainers"

        # Until this time the op is assumed to be computing, and a stop request lets it finish.
        expected_end = time.monotonic() + _STEP_GRACE_SECONDS + 3 * runner.step_seconds
        while time.monotonic() < expected_end and waiting_for():
            pass

        self.link.wait(waiting_for)
        try:
            outcome.result()
        except tf.errors.OpError as error:
            nccl.refuse_invalid_usage(error)
            if isinstance(error, CLUSTER_ERRORS) or nccl.is_nccl_error(error):
                raise TrainerLostError(summarize_error(error)) from error
            raise

    def _check_no_trainer_restarted(self, session: Any) -> None:
        """Raise an error if another trainer's process has been replaced since the admission.

        The leader compares the followers' identities. A follower only has to poll, because a new
        leader makes its session fail.
        """
        if self.trainer_index != 0:
            self.poll_leader(session)
            return

        admitted = self._read_signals(session, self._admitted)
        current = self._read_signals(session, self._identities)
        restarted = [index for index, value in current.items() if value not in (0, admitted[index])]
        if restarted:
            raise TrainerLostError(f"{self._trainer_names(restarted)} has been started again.")

    @staticmethod
    def _read_signals(session: Any, signals: dict[int, Any]) -> dict[int, int]:
        """Return the values of signals, by trainer index."""
        return dict(session.run({index: signal.variable for index, signal in signals.items()}))

    def _trainer_names(self, indices: Iterable[int]) -> str:
        """Return the comma-separated replica names of the trainers."""
        return ", ".join(self.link.trainer_name(index) for index in indices)

    def recover_from(self, error: Exception) -> None:
        """Pause after a cluster error, and restart this process if it had been admitted.

        The leader raises `RunFailedError` instead if there were too many restarts at the same step.
        """
        super().recover_from(error)
        if not self._is_admitted:
            return

        step, _, count = os.environ.get(_RESTARTS_VARIABLE, "").partition(" ")
        restarts = 1 + (int(count) if step == str(self._channel.heartbeat.step) else 0)
        if self.trainer_index == 0 and restarts > self._max_restarts:
            raise RunFailedError(
                f"The trainers lost each other {restarts} times at step {step}. "
                f"{summarize_error(error)}",
                "See their logs, and check that each can reach all the others. With GPUs, NCCL "
                "connects them on ports of its own choice.",
            ) from error
        if self._channel.stop_requested:
            raise StoppedError
        self._channel.restart_process(
            {_RESTARTS_VARIABLE: f"{self._channel.heartbeat.step} {restarts}"}
        )

    def end(self, session: Any, status: TrainingStatus) -> None:
        """Publish the final status, and give the followers time to read it."""
        super().end(session, status)
        # The followers read the status from this process, so it must not exit at once.
        time.sleep(_LINGER_SECONDS)
