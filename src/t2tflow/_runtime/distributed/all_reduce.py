"""Synchronous updates without a server: each trainer has all variables, and they sum gradients.

Each process writes a random identity to the leader, which admits them all and broadcasts its
variables. It then opens one round at a time. A round sums the gradients into slots, and only then
applies their mean, so one that is cut off has changed no weight.

TensorFlow's collective operations cannot take in a new process. So when a trainer is lost, the
leader saves a checkpoint, and each process that had been admitted replaces itself with a new one.

The operations by which trainers sum their gradients and share the leader's variables.
"""

import itertools
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import summarize
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.distributed.link import CLUSTER_ERRORS, Link
from t2tflow._runtime.distributed.strategies import DistributedStrategy
from t2tflow._runtime.training.batches import BatchRunner
from t2tflow._runtime.training.ending import Ending
from t2tflow._runtime.training.gradients import Gradients, OptimizerCut, slot, write
from t2tflow._runtime.training.strategy import TrainerLostError
from t2tflow.errors import RunFailedError

LEADER = "/job:worker/replica:0/task:0"
_OF_CPUS, _OF_GPUS = 1, 2
# Large enough to fill a network, and small enough to be sent while the rest is computed.
_WEIGHTS_IN_A_BUCKET = 1 << 22


class Collectives:
    def __init__(self, trainers: int, *, leads: bool, on_gpu: bool) -> None:
        self._trainers, self._leads, self._on_gpu = trainers, leads, on_gpu
        # Every trainer builds the same operations in the same order, so their keys agree.
        self._keys = itertools.count(1)
        self.fill_slots: Any = None

    def summed(self, own: Gradients) -> Gradients:
        """The weighted mean over all trainers, as `fill_slots` has last left it."""
        parts = [own.weight, *own.weighted()]
        shapes = [tf.TensorShape([]), *(variable.shape for variable in own.variables)]
        sizes, sums, writes = [shape.num_elements() for shape in shapes], {}, [own.loss]
        with tf.device("/device:GPU:0" if self._on_gpu else "/device:CPU:0"):
            for bucket in _buckets(sizes):
                flat = [tf.reshape(tf.to_float(parts[n]), [sizes[n]]) for n in bucket]
                total = self._all_reduce(tf.concat(flat, 0), after=writes[1:][-1:])
                kept = slot(f"bucket_{len(writes)}", total, total.shape, tf.float32)
                writes.append(write(kept, total))
                for n, piece in zip(
                    bucket, tf.split(kept, [sizes[n] for n in bucket]), strict=True
                ):
                    sums[n] = tf.cast(tf.reshape(piece, shapes[n]), parts[n].dtype)
        self.fill_slots = tf.group(writes)
        return own.mean_of([sums[n] for n in range(1, len(parts))], sums[0])

    def _all_reduce(self, values: Any, after: list[Any]) -> Any:
        group, how = (_OF_GPUS, "nccl") if self._on_gpu else (_OF_CPUS, "ring")
        # NCCL hangs unless all trainers begin them in one order.
        with tf.control_dependencies(after):
            return collective_ops.all_reduce(
                values, self._trainers, group, next(self._keys), communication_hint=how
            )

    def broadcast(self, variables: list[Any]) -> Any:
        operations = []
        for variable in variables:
            dtype = variable.dtype.base_dtype
            if variable.shape.num_elements() == 0:
                # T2T splits an embedding into 16 shards, even if it has fewer rows. TensorFlow's
                # broadcast dereferences a null pointer on an empty tensor from a checkpoint.
                operations.append(tf.assign(variable, tf.zeros(variable.shape, dtype)))
                continue
            terms = (variable.shape, dtype, self._trainers, _OF_CPUS, next(self._keys))
            with tf.device("/device:CPU:0"):
                if self._leads:
                    operations.append(collective_ops.broadcast_send(tf.identity(variable), *terms))
                    continue
                received = collective_ops.broadcast_recv(*terms)
            operations.append(tf.assign(variable, received))
        return tf.group(operations)


def _buckets(sizes: list[int]) -> Iterator[list[int]]:
    """From the last variable on, whose gradient is the first to be ready."""
    bucket: list[int] = []
    for number in reversed(range(len(sizes))):
        bucket.append(number)
        if not number or sum(sizes[n] for n in bucket) >= _WEIGHTS_IN_A_BUCKET:
            yield bucket
            bucket = []


# The step at which the cluster last broke up, and how often it has done so there.
_BREAKS = "T2TFLOW_BREAKS"
_LOOK_SECONDS, _QUIET_SECONDS, _FAREWELL_SECONDS = 0.5, 5.0, 0.5


class AllReduceStrategy(DistributedStrategy):
    transient_errors = (*CLUSTER_ERRORS, TrainerLostError)

    def __init__(
        self, link: Link, terms: int, cut: OptimizerCut, request: Train, channel: Channel
    ) -> None:
        super().__init__(link, terms)
        self._cut, self._channel = cut, channel
        self._most_breaks = request.membership.max_recoveries
        self._collectives = Collectives(self.size, leads=link.role.leads, on_gpu=request.gpus > 0)
        cut.add("--all-reduce", self._collectives.summed)
        with tf.container(link.container):
            self._identities, self._admitted = (
                {place: self.signal(f"{name}_{place}") for place in range(1, self.size)}
                for name in ("identity", "admitted")
            )
        self._identity, self._round, self._is_admitted = 1 + secrets.randbits(62), 0, False

    @contextmanager
    def building(self) -> Iterator[None]:
        with tf.container(self.link.container), tf.device(self.link.own_task):
            yield
            self._broadcast = self._collectives.broadcast(tf.global_variables())

    def reset(self, session: Any) -> None:
        for signal in (*self._identities.values(), *self._admitted.values()):
            signal.set(session, 0)
        super().reset(session)

    def lead(self, runner: BatchRunner, step: int, boundary: int) -> None:
        session = runner.session
        if not self._is_admitted:
            self.link.wait(
                lambda: self._names(self._read(session, self._identities), lambda i: not i)
            )
            for place, identity in self._read(session, self._identities).items():
                self._admitted[place].set(session, identity)
            self._enter(runner)
        self._round += 1
        self.gate.set(session, self._round)
        self._take_step(runner)

    def follow(self, runner: BatchRunner) -> None:
        session = runner.session

        def unadmitted() -> str | None:
            self.look(session)
            self._identities[self.place].set(session, self._identity)
            is_admitted = self._admitted[self.place].get(session) == self._identity
            return None if is_admitted else "the leader"

        def missing() -> str | None:
            gate, _ = self.look(session)
            return "the leader" if gate <= self._round else None

        if not self._is_admitted:
            self.link.wait(unadmitted)
            self._enter(runner)
        self.link.wait(missing)
        self._round += 1
        self._take_step(runner)

    def _enter(self, runner: BatchRunner) -> None:
        self._is_admitted = True
        self._together(runner, lambda: runner.session.run(self._broadcast))

    def _take_step(self, runner: BatchRunner) -> None:
        self._together(runner, lambda: runner.compute(self._collectives.fill_slots))
        runner.session.run(self._cut.apply)

    def _together(self, runner: BatchRunner, work: Callable[[], object]) -> None:
        """In a thread, since a collective operation would wait for a lost trainer forever."""
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        def missing() -> str | None:
            if wait([outcome], _LOOK_SECONDS).done:
                return None
            self._check_nobody_is_new(runner.session)
            return "the other trainers"

        threading.Thread(target=run, daemon=True).start()
        # Until then it is taken to be computing, and a request to stop lets it finish.
        usual = time.monotonic() + _QUIET_SECONDS + 3 * runner.seconds
        while time.monotonic() < usual and missing():
            pass
        self.link.wait(missing)
        try:
            outcome.result()
        except CLUSTER_ERRORS as error:
            raise TrainerLostError(summarize(error)) from error

    def _check_nobody_is_new(self, session: Any) -> None:
        """A new leader makes a follower's session fail."""
        if self.place:
            self.look(session)
            return
        admitted, now = (self._read(session, s) for s in (self._admitted, self._identities))
        if new := self._names(dict(now.items() - admitted.items()), bool):
            raise TrainerLostError(f"{new} has been started again.")

    @staticmethod
    def _read(session: Any, signals: dict[int, Any]) -> dict[int, int]:
        return dict(session.run({place: signal.variable for place, signal in signals.items()}))

    def _names(self, identities: dict[int, int], is_named: Callable[[int], bool]) -> str:
        return ", ".join(self.link.trainer_name(p) for p, i in identities.items() if is_named(i))

    def recover_from(self, error: Exception) -> None:
        super().recover_from(error)
        if not self._is_admitted:
            return
        step, _, count = os.environ.get(_BREAKS, "").partition(" ")
        breaks = 1 + (int(count) if step == str(self._channel.heartbeat.step) else 0)
        if not self.place and breaks > self._most_breaks:
            raise RunFailedError(
                f"The trainers lost each other {breaks} times at step {step}. {summarize(error)}",
                "See their logs, and check that each can reach all the others.",
            ) from error
        if self._channel.stop_requested:
            raise StoppedError
        self._channel.start_over({_BREAKS: f"{self._channel.heartbeat.step} {breaks}"})

    def end(self, session: Any, ending: Ending) -> None:
        super().end(session, ending)
        # The others read it from this process.
        time.sleep(_FAREWELL_SECONDS)
