"""The leader's training loop, which sets the variables, drives the steps and saves checkpoints."""

import signal
import time
from contextlib import suppress
from typing import Any

from t2tflow._config.job import SAVING
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import RunDir, TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.checkpoint_files import read_values
from t2tflow._runtime.registries import FLAGS
from t2tflow._runtime.training.batches import BatchRunner, EventWriter, TrainingGraph
from t2tflow._runtime.training.checkpointer import Checkpointer
from t2tflow._runtime.training.ending import TrainingStatus
from t2tflow._runtime.training.pacing import Pacer
from t2tflow._runtime.training.start import WarmStart
from t2tflow._runtime.training.strategy import Strategy, TrainerLostError
from t2tflow._runtime.training.validation import Validator
from t2tflow._storage.digests import fingerprint_files
from t2tflow.errors import RunFailedError

# TensorFlow compiles the graph in a session's first batches, once with summaries and once without.
_WARM_UP_BATCHES = 2
# A step has stalled if it takes longer than both of these.
_MIN_STALL_SECONDS = 5
_MIN_STALL_STEPS = 20


class RateMeter:
    """Measures the steady training speed in steps per second, without warm-ups and stalls."""

    def __init__(self) -> None:
        self._steps = 0
        self._seconds = 0.0
        self._warm_at_batch: int | None = None
        self._last_tick: tuple[int, float] | None = None
        """The global step and the time of the latest tick after the warm-up."""

    def restart(self) -> None:
        """Leave out the time until a new session has warmed up."""
        self._warm_at_batch = self._last_tick = None

    def tick(self, step: int, batches: int) -> None:
        """Record the global step, after this replica has computed `batches` batches in total."""
        now = time.monotonic()
        if self._last_tick:
            last_step, last_time = self._last_tick
            if not self._is_stall(now - last_time):
                self._steps += step - last_step
                self._seconds += now - last_time
        if self._warm_at_batch is None:
            self._warm_at_batch = batches + _WARM_UP_BATCHES - 1
        if batches >= self._warm_at_batch:
            self._last_tick = step, now

    def _is_stall(self, seconds: float) -> bool:
        """Return True for a pause that says nothing of the speed, such as a worker's restart."""
        usual_seconds = self._seconds / self._steps if self._steps else seconds
        return seconds > max(_MIN_STALL_SECONDS, _MIN_STALL_STEPS * usual_seconds)

    @property
    def rate(self) -> float | None:
        """The steps per second so far, or None if no step has been measured."""
        return round(self._steps / self._seconds, 3) if self._steps else None


class Leader:
    """Runs the training loop of the first trainer, which alone writes checkpoints and records."""

    def __init__(
        self,
        request: Train,
        strategy: Strategy,
        graph: TrainingGraph,
        warm_start: WarmStart,
        checkpointer: Checkpointer,
        pacer: Pacer,
        validator: Validator | None,
        channel: Channel,
    ) -> None:
        self._request = request
        self._channel = channel
        self._strategy = strategy
        self._graph = graph
        self._warm_start = warm_start
        self._run_dir = RunDir(request.output_dir)
        self._checkpointer = checkpointer
        self._pacer = pacer
        self._validator = validator
        self._events = EventWriter(request.local_output, channel.heartbeat)
        self._meter = RateMeter()
        self._first_step: int | None = None
        self._starts_since_checkpoint = 0
        self._saved_step = 0
        self._saved_at = time.monotonic()

    def run(self, hparams: Any) -> None:
        """Train to the end, opening a new session after each transient cluster error.

        Raise `RunFailedError` if the cluster is lost too often without a new checkpoint, and
        `StoppedError` if a stop request ends training early.
        """
        self._checkpointer.save_t2t_metadata(hparams)
        self._channel.defer_stop_signals()
        try:
            while True:
                try:
                    with self._strategy.session() as session:
                        return self._train_in_session(session)
                except self._strategy.transient_errors as error:
                    if self._starts_since_checkpoint > self._request.membership.max_recoveries:
                        raise RunFailedError(
                            f"It lost the cluster {self._starts_since_checkpoint} times without "
                            f"reaching a new checkpoint. {summarize_error(error)}"
                        ) from error
                    self._strategy.recover_from(error)
        finally:
            self._strategy.release()

    def _train_in_session(self, session: Any) -> None:
        """Restore the variables, train, save the last checkpoint, and signal how training ended.

        No end is signalled after a transient error or SIGTERM, since training may still resume.
        """
        try:
            self._strategy.reset(session)
            step = self._restore_or_initialize(session)
            with self._graph.hooked_session(session) as hooked_session:
                runner = BatchRunner(
                    self._graph, session, hooked_session, self._channel, self._events
                )
                try:
                    with suppress(StoppedError):
                        self._train(runner, step)
                except TrainerLostError:
                    self._save(session)
                    self._flush_for_interruption()
                    raise
                self._strategy.pause_followers(session)
                self._save(session)
            self._checkpointer.flush()
            recipe = self._request.recipe
            stopped_early = self._saved_step < recipe.train_steps
            if stopped_early and self._channel.stop_requested:
                self._flush_for_interruption()
                raise StoppedError
            # The last validation closes the curve, which then shows no plateau.
            plateaued = stopped_early and recipe.stops_on_plateau and bool(self._plateau_step())
            if self._validator:
                values = self._graph.variables.fetch(session)
                values["global_step"] = self._saved_step
                self._validator.validate(values, self._checkpointer, ends_training=True)
            self._strategy.wait_for_all_trainers(session)
            self._record_completion(stopped_early=stopped_early, plateaued=plateaued)
        except StoppedError:
            # After SIGTERM this process may be started again, and the others wait for that.
            if self._channel.stop_requested == signal.SIGINT:
                self._strategy.end(session, TrainingStatus.STOPPED)
            raise
        except self._strategy.transient_errors:
            raise
        except Exception:
            self._strategy.end(session, TrainingStatus.FAILED)
            raise
        self._strategy.end(session, TrainingStatus.FINISHED)

    def _flush_for_interruption(self) -> None:
        """Wait for the checkpoints to be published, and add one of the best weights so far."""
        self._checkpointer.flush()
        if self._validator:
            self._validator.save_best(self._checkpointer)

    def _restore_or_initialize(self, session: Any) -> int:
        """Load the latest checkpoint, or initialize and save step 0. Return the global step."""
        if values := self._checkpointer.latest_values():
            self._graph.variables.load(session, values)
        else:
            session.run(self._graph.initialize)
            values = self._graph.variables.fetch(session)
            if self._warm_start.apply_initial_weights(values):
                self._graph.variables.load(session, values)
            self._checkpointer.save(values)

        step = self._saved_step = self._channel.heartbeat.step = int(values["global_step"])
        if self._first_step is None:
            self._first_step = step
        if step:
            self._channel.note(f"train: resuming from the checkpoint at step {step}")
        else:
            self._pacer.check_time_to_train()
        if self._validator:
            self._validator.resume(step)

        self._starts_since_checkpoint += 1
        self._meter.restart()
        # TensorFlow optimizes a step with summaries separately, so it may round differently.
        self._events.begin(step, write_immediately=not self._request.recipe.deterministic)
        return step

    def _train(self, runner: BatchRunner, step: int) -> None:
        """Take steps and save checkpoints until the last step, a stop request or early stopping."""
        recipe = self._request.recipe
        heartbeat = self._channel.heartbeat
        schedule_end = None
        while not self._channel.stop_requested:
            planned_end = self._pacer.last_step(step, self._meter.rate, self._plateau_step())
            last_step = heartbeat.last_step = min(recipe.train_steps, planned_end)
            if step >= last_step:
                return
            if planned_end != schedule_end:
                schedule_end = planned_end
                self._strategy.set_schedule_end(runner.session, schedule_end)
            self._pacer.announce_duration(last_step - step, self._meter.rate)

            interval = recipe.checkpoint_steps
            checkpoint_step = min(recipe.train_steps, (step // interval + 1) * interval)
            self._strategy.lead(runner, step, checkpoint_step)
            step = runner.read_step()
            self._meter.tick(step, heartbeat.batches)
            heartbeat.steps_per_second = self._meter.rate
            overdue = 0 < FLAGS.save_checkpoints_secs < time.monotonic() - self._saved_at
            if self._validator and self._validator.is_due(step, last_step):
                values = self._graph.variables.fetch(runner.session)
                self._validator.validate(values, self._checkpointer)
                # Steps that a restart loses cannot be made up within a time budget.
                overdue = overdue or recipe.time_budget is not None
            if step >= checkpoint_step or overdue:
                self._save(runner.session)
                if step < recipe.train_steps and self._has_stopped_improving():
                    return

    def _plateau_step(self) -> int | None:
        """Return the step at which validation was seen to have stopped improving, or None."""
        return self._validator.plateau_step() if self._validator else None

    def _save(self, session: Any) -> None:
        """Save a checkpoint, unless this step or the run's last step has already been saved."""
        if int(session.run(self._graph.global_step)) == self._saved_step:
            return
        # A late batch of another trainer does not move the end of the run.
        if self._saved_step < self._request.recipe.train_steps:
            self._channel.heartbeat.activity = SAVING
            started_at = time.monotonic()
            saved = self._checkpointer.save(self._graph.variables.fetch(session))
            self._saved_step = saved.step
            self._saved_at = time.monotonic()
            self._channel.heartbeat.step = saved.step
            self._starts_since_checkpoint = 0
            print(
                f"checkpoint {saved.step} held training up for {self._saved_at - started_at:.1f} s"
            )

    def _has_stopped_improving(self) -> bool:
        """Return True, and tell the user, if the evaluator's scores call for early stopping."""
        request = self._request
        metric = self._request.recipe.best_metric
        if not request.early_stopping_patience or not request.scored_as:
            return False

        scores = CheckpointScores.current(self._run_dir, request.scored_as)
        scores_since_best = scores.scores_since_best(metric, after=self._first_step or 0)
        if scores_since_best < request.early_stopping_patience:
            return False

        best = scores.best_step(metric)
        self._channel.note(f"train: stopping early, since {metric} was best at step {best}")
        return True

    def _record_completion(self, *, stopped_early: bool, plateaued: bool) -> None:
        """Check that the last checkpoint can be read, and record that training is done."""
        last = CheckpointFiles(self._saved_step, self._run_dir.path)
        with last.local_prefix() as prefix:
            read_values(prefix)

        done = TrainDone(
            target=self._request.recipe.train_steps,
            step=last.step,
            stopped_early=stopped_early,
            plateaued=plateaued,
            steps_per_second=self._meter.rate,
            files=fingerprint_files(last.directory, last.files()),
        )
        self._run_dir.write(done)
