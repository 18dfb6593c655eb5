"""An open run: its plan, and what its stages have found out so far."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import ModelRequest
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records.data_dir import DatasetRecord, DatasetUse
from t2tflow._records.run_dir import Settings, Status
from t2tflow._reports.data_summary import summarize
from t2tflow._run.planning.defaults import fit_to_data, room_for_answers
from t2tflow._run.planning.plan import Plan, Stage
from t2tflow._run.reporter import Reporter
from t2tflow._run.stopping import Stopping
from t2tflow._run.uploads import InputUpload
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError, _LockLostError
from t2tflow.results import RunResult, StageResult


class Described(NamedTuple):
    recipe: Recipe
    """The plan's, with any hparams that it takes over from plain T2T's run."""
    description: Description
    digest: str
    """Of all that the description depends on."""


class OpenRun:
    def __init__(
        self,
        plan: Plan,
        reporter: Reporter,
        group: Stopping | None = None,
        lock_lost: threading.Event | None = None,
        *,
        has_job: bool = False,
    ) -> None:
        self.plan, self.params, self.directory = plan, plan.params, plan.directory
        self.reporter, self.upload = reporter, InputUpload(plan.backend)
        self.has_job = has_job
        """An earlier try of this invocation left a job that still runs."""
        self.lock_lost = lock_lost or threading.Event()
        cancel_request = plan.directory.cancel_request if plan.owns_directory else None
        self.stopping = Stopping(plan.params.timeout, cancel_request, group=group)
        self.started = datetime.now(UTC)
        output_dir = plan.params.output_dir and str(plan.directory.path)
        self.result = RunResult(status="running", output_dir=output_dir)

        self.described: Described | None = None
        self.dataset: DatasetRecord | None = None
        self.claimed: Settings | None = None
        """What this run has put on record."""
        self.new_uses: list[DatasetUse] = []
        """The uses of data sets that this invocation has recorded."""
        self.failures: dict[str, BaseException] = {}
        self._fitted: Recipe | None = None
        self._turn, self._is_closed = threading.Lock(), False

    @property
    def recipe(self) -> Recipe:
        """The plan's, completed by what only T2T and the data can say."""
        return self._fitted or (self.described or self.plan).recipe

    @property
    def description(self) -> Description:
        assert self.described, "opening has described the recipe"
        return self.described.description

    @property
    def statistics(self) -> DatasetStatistics:
        assert self.dataset, "each task finds the data first"
        return self.dataset.statistics

    def take_data(self, dataset: DatasetRecord) -> None:
        recipe, statistics = (self.described or self.plan).recipe, dataset.statistics
        trained_with = self.plan.found.settings if self.plan.found.has_trained else None
        self.dataset = dataset
        self._fitted = fit_to_data(recipe, self.description, statistics, trained_with)
        if self.plan.data.note_use(dataset, self.directory.path):
            self.new_uses.append(DatasetUse(output_dir=self.directory.path, dataset=dataset.id))
        self.result.data_dir = str(self.plan.data.shards_of(dataset))
        cuts = bool(recipe.own_data and recipe.own_data.has_labels)
        self.result.data = summarize(statistics, self.description.max_length, cuts=cuts)

    def turn_to(self, checkpoint: str) -> None:
        """The result speaks of one checkpoint. What it said of another is dropped."""
        result = self.result
        if result.checkpoint != checkpoint:
            result.checkpoint, result.metrics, result.samples = checkpoint, {}, []
            result.signatures = result.partial = None
            result.export_dir = result.gate = result.promoted = None
            if result.parent:
                result.parent.new_data = result.parent.parent_data = None

    def say(self, text: str, *, warning: bool = False) -> None:
        if warning:
            self.result.warnings.append(text)
        self.reporter.line(text, warning=warning)

    def check_lock(self) -> None:
        if self.lock_lost.is_set():
            raise _LockLostError(
                f"Another run took {self.directory.path} over while this one was out of touch.",
                "`t2tflow status` shows that run.",
            )

    def save_status(self) -> None:
        self.check_lock()
        if self.plan.owns_directory:
            self.directory.write(Status(result=self.result))

    def model_request(self, *, training: bool = False) -> ModelRequest:
        assert self.dataset, "each task finds the data first"
        return ModelRequest(
            recipe=self.upload.for_job(self.recipe),
            shards=self.plan.data.shards_of(self.dataset),
            files=self.plan.data.files_of(self.dataset, self.description, training=training),
            training_shards=self.description.shard_patterns["train"],
            output_dir=self.directory.path,
            room_for_answers=room_for_answers(
                self.recipe, self.description, self.statistics.profile
            ),
        )

    def scored_as(self) -> str:
        """A digest of all that a checkpoint's metrics depend on, beside the checkpoint."""
        recipe = self.recipe
        return value_digest(self.statistics.eval_digest, recipe.eval_steps, recipe.held_out_split)

    @contextmanager
    def task(self, stage: Stage) -> Iterator[Self]:
        """A run's tasks take turns. One that fails, fails the run, even if the flow goes on."""
        with self._turn:
            self._check_may_run(stage)
            self.failures.pop(stage, None)
            try:
                with explaining_os_errors():
                    self.stopping.raise_if_stopped(f"{stage}: not started")
                    yield self
            except BaseException as error:
                self.failures[stage] = error
                self.result._close_stages(status_after(error))
                if isinstance(error, T2TFlowError):
                    error.result = self.result
                raise

    def _check_may_run(self, stage: Stage) -> None:
        if self._is_closed:
            raise InputError(
                f"{stage} came after the run in {self.directory.path} was closed.",
                "Call it, and wait for its future, inside the block of `open_run`.",
            )
        if stage not in self.plan.stages:
            needs = {"export": ", and leave out no_export", "gate": ", and give serving_dir"}
            raise InputError(
                f"This run was opened for {', '.join(self.plan.stages)}, and not for {stage}.",
                f"Have it among the `stages` of `open_run`{needs.get(stage, '')}.",
            )

    def close(self) -> None:
        """Wait for a task that was submitted and is at work, and let no other begin."""
        with self.stopping.noting_signals(), self._turn:
            self._is_closed = True

    @contextmanager
    def stage(self, name: Stage) -> Iterator[StageResult]:
        """Time a stage. It counts as reused unless the block says that it ran."""
        earlier = self.result.stages.get(name, StageResult(status="reused"))
        stage = self.result.stages[name] = StageResult(status="running")
        self.save_status()
        began = time.monotonic()
        try:
            yield stage
        finally:
            stage.seconds = round(time.monotonic() - began, 2)
        if stage.status == "running":
            stage.status = "reused"
        took = f"ran in {stage.seconds:.1f} s" if stage.status == "ran" else "reused"
        self.say(f"{name}: {took}")
        if earlier.status == "ran":
            stage.status, stage.seconds = "ran", round(stage.seconds + earlier.seconds, 2)


def status_after(error: BaseException) -> Literal["failed", "cancelled"]:
    """Prefect ends a task that has timed out with `CancelledError`. Ctrl-C is no `Exception`."""
    is_fault = isinstance(error, Exception | asyncio.CancelledError)
    return "failed" if is_fault and not isinstance(error, RunCancelledError) else "cancelled"
