"""What asynchronous and synchronous training have in common.

Asynchronous updates: each trainer applies its own gradient.

The leader hands out one ticket for each step up to the next checkpoint. That makes the step count
exact, and keeps the others from running far ahead of a leader that is down.

Synchronous updates: each step applies the mean of one gradient from every trainer.

Each trainer has a slot for its gradient beside every variable. It fills its slots and marks them
with the number of the round; when all marks match, the leader applies the mean and opens the next
round. Nothing is queued or accumulated, so a trainer that dies just fills its slots again, and no
one waits for a token after the last step.
"""

import secrets
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._runtime.distributed.link import CLUSTER_ERRORS, Link, TrainingEndedError
from t2tflow._runtime.distributed.server import Signal, ending_signal
from t2tflow._runtime.training.batches import BatchRunner
from t2tflow._runtime.training.ending import Ending
from t2tflow._runtime.training.gradients import Gradients, OptimizerCut, slot, write
from t2tflow._runtime.training.strategy import Strategy
from t2tflow.errors import InputError, RunFailedError

_PRESENT = 1


class DistributedStrategy(Strategy):
    transient_errors: tuple[type[Exception], ...] = CLUSTER_ERRORS

    def __init__(self, link: Link, terms: int) -> None:
        """`terms` is a digest of the settings that all trainers must share."""
        self.link, self._terms, self._began = link, terms, time.monotonic()
        self.place = link.role.trainer_index or 0
        self.size = len(link.role.trainers)
        self._never_seen = set(range(1, self.size))
        with tf.container(link.container):
            self._leaders_terms = self.signal("terms")
            self._endings = [ending_signal(host) for host in link.hosts]
            # Followers do nothing while this is 0.
            self.gate = self.signal("gate")
            self.marks = [self.signal(f"mark_{place}") for place in range(self.size)]

    def signal(self, name: str) -> Signal:
        return Signal(f"t2tflow_{name}", self.link.hosts[0])

    @contextmanager
    def building(self) -> Iterator[None]:
        with tf.container(self.link.container), tf.device(self.link.placement()):
            yield

    def session(self) -> Any:
        return self.link.session()

    def recover_from(self, error: Exception) -> None:
        self.link.recover_from(error)

    def hold(self, session: Any) -> None:
        self.gate.set(session, 0)

    def reset(self, session: Any) -> None:
        self.hold(session)
        for mark in self.marks:
            mark.set(session, 0)
        self._leaders_terms.set(session, self._terms)
        # Last, because followers take it as the sign that the others exist.
        for ending in self._endings:
            ending.set(session, Ending.NOT_YET)

    def read_marks(self, session: Any) -> list[int]:
        # Every host is read, or the loss of one that holds no marks would go unnoticed.
        signals = (self.marks, self._endings)
        marks, _ = session.run([[signal.variable for signal in group] for group in signals])
        self._never_seen -= {place for place, mark in enumerate(marks) if mark}
        return list(marks)

    def absentees(self, session: Any) -> str:
        """The names of the trainers that have never joined."""
        self.read_marks(session)
        return ", ".join(map(self.link.trainer_name, sorted(self._never_seen)))

    def await_all_trainers(self, session: Any) -> None:
        self.link.wait(lambda: self.absentees(session), since=self._began)

    def end(self, session: Any, ending: Ending) -> None:
        with suppress(*CLUSTER_ERRORS):
            for signal in self._endings:
                signal.set(session, ending)

    def release(self) -> None:
        self.link.release()

    def join(self, session: Any) -> None:
        """As a follower, wait until the leader has set up the cluster."""
        self.link.wait(lambda: None if session.run(self._endings[0].exists) else "the leader")
        if self._leaders_terms.get(session) != self._terms:
            raise InputError(
                "This replica's problem, model, hparams, cluster, --ps-gpu, --freeze, --sync or "
                "--all-reduce is not the leader's.",
                "Give every trainer the same options.",
            )

    def look(self, session: Any) -> tuple[int, int]:
        """As a follower, say that it is here, and read the gate and its mark.

        Raises once the run has ended.
        """
        signals = (self._endings[0], self.gate, self.marks[self.place])
        ending, gate, mark = session.run([signal.variable for signal in signals])
        if ending == Ending.FINISHED:
            raise TrainingEndedError
        if mark == 0:
            self.marks[self.place].set(session, _PRESENT)
        if ending != Ending.NOT_YET:
            # The leader's own account should be the first to arrive.
            time.sleep(3)
            raise RunFailedError(
                f"The leader has {Ending(ending).name.lower()}.", "Its log says why."
            )
        return int(gate), int(mark)

    @abstractmethod
    def follow(self, runner: BatchRunner) -> None:
        """As a follower, wait for a turn and compute one batch."""


# How long the leader waits for the others, so that even a short run is shared.
_HEAD_START_SECONDS = 15.0
# How long it waits for batches that others hold tickets for. Their trainer may have died.
_STRAGGLER_SECONDS, _LAST_STRAGGLER_SECONDS = 0.5, 15.0


class AsynchronousStrategy(DistributedStrategy):
    def __init__(self, link: Link, terms: int, last_step: int, *, starts_together: bool) -> None:
        super().__init__(link, terms)
        self._last_step, self._waits_for_all = last_step, starts_together
        # The gate counts up from minus the number of tickets.
        with tf.device(self.gate.variable.device):
            self._take_ticket = tf.count_up_to(self.gate.variable, 0)
        self._issued_until: int | None = None
        self._exhausted_at: float | None = None

    def reset(self, session: Any) -> None:
        super().reset(session)
        self._issued_until = None

    def lead(self, runner: BatchRunner, step: int, boundary: int) -> None:
        session = runner.session
        if self._waits_for_all:
            self._waits_for_all = False
            self._await_the_others(session)
        if self._issued_until != boundary:
            self._issued_until, self._exhausted_at = boundary, None
            self.gate.set(session, step - boundary)
            if self.absentees(session) and time.monotonic() - self._began > self.link.patience:
                self.await_all_trainers(session)
        if self._exhausted_at is None and not self._got_ticket(session):
            self._exhausted_at = time.monotonic()
        grace = _LAST_STRAGGLER_SECONDS if boundary == self._last_step else _STRAGGLER_SECONDS
        if (
            self._exhausted_at
            and time.monotonic() - self._exhausted_at < grace + 3 * runner.seconds
        ):
            time.sleep(0.005)
        else:
            runner.compute(runner.graph.train_op)

    def follow(self, runner: BatchRunner) -> None:
        session = runner.session

        def missing() -> str | None:
            gate, _ = self.look(session)
            return None if gate < 0 and self._got_ticket(session) else "the leader"

        self.link.wait(missing)
        runner.compute(runner.graph.train_op)

    def _got_ticket(self, session: Any) -> bool:
        try:
            session.run(self._take_ticket)
        except tf.errors.OutOfRangeError:
            return False
        return True

    def _await_the_others(self, session: Any) -> None:
        deadline = time.monotonic() + _HEAD_START_SECONDS

        def missing() -> str | None:
            return None if time.monotonic() > deadline else self.absentees(session)

        self.link.wait(missing, patience=2 * _HEAD_START_SECONDS)


class SynchronousStrategy(DistributedStrategy):
    def __init__(self, link: Link, terms: int, cut: OptimizerCut) -> None:
        super().__init__(link, terms)
        self._cut, self._round = cut, 0
        self._fill_slots: Any = None
        cut.add("--sync", self._pool)

    def _pool(self, own: Gradients) -> Gradients:
        """Build this trainer's writes to its slots, and return the weighted means of all slots."""
        writes, sums = [own.loss], []
        parts = [*own.weighted(), own.weight]
        for part, beside in zip(parts, [*own.variables, self.gate.variable], strict=True):
            slots = [
                slot(f"slot_{place}/{beside.op.name}", beside, beside.shape, part.dtype)
                for place in range(self.size)
            ]
            writes.append(write(slots[self.place], part))
            with tf.colocate_with(beside):
                sums.append(tf.add_n(slots))
        self._fill_slots = tf.group(writes)
        return own.mean_of(sums[:-1], sums[-1])

    def reset(self, session: Any) -> None:
        super().reset(session)
        # A late mark from before a recovery must not pass for one of the new rounds.
        self._round = 2**62 + secrets.randbits(61)

    def lead(self, runner: BatchRunner, step: int, boundary: int) -> None:
        session = runner.session
        self._round += 1
        self.gate.set(session, self._round)
        runner.compute(self._fill_slots)

        def missing() -> str:
            marks = self.read_marks(session)
            late = (place for place in range(1, self.size) if marks[place] != self._round)
            return ", ".join(map(self.link.trainer_name, late))

        self.link.wait(missing)
        session.run(self._cut.apply)

    def follow(self, runner: BatchRunner) -> None:
        def missing() -> str | None:
            self._round, mark = self.look(runner.session)
            return "the leader" if self._round in (0, mark) else None

        self.link.wait(missing)
        runner.compute(self._fill_slots)
        self.marks[self.place].set(runner.session, self._round)
