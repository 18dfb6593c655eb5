"""Computes one batch after another in a session, and reports on them.

The training graph of T2T's model.

T2T's summaries, for TensorBoard.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import tensorflow.compat.v1 as tf
from tensorflow.python.training.monitored_session import _HookedSession

from t2tflow._config.job import TRAINING, Heartbeat
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import Variables
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.registries import FLAGS
from t2tflow._runtime.training.checkpointer import DivergedError
from t2tflow._runtime.training.inputs import TRAIN, Inputs


class TrainingGraph:
    """Adds the model and its optimizer to the default graph."""

    def __init__(
        self, experiment: Experiment, inputs: Inputs, earlier_batches: list[Any], *, leads: bool
    ) -> None:
        self.earlier_batches = earlier_batches
        """An operation for each batch of a step but its last."""
        self.inputs, self.hparams = inputs, experiment.hparams
        self.global_step = tf.train.get_or_create_global_step()
        spec = experiment.model_spec(*inputs.features_and_labels, TRAIN)
        self.loss, self.train_op = spec.loss, spec.train_op
        tf.summary.scalar("loss", spec.loss)
        self.summaries = tf.get_collection(tf.GraphKeys.SUMMARIES)
        self._hooks = [*experiment.train_spec.hooks, *spec.training_hooks]
        if leads:
            self._hooks += spec.training_chief_hooks
        for hook in self._hooks:
            hook.begin()
        self.variables = Variables()
        self.initialize = tf.global_variables_initializer()
        self._initialize_local = tf.group(tf.local_variables_initializer(), tf.tables_initializer())

    @contextmanager
    def hooked(self, session: Any) -> Iterator[Any]:
        """`session`, running the model's own hooks around each step."""
        session.run(self._initialize_local)
        for hook in self._hooks:
            hook.after_create_session(session, tf.train.Coordinator())
        yield _HookedSession(session, self._hooks)
        for hook in self._hooks:
            hook.end(session)


_EVERY_STEPS = 100


class EventWriter:
    def __init__(self, directory: Path, heartbeat: Heartbeat) -> None:
        self._writer, self._heartbeat = tf.summary.FileWriter(str(directory)), heartbeat
        self._next_step = 0

    def is_due(self) -> bool:
        return (self._heartbeat.step or 0) + 1 >= self._next_step

    def begin(self, step: int, *, at_once: bool = True) -> None:
        """Have TensorBoard drop what was written past `step`, which is about to be redone."""
        self._writer.add_session_log(tf.SessionLog(status=tf.SessionLog.START), step + 1)
        self._next_step = 0 if at_once or not step else _next_after(step)

    def write(self, step: int, summaries: list[bytes], rate: float | None) -> None:
        for summary in summaries:
            self._writer.add_summary(summary, step)
        if rate:
            value = tf.Summary.Value(tag="global_step/sec", simple_value=rate)
            self._writer.add_summary(tf.Summary(value=[value]), step)
        self._writer.flush()
        self._next_step = _next_after(step)


def _next_after(step: int) -> int:
    return (step // _EVERY_STEPS + 1) * _EVERY_STEPS


class BatchRunner:
    def __init__(
        self,
        graph: TrainingGraph,
        session: Any,
        hooked: Any,
        channel: Channel,
        events: EventWriter | None = None,
    ) -> None:
        self.graph, self.session = graph, session
        self.seconds = 0.0
        """How long the last step's batches took."""
        self._hooked, self._heartbeat, self._events = hooked, channel.heartbeat, events

    def read_step(self) -> int:
        step = self._heartbeat.step = int(self.session.run(self.graph.global_step))
        return step

    def compute(self, operation: Any) -> None:
        """A step's batches, of which `operation` takes the last."""
        heartbeat, began = self._heartbeat, time.monotonic()
        heartbeat.activity = TRAINING
        step, losses = heartbeat.step or 0, []
        operations = [*self.graph.earlier_batches, operation]
        for part, each in enumerate(operations):
            events = self._events if each is operation else None
            events = events if events and events.is_due() else None
            fetches: list[Any] = [self.graph.loss, each, self.graph.summaries if events else []]
            feed = self.graph.inputs.feed(step, step * len(operations) + part)
            loss, _, summaries = self._hooked.run(fetches, feed)
            if not math.isfinite(loss):
                raise DivergedError("The loss", step + 1)
            if events:
                events.write(step + 1, summaries, heartbeat.steps_per_second)
            every = FLAGS.log_step_count_steps
            if every > 0 and heartbeat.batches % every == 0:
                print(f"batch {heartbeat.batches + 1} of this replica: loss {loss:.6g}", flush=True)
            losses.append(float(loss))
            heartbeat.batches += 1
        heartbeat.loss, self.seconds = fmean(losses), time.monotonic() - began
