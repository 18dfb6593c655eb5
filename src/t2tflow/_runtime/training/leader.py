"""The leader's loop. It sets the variables, drives the steps and writes the checkpoints.

The steady rate of training.
"""

import signal
import time
from contextlib import suppress
from typing import Any

from t2tflow._config.job import SAVING
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import summarize
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import RunDir, TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.checkpoint_files import read_values
from t2tflow._runtime.registries import FLAGS
from t2tflow._runtime.training.batches import BatchRunner, EventWriter, TrainingGraph
from t2tflow._runtime.training.checkpointer import Checkpointer
from t2tflow._runtime.training.ending import Ending
from t2tflow._runtime.training.start import Start
from t2tflow._runtime.training.strategy import Strategy, TrainerLostError
from t2tflow._storage.digests import stamp_files
from t2tflow.errors import RunFailedError

# TensorFlow compiles the graph in a session's first batches, once with summaries and once without.
_WARM_UP_BATCHES = 2


class RateMeter:
    def __init__(self) -> None:
        self._steps, self._seconds = 0, 0.0
        self._warm_at: int | None = None
        self._last: tuple[int, float] | None = None

    def restart(self) -> None:
        """Leave out the time until a new session has warmed up."""
        self._warm_at = self._last = None

    def tick(self, step: int, batches: int) -> None:
        """Note the global step, after this replica has computed `batches` in all."""
        now = time.monotonic()
        if self._last:
            self._steps += step - self._last[0]
            self._seconds += now - self._last[1]
        if self._warm_at is None:
            self._warm_at = batches + _WARM_UP_BATCHES - 1
        if batches >= self._warm_at:
            self._last = step, now

    @property
    def rate(self) -> float | None:
        return round(self._steps / self._seconds, 3) if self._steps else None


class Leader:
    def __init__(
        self,
        request: Train,
        strategy: Strategy,
        graph: TrainingGraph,
        start: Start,
        checkpointer: Checkpointer,
        channel: Channel,
    ) -> None:
        self._request, self._channel = request, channel
        self._strategy, self._graph, self._start = strategy, graph, start
        self._directory = RunDir(request.output_dir)
        self._checkpointer = checkpointer
        self._events = EventWriter(request.local_output, channel.heartbeat)
        self._meter = RateMeter()
        self._first_step: int | None = None
        self._fruitless_starts = 0
        self._saved_step, self._saved_at = 0, time.monotonic()

    def run(self, hparams: Any) -> None:
        self._checkpointer.save_t2t_metadata(hparams)
        self._channel.defer_stop_signals()
        try:
            while True:
                try:
                    with self._strategy.session() as session:
                        return self._run_in(session)
                except self._strategy.transient_errors as error:
                    if self._fruitless_starts > self._request.membership.max_recoveries:
                        raise RunFailedError(
                            f"It lost the cluster {self._fruitless_starts} times without reaching "
                            f"a new checkpoint. {summarize(error)}"
                        ) from error
                    self._strategy.recover_from(error)
        finally:
            self._strategy.release()

    def _run_in(self, session: Any) -> None:
        try:
            self._strategy.reset(session)
            step = self._set_variables(session)
            with self._graph.hooked(session) as hooked:
                runner = BatchRunner(self._graph, session, hooked, self._channel, self._events)
                try:
                    with suppress(StoppedError):
                        self._train(runner, step)
                except TrainerLostError:
                    self._save(session)
                    self._checkpointer.flush()
                    raise
                self._strategy.hold(session)
                self._save(session)
            self._checkpointer.flush()
            stopped_early = self._saved_step < self._request.recipe.train_steps
            if stopped_early and self._channel.stop_requested:
                raise StoppedError
            self._strategy.await_all_trainers(session)
            self._record_the_end(stopped_early)
        except StoppedError:
            # After SIGTERM this process may be started again, and the others wait for that.
            if self._channel.stop_requested == signal.SIGINT:
                self._strategy.end(session, Ending.STOPPED)
            raise
        except self._strategy.transient_errors:
            raise
        except Exception:
            self._strategy.end(session, Ending.FAILED)
            raise
        self._strategy.end(session, Ending.FINISHED)

    def _set_variables(self, session: Any) -> int:
        if values := self._checkpointer.latest_values():
            self._graph.variables.load(session, values)
        else:
            session.run(self._graph.initialize)
            values = self._graph.variables.fetch(session)
            if self._start.take_weights(values):
                self._graph.variables.load(session, values)
            self._checkpointer.save(values)
        step = self._saved_step = self._channel.heartbeat.step = int(values["global_step"])
        if self._first_step is None:
            self._first_step = step
        if step:
            self._channel.note(f"train: going on from the checkpoint at step {step}")
        self._fruitless_starts += 1
        self._meter.restart()
        # TensorFlow optimizes a step with summaries apart, so it may round in another way.
        self._events.begin(step, at_once=not self._request.recipe.deterministic)
        return step

    def _train(self, runner: BatchRunner, step: int) -> None:
        recipe, heartbeat = self._request.recipe, self._channel.heartbeat
        while step < recipe.train_steps and not self._channel.stop_requested:
            every = recipe.checkpoint_steps
            boundary = min(recipe.train_steps, (step // every + 1) * every)
            self._strategy.lead(runner, step, boundary)
            step = runner.read_step()
            self._meter.tick(step, heartbeat.batches)
            heartbeat.steps_per_second = self._meter.rate
            overdue = 0 < FLAGS.save_checkpoints_secs < time.monotonic() - self._saved_at
            if step >= boundary or overdue:
                self._save(runner.session)
                if step < recipe.train_steps and self._has_stopped_improving():
                    return

    def _save(self, session: Any) -> None:
        if int(session.run(self._graph.global_step)) == self._saved_step:
            return
        # A late batch of another trainer does not move the end of the run.
        if self._saved_step < self._request.recipe.train_steps:
            self._channel.heartbeat.activity, began = SAVING, time.monotonic()
            saved = self._checkpointer.save(self._graph.variables.fetch(session))
            self._saved_step, self._saved_at = saved.step, time.monotonic()
            self._channel.heartbeat.step, self._fruitless_starts = saved.step, 0
            print(f"checkpoint {saved.step} held training up for {self._saved_at - began:.1f} s")

    def _has_stopped_improving(self) -> bool:
        request, metric = self._request, self._request.recipe.best_metric
        if not request.early_stopping_patience or not request.scored_as:
            return False
        scores = CheckpointScores.current(self._directory, request.scored_as)
        misses = scores.scores_since_best(metric, after=self._first_step or 0)
        if misses >= request.early_stopping_patience:
            best = scores.best_step(metric)
            self._channel.note(f"train: stopping early, since {metric} was best at step {best}")
        return misses >= request.early_stopping_patience

    def _record_the_end(self, stopped_early: bool) -> None:
        last = CheckpointFiles(self._saved_step, self._directory.path)
        with last.on_this_disk() as prefix:
            read_values(prefix)
        done = TrainDone(
            target=self._request.recipe.train_steps,
            step=last.step,
            stopped_early=stopped_early,
            steps_per_second=self._meter.rate,
            files=stamp_files(last.directory, last.files()),
        )
        self._directory.write(done)
