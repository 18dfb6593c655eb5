"""Runs a job for an open run: shows its progress, keeps the status, and stops it on request.

Keeps the course of training from the leader's heartbeats, for the report.
"""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from pydantic import BaseModel

from t2tflow._backends.base import Backend, backend_class
from t2tflow._backends.supervisor import ReplicaState, Watcher, run_job
from t2tflow._config.job import TRAINING, Heartbeat, Job, Notice
from t2tflow._config.requests import Request
from t2tflow._diagnostics.redaction import reading_examples
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import Curve, Point
from t2tflow._run.jobs import single_job
from t2tflow._run.reporter import Progress
from t2tflow._run.run import OpenRun
from t2tflow._storage import BucketPath
from t2tflow.errors import T2TFlowError, _ContactLostError, _LockLostError
from t2tflow.results import ReplicaResult

_SAVE_SECONDS = 10.0


class CurveRecorder:
    def __init__(self, directory: RunDir) -> None:
        self._directory, self._curve = directory, directory.read(Curve) or Curve()
        self._last: tuple[int, float] | None = None
        self._saved_at = time.monotonic()

    def hear(self, heartbeat: Heartbeat) -> None:
        step, now = heartbeat.step, time.monotonic()
        if step is None or heartbeat.loss is None:
            self._last = None
        elif step and self._curve.wants(step):
            # Until the leader knows its own rate, it is warming up.
            is_steady = heartbeat.steps_per_second and heartbeat.activity == TRAINING
            last = self._last if is_steady and self._last and step > self._last[0] else None
            rate = round((step - last[0]) / (now - last[1]), 3) if last else None
            self._curve.add(Point(step, heartbeat.loss, rate))
            self._last = (step, now) if is_steady else None
        if now - self._saved_at > _SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        self._saved_at = time.monotonic()
        with suppress(_ContactLostError):
            self._directory.write(self._curve)


Result = TypeVar("Result", bound=BaseModel)

# GCS takes one write a second to an object, at most.
_STATUS_SECONDS, _BUCKET_STATUS_SECONDS = 1.0, 3.0


def execute(
    run: OpenRun, job: Job, returns: type[Result], backend: Backend | None = None
) -> Result:
    backend = backend or run.plan.backend
    job = replace(backend.place(job), deadline=run.stopping.deadline())
    draws_curve = job.stage == "train" and run.plan.owns_directory
    watcher = _RunWatcher(run, job, CurveRecorder(run.directory) if draws_curve else None)
    if reason := watcher.reason_to_stop():
        raise reason
    try:
        with (
            run.stopping.noting_signals(),
            nullcontext() if job.stage == "check" else reading_examples(),
        ):
            result = run_job(job, backend, watcher)
    finally:
        for replica in run.result.replicas:
            replica.pid = None
        if watcher.curve and not run.lock_lost.is_set():
            watcher.curve.save()
    return returns.model_validate(result)


def ask_t2t(run: OpenRun, request: Request, returns: type[Result]) -> Result:
    """On this machine whatever the back end, since a pod would take longer to start."""
    here = backend_class("local")(run.directory.path, share=run.plan.backend.share)
    return execute(run, single_job("check", request, run.recipe.speed), returns, here)


@dataclass
class _RunWatcher(Watcher):
    run: OpenRun
    job: Job
    curve: CurveRecorder | None
    states: list[ReplicaState] = field(default_factory=list)
    next_status: float = 0.0

    def notice(self, notice: Notice) -> None:
        self.run.say(notice.text, warning=notice.warning)

    def progress(self, states: list[ReplicaState]) -> None:
        self.states = states
        run, leader = self.run, states[0]
        heartbeat = leader.heartbeat.model_copy(update={"activity": leader.activity})
        run.reporter.progress(Progress(self.job.stage, heartbeat, run.recipe.train_steps))
        if self.job.stage == "train":
            self._note_training(states)
        if time.monotonic() >= self.next_status:
            self._save_status()

    def _save_status(self) -> None:
        try:
            self.run.save_status()
        except _ContactLostError as error:
            # The job goes on, and may well have a better network.
            if isinstance(error, _LockLostError):
                raise
        in_bucket = isinstance(self.run.directory.path, BucketPath)
        pause = _BUCKET_STATUS_SECONDS if in_bucket else _STATUS_SECONDS
        self.next_status = time.monotonic() + pause

    def _note_training(self, states: list[ReplicaState]) -> None:
        run, heartbeat = self.run, states[0].heartbeat
        if self.curve:
            self.curve.hear(heartbeat)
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
        doing = ", ".join(f"{s.replica.name} {s.activity}" for s in self.states)
        return self.run.stopping.reason(f"{self.job.stage}: {doing or 'not started'}")

    def may_come_back(self) -> bool:
        return self.run.stopping.was_terminated()

    def stop_at_once(self) -> bool:
        return self.run.stopping.insists()
