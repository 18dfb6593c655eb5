"""Queues requests for the model, and merges the waiting ones into batches.

A large request is predicted one slice at a time, and each slice goes behind the requests that have
arrived meanwhile. What the model reads at once cannot be sliced, so requests with such an expensive
input have their own queue and workers, where they delay only each other. Below, an *input* is what
the model reads at once: one of the request's inputs or, for a translator, a sentence of one.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.model import Model, Outcome, PreparedInput
from t2tflow._inference.predictions import Candidate
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.protocol import PredictRequest

# Both are in the unit of `Admission.cost`, which is a sentence.
_MAX_BATCH_COST = 32
_MAX_ORDINARY_INPUT_COST = 8
# Clients that have just had a response often send again at once. So a worker that has finished a
# batch waits for them, for this fraction of the batch's duration.
_WAIT_FRACTION = 0.25
_MAX_WAIT_SECONDS = 0.02


class QueueFullError(Exception):
    """The server has no room for another request. The client gets the status 429."""


@dataclass
class Job:
    """An admitted request in a queue. It is completed by the same model that encoded it."""

    request: PredictRequest
    model: Model
    prepared: list[PreparedInput]
    costs: list[int]
    """The cost of each of `inputs`, from `Admission.cost`."""
    result: Future[list[list[Candidate]]] = field(default_factory=Future)
    """Resolves to all inputs' candidates. The caller cancels it when it gives up."""
    outcomes: list[Outcome] = field(default_factory=list)
    """The outcomes of the inputs that have been predicted so far."""

    def __post_init__(self) -> None:
        self.inputs = [encoded for item in self.prepared for encoded in item.encoded]
        self.remaining = len(self.inputs)
        """The number of inputs that no worker has taken yet, which count against the queue."""
        self.choose_slice()

    def choose_slice(self) -> None:
        """Set `slice_indices` and `slice_cost` to the next inputs that fit into one batch."""
        start = stop = len(self.outcomes)
        self.slice_cost = 0
        for cost in self.costs[start : start + _MAX_BATCH_COST]:
            if self.slice_cost and self.slice_cost + cost > _MAX_BATCH_COST:
                break
            self.slice_cost += cost
            stop += 1
        self.slice_indices = range(start, stop)


class Queues:
    """The server's two queues: one for ordinary requests, and one for expensive requests."""

    def __init__(self, metrics: Metrics, max_inputs: int) -> None:
        self.ordinary = Batcher(metrics, max_inputs)
        self.expensive = Batcher(metrics, max_inputs)
        metrics.queued.set_function(lambda: self.ordinary.queued + self.expensive.queued)

    def submit(self, job: Job) -> None:
        """Queue `job`, as expensive if any one of its inputs is. May raise `QueueFullError`."""
        is_expensive = max(job.costs, default=0) > _MAX_ORDINARY_INPUT_COST
        (self.expensive if is_expensive else self.ordinary).submit(job)


class Batcher:
    """One queue, and the worker threads that take batches from it."""

    def __init__(self, metrics: Metrics, max_inputs: int) -> None:
        self._metrics = metrics
        self._max_inputs = max_inputs
        self._waiting: deque[Job] = deque()
        self.queued = 0
        """The number of inputs that wait."""
        self._running = 0
        self._workers = 1
        self._queue_changed = threading.Condition()

    def start(self, workers: int) -> None:
        """Start `workers` daemon threads that run batches until the process ends."""
        self._workers = workers
        for _ in range(workers):
            threading.Thread(target=self._worker_loop, daemon=True).start()

    def check_room(self, inputs: int) -> None:
        """Raise `QueueFullError` unless the queue has room for `inputs` more inputs."""
        if self.queued + inputs > self._max_inputs:
            raise QueueFullError

    def submit(self, job: Job) -> None:
        """Append `job` to the queue, or raise `QueueFullError`."""
        with self._queue_changed:
            # A request must not be too large for an empty queue just because it has been split.
            self.check_room(len(job.prepared))
            self.queued += job.remaining
            self._waiting.append(job)
            self._queue_changed.notify_all()

    def _worker_loop(self) -> None:
        """Run batches forever, pausing briefly after each so that the next one can fill up."""
        while True:
            expected_requests, seconds = self.run_one_batch()
            self._wait_for_requests(
                expected_requests, min(_WAIT_FRACTION * seconds, _MAX_WAIT_SECONDS)
            )

    def _wait_for_requests(self, requests: int, seconds: float) -> None:
        """Wait up to `seconds` until `requests` requests, or a full batch of inputs, are queued."""
        with self._queue_changed:
            self._queue_changed.wait_for(
                lambda: len(self._waiting) >= requests or self.queued >= _MAX_BATCH_COST, seconds
            )

    def run_one_batch(self) -> tuple[int, float]:
        """Wait for a batch, predict it, and requeue the jobs that have inputs left.

        Return the number of requests in progress for each worker, and the seconds that the batch
        took.
        """
        taken = self._take_batch()
        started = time.monotonic()
        # A job whose caller has given up is dropped.
        if jobs := [job for job in taken if not job.result.done()]:
            self._metrics.batch_size.observe(sum(len(job.slice_indices) for job in jobs))
            _run_batch(jobs)
        with self._queue_changed:
            share = self._requests_per_worker()
            self._running -= len(taken)
            for job in taken:
                if job.result.done():
                    self.queued -= job.remaining
                else:
                    job.choose_slice()
                    self._waiting.append(job)
                    self._queue_changed.notify_all()
        return share, time.monotonic() - started

    def _requests_per_worker(self) -> int:
        """Return the number of running and waiting requests for each worker, rounded up."""
        return math.ceil((self._running + len(self._waiting)) / self._workers)

    def _take_batch(self) -> list[Job]:
        """Wait for a job, then dequeue the oldest and those behind it that can share its batch."""
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._waiting)
            share = self._requests_per_worker()
            jobs = [self._waiting.popleft()]
            room = _MAX_BATCH_COST - jobs[0].slice_cost
            while len(jobs) < share and self._waiting:
                if self._waiting[0].slice_cost > room or not _can_share_batch(
                    jobs[0], self._waiting[0]
                ):
                    break
                jobs.append(self._waiting.popleft())
                room -= jobs[-1].slice_cost
            self._running += len(jobs)
            for job in jobs:
                job.remaining -= len(job.slice_indices)
                self.queued -= len(job.slice_indices)
            return jobs


def _can_share_batch(first: Job, second: Job) -> bool:
    """Return True if two jobs use the same model, the same features and the same `n_best`."""
    return (
        first.model.codec is second.model.codec
        and first.request.features == second.request.features
        and first.request.n_best == second.request.n_best
    )


def _run_batch(jobs: list[Job]) -> None:
    """Predict the current slice of each job, and store the results or errors in the jobs.

    A caller may cancel its job at any moment, after which setting the result has no effect.
    """
    try:
        outcomes = iter(_predict_slices(jobs))
    except Exception as error:
        if len(jobs) == 1:
            with suppress(InvalidStateError):
                jobs[0].result.set_exception(error)
            return
        # Retry each job alone, so that only the one that caused the error fails.
        for job in jobs:
            _run_batch([job])
        return
    for job in jobs:
        job.outcomes += (next(outcomes) for _ in job.slice_indices)
        if not job.remaining:
            with suppress(InvalidStateError):
                _resolve(job)


def _predict_slices(jobs: list[Job]) -> list[Outcome]:
    """Run the jobs' current slices as one batch, and return each input's outcome, in order."""
    n_best = jobs[0].request.n_best
    return jobs[0].model.search(
        [job.inputs[index] for job in jobs for index in job.slice_indices],
        n_best or 1,
        scored=n_best is not None,
        is_cancelled=lambda: all(job.result.done() for job in jobs),
    )


def _resolve(job: Job) -> None:
    """Give a job whose inputs have all been predicted its result, or its first error."""
    outcomes = iter(job.outcomes)
    predictions = []
    try:
        for index, prepared in enumerate(job.prepared):
            outcome = job.model.assemble(prepared, outcomes)
            if isinstance(outcome, InvalidInputError):
                raise outcome.to_input_error(job.request.input_name(index))
            predictions.append(outcome)
    except Exception as error:
        job.result.set_exception(error)
    else:
        job.result.set_result(predictions)
