"""Runs a job on behalf of an open run.

While the job runs, this shows its progress, stores the run's status and training curve, and stops
the job when the run has to stop.
"""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import BaseModel

from t2tflow._backends.base import Backend, backend_class
from t2tflow._backends.supervisor import ReplicaState, Watcher, run_job
from t2tflow._config.job import TRAINING, Heartbeat, Job, Notice
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import Request
from t2tflow._diagnostics.redaction import errors_may_quote_data
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CurvePoint, LossCurve
from t2tflow._run.jobs import single_replica_job
from t2tflow._run.reporter import Progress
from t2tflow._run.run import OpenRun
from t2tflow._storage import BucketPath
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import T2TFlowError, _ContactLostError, _LockLostError
from t2tflow.results import ReplicaResult

_CURVE_SAVE_INTERVAL_SECONDS = 10.0
_STATUS_SAVE_INTERVAL_SECONDS = 1.0
# GCS accepts at most one write per second to the same object.
_BUCKET_STATUS_SAVE_INTERVAL_SECONDS = 3.0

Result = TypeVar("Result", bound=BaseModel)


def execute_job(
    run: OpenRun, job: Job, result_type: type[Result], backend: Backend | None = None
) -> Result:
    """Run `job` to its end, and return its leader's result as a `result_type`.

    The job runs on the plan's back end unless `backend` is given. This raises a T2TFlowError if
    the job fails or the run is stopped.
    """
    backend = backend or run.plan.backend
    job = replace(backend.place(job), deadline=run.stop_controller.deadline())
    records_curve = job.stage == "train" and run.plan.owns_directory
    watcher = _RunWatcher(run, job, CurveRecorder(run.directory) if records_curve else None)
    if reason := watcher.reason_to_stop():
        raise reason

    try:
        with (
            run.stop_controller.catching_signals(),
            nullcontext() if job.stage == "check" else errors_may_quote_data(),
        ):
            result = run_job(job, backend, watcher)
    finally:
        for replica in run.result.replicas:
            replica.pid = None
        if watcher.curve and not run.lock_lost.is_set():
            watcher.curve.save()
    return result_type.model_validate(result)


def query_t2t(run: OpenRun, request: Request, result_type: type[Result]) -> Result:
    """Have a short T2T process handle `request`, and return its result.

    It runs on this machine whatever the run's back end is, since a pod would take longer to start.
    """
    local_backend = backend_class("local")(run.directory.path, share=run.plan.backend.share)
    job = single_replica_job("check", request, run.recipe.speed)
    return execute_job(run, job, result_type, local_backend)


def query_t2t_outside_a_run(request: Request, result_type: type[Result]) -> Result:
    """Have a short T2T process on this machine handle `request`, and keep no log of it."""
    with scratch_directory() as scratch:
        job = single_replica_job("check", request, Speed())
        return result_type.model_validate(run_job(job, backend_class("local")(scratch), Watcher()))


class CurveRecorder:
    """Builds the curve of loss and speed for the report, from the leader's heartbeats."""

    def __init__(self, directory: RunDir) -> None:
        self._directory = directory
        self._curve = directory.read(LossCurve) or LossCurve()
        self._previous_point: tuple[int, float] | None = None
        """The step and the time of the previous point, if training was steady then."""
        self._saved_at = time.monotonic()

    def add_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Add a point to the curve if one is due at this step, and save the curve at intervals."""
        step, now = heartbeat.step, time.monotonic()
        if step is None or heartbeat.loss is None:
            self._previous_point = None
        elif step and self._curve.needs_point(step):
            # Until the leader reports a rate of its own, it is still warming up.
            is_steady = heartbeat.steps_per_second and heartbeat.activity == TRAINING
            steps_per_second = None
            if is_steady and self._previous_point:
                previous_step, previous_time = self._previous_point
                if step > previous_step:
                    steps_per_second = round((step - previous_step) / (now - previous_time), 3)
            self._curve.add(CurvePoint(step, heartbeat.loss, steps_per_second))
            self._previous_point = (step, now) if is_steady else None

        if now - self._saved_at > _CURVE_SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> None:
        """Write the curve to the output directory. An unreachable bucket is not an error."""
        self._saved_at = time.monotonic()
        with suppress(_ContactLostError):
            self._directory.write(self._curve)


@dataclass
class _RunWatcher(Watcher):
    """Passes a job's messages and progress to the run, and the run's stop requests to the job."""

    run: OpenRun
    job: Job
    curve: CurveRecorder | None
    states: list[ReplicaState] = field(default_factory=list)
    next_status_time: float = 0.0

    def notice(self, notice: Notice) -> None:
        """Show a message from the job to the user."""
        self.run.log(notice.text, warning=notice.warning)

    def progress(self, states: list[ReplicaState]) -> None:
        """Show the leader's progress, and save the run's status at intervals."""
        self.states = states
        run, leader = self.run, states[0]
        heartbeat = leader.heartbeat.model_copy(update={"activity": leader.activity})
        last_step = heartbeat.last_step or run.recipe.train_steps
        run.reporter.report_progress(Progress(self.job.stage, heartbeat, last_step))
        if self.job.stage == "train":
            self._record_training_progress(states)
        if time.monotonic() >= self.next_status_time:
            self._save_status()

    def _save_status(self) -> None:
        """Save the run's status and schedule the next save. Only a lost lock is an error."""
        try:
            self.run.save_status()
        except _ContactLostError as error:
            # The job continues through an outage, since its own network may well be working.
            if isinstance(error, _LockLostError):
                raise
        if isinstance(self.run.directory.path, BucketPath):
            interval = _BUCKET_STATUS_SAVE_INTERVAL_SECONDS
        else:
            interval = _STATUS_SAVE_INTERVAL_SECONDS
        self.next_status_time = time.monotonic() + interval

    def _record_training_progress(self, states: list[ReplicaState]) -> None:
        """Update the training curve, and the step, speed and replicas in the run's result."""
        run, heartbeat = self.run, states[0].heartbeat
        if self.curve:
            self.curve.add_heartbeat(heartbeat)
        if heartbeat.step is not None:
            run.result.global_step = heartbeat.step
            run.result.steps_per_second = heartbeat.steps_per_second
        run.result.replicas = [
            ReplicaResult(
                role=state.replica.role,
                index=state.replica.index,
                steps=state.batches,
                restarts=state.restarts,
                pid=state.pid,
            )
            for state in states
        ]

    def reason_to_stop(self) -> T2TFlowError | None:
        """Return the error that the job should stop with, or None if it may continue."""
        activities = ", ".join(f"{state.replica.name} {state.activity}" for state in self.states)
        activity = f"{self.job.stage}: {activities or 'not started'}"
        return self.run.stop_controller.stop_reason(activity)

    def is_stop_temporary(self) -> bool:
        """Return True after SIGTERM, since a scheduler may then start the replica again."""
        return self.run.stop_controller.received_sigterm()

    def stop_at_once(self) -> bool:
        """Return True if the user does not want to wait for a last checkpoint."""
        return self.run.stop_controller.should_stop_immediately()
