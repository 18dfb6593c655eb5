"""Queues requests for the model, and joins those that wait into batches.

A large request is predicted one slice at a time, and each slice goes behind the requests that have
arrived meanwhile. A single input cannot be sliced, so requests with an expensive one have a queue
and workers of their own, where they hold up only each other.
"""

import math
import threading
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from t2tflow._inference.codec import RefusalError
from t2tflow._inference.engines.base import Input
from t2tflow._inference.model import BLANK, Candidate, Model
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.protocol import PredictRequest

# Both are in the unit of `Admission.cost`, which is a sentence.
_MAX_BATCH_COST = 32
_MAX_ORDINARY_INPUT_COST = 8
# Clients that have just had a response ask again within moments. So a worker that has finished a
# batch waits for them, for this share of the batch's time.
_WAIT_SHARE = 0.25
_MAX_WAIT_SECONDS = 0.02


class QueueFullError(Exception):
    pass


@dataclass
class Job:
    """A request that has been admitted. It ends on the model that encoded it."""

    request: PredictRequest
    model: Model
    inputs: list[Input | None]
    """None stands for a blank one."""
    costs: list[int]
    result: Future[list[list[Candidate]]] = field(default_factory=Future)
    found: list[list[Candidate]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.left = len(self.inputs)
        """The inputs that count against the queue."""
        self.choose_slice()

    def choose_slice(self) -> None:
        """Settle which inputs go next, and how much of a batch they fill."""
        start = stop = len(self.found)
        self.slice_cost = 0
        for cost in self.costs[start : start + _MAX_BATCH_COST]:
            if self.slice_cost and self.slice_cost + cost > _MAX_BATCH_COST:
                break
            self.slice_cost, stop = self.slice_cost + cost, stop + 1
        self.places = range(start, stop)


class Queues:
    """The queue of ordinary requests, and that of expensive ones."""

    def __init__(self, metrics: Metrics, max_inputs: int) -> None:
        self.ordinary = Batcher(metrics, max_inputs)
        self.expensive = Batcher(metrics, max_inputs)
        metrics.queued.set_function(lambda: self.ordinary.queued + self.expensive.queued)

    def submit(self, job: Job) -> None:
        is_expensive = max(job.costs, default=0) > _MAX_ORDINARY_INPUT_COST
        (self.expensive if is_expensive else self.ordinary).submit(job)


class Batcher:
    """One queue, and the worker threads that take batches from it."""

    def __init__(self, metrics: Metrics, max_inputs: int) -> None:
        self._metrics, self._max_inputs = metrics, max_inputs
        self._waiting: deque[Job] = deque()
        self.queued = 0
        """The number of inputs that wait."""
        self._running = 0
        self._workers = 1
        self._changed = threading.Condition()

    def start(self, workers: int) -> None:
        self._workers = workers
        for _ in range(workers):
            threading.Thread(target=self._work, daemon=True).start()

    def check_room(self, inputs: int) -> None:
        if self.queued + inputs > self._max_inputs:
            raise QueueFullError

    def submit(self, job: Job) -> None:
        with self._changed:
            self.check_room(job.left)
            self.queued += job.left
            self._waiting.append(job)
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            expected, seconds = self.run_one_batch()
            self._await(expected, min(_WAIT_SHARE * seconds, _MAX_WAIT_SECONDS))

    def _await(self, requests: int, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: len(self._waiting) >= requests or self.queued >= _MAX_BATCH_COST, seconds
            )

    def run_one_batch(self) -> tuple[int, float]:
        """Return a worker's share of the requests that were under way, and the seconds taken."""
        taken = self._take()
        began = time.monotonic()
        # A job whose caller has given up is dropped.
        if jobs := [job for job in taken if not job.result.done()]:
            self._metrics.batch_size.observe(sum(len(job.places) for job in jobs))
            _run(jobs)
        with self._changed:
            share = self._share()
            self._running -= len(taken)
            for job in taken:
                if job.result.done():
                    self.queued -= job.left
                else:
                    job.choose_slice()
                    self._waiting.append(job)
                    self._changed.notify_all()
        return share, time.monotonic() - began

    def _share(self) -> int:
        return math.ceil((self._running + len(self._waiting)) / self._workers)

    def _take(self) -> list[Job]:
        """Remove and return the oldest job, and those behind it that can share its batch."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            share, jobs = self._share(), [self._waiting.popleft()]
            room = _MAX_BATCH_COST - jobs[0].slice_cost
            while len(jobs) < share and self._waiting:
                if self._waiting[0].slice_cost > room or not _are_alike(jobs[0], self._waiting[0]):
                    break
                jobs.append(self._waiting.popleft())
                room -= jobs[-1].slice_cost
            self._running += len(jobs)
            for job in jobs:
                job.left -= len(job.places)
                self.queued -= len(job.places)
            return jobs


def _are_alike(first: Job, second: Job) -> bool:
    return first.model is second.model and first.request.n_best == second.request.n_best


def _run(jobs: list[Job]) -> None:
    """Predict the current slice of each job. A caller may give up at any moment."""
    try:
        outcomes = iter(_predict(jobs))
    except Exception as error:
        if len(jobs) == 1:
            with suppress(InvalidStateError):
                jobs[0].result.set_exception(error)
            return
        # Each is tried alone, so that only the culprit fails.
        for job in jobs:
            _run([job])
        return
    for job in jobs:
        with suppress(InvalidStateError):
            _note(job, [next(outcomes) for _ in job.places])


def _predict(jobs: list[Job]) -> list[list[Candidate] | RefusalError]:
    model, n_best = jobs[0].model, jobs[0].request.n_best
    inputs = [job.inputs[place] for job in jobs for place in job.places]
    outcomes = model.search(
        [given for given in inputs if given is not None],
        n_best or 1,
        scored=n_best is not None,
        is_cancelled=lambda: all(job.result.done() for job in jobs),
    )
    return [[BLANK] if given is None else outcomes.pop(0) for given in inputs]


def _note(job: Job, outcomes: list[list[Candidate] | RefusalError]) -> None:
    for place, outcome in zip(job.places, outcomes, strict=True):
        if isinstance(outcome, RefusalError):
            job.result.set_exception(outcome.about(job.request.name_of(place)))
            return
        job.found.append(outcome)
    if not job.left:
        job.result.set_result(job.found)
