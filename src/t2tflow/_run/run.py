"""The state of a run while it is open: its plan, and what its stages have produced so far."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from t2tflow._config.pretrained import STORED_WEIGHTS
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import ModelRequest
from t2tflow._config.statistics import DatasetStatistics, overlap_file_name
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records.data_dir import DatasetRecord, DatasetUse
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import Settings, Status
from t2tflow._records.text_profile import TextProfile
from t2tflow._reports.data_summary import summarize_dataset
from t2tflow._run.budget import BudgetClock
from t2tflow._run.planning.defaults import (
    apply_fitted_hparams,
    fit_to_data,
    min_decode_extra_length,
    training_hardware,
)
from t2tflow._run.planning.plan import EXTRA_STAGES, Plan, Stage
from t2tflow._run.reporter import Reporter
from t2tflow._run.stopping import StopController
from t2tflow._run.uploads import InputUploader
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError, _LockLostError
from t2tflow.results import RunResult, StageResult


class DescribedRecipe(NamedTuple):
    """A recipe, together with what T2T's registries say about it."""

    recipe: Recipe
    """The plan's recipe, with any hparams adopted from a parent or from a plain T2T run."""
    description: Description
    digest: str
    """A digest of everything that the description depends on."""


class OpenRun:
    """One invocation of a run, which all of its tasks share.

    `lifecycle.open_plan` creates it. The stages fill in the description, the dataset and `result`.
    """

    def __init__(
        self,
        plan: Plan,
        reporter: Reporter,
        group: StopController | None = None,
        lock_lost: threading.Event | None = None,
        *,
        has_running_job: bool = False,
    ) -> None:
        self.plan = plan
        self.params = plan.params
        self.directory = plan.directory
        self.reporter = reporter
        self.uploader = InputUploader(plan.backend)
        self.has_running_job = has_running_job
        """Whether an earlier attempt at this invocation left a job that is still running."""
        self.lock_lost = lock_lost or threading.Event()
        """This is set when another run takes over the lock on the output directory."""
        cancel_request = plan.directory.cancel_request if plan.owns_directory else None
        self.stop_controller = StopController(plan.params.timeout, cancel_request, group=group)
        self.is_in_group = group is not None
        """Whether the run is a part of a sweep, a chain or a retraining history."""
        self.started = datetime.now(UTC)
        output_dir = str(plan.directory.path) if plan.params.output_dir else None
        self.result = RunResult(status="running", output_dir=output_dir)

        self.described: DescribedRecipe | None = None
        self.described_trials: dict[str, tuple[Recipe, Description]] = {}
        """For the run that generates a sweep's data: the trials that T2T has checked, by name."""
        self.dataset: DatasetRecord | None = None
        self.written_settings: Settings | None = None
        """The settings that this invocation has stored, or None until it claims the directory."""
        self.new_dataset_uses: list[DatasetUse] = []
        """The uses of datasets that this invocation has recorded in the data directory."""
        self.clock: BudgetClock | None = None
        """The account of the time budget, once this invocation trains under one."""
        self.failures: dict[str, BaseException] = {}
        """Maps the name of each stage whose task failed to its error."""
        self._fitted_recipe: Recipe | None = None
        self._task_lock = threading.Lock()
        self._is_closed = False

    @property
    def recipe(self) -> Recipe:
        """The plan's recipe, completed with the values that come from T2T and from the data."""
        return self._fitted_recipe or (self.described or self.plan).recipe

    @property
    def description(self) -> Description:
        """What T2T's registries say about the recipe, such as its resolved hparams."""
        assert self.described, "opening the run describes the recipe"
        return self.described.description

    @property
    def fitted_description(self) -> Description:
        """The description with the hparams that the task has chosen for the data."""
        return apply_fitted_hparams(self.recipe, self.description)

    @property
    def statistics(self) -> DatasetStatistics:
        """The counts, lengths and digests of the run's dataset."""
        assert self.dataset, "each task finds the dataset first"
        return self.dataset.statistics

    def set_dataset(self, dataset: DatasetRecord) -> None:
        """Make `dataset` the run's dataset, fit the recipe to it, and record that it is in use."""
        recipe = (self.described or self.plan).recipe
        statistics = dataset.statistics
        existing = self.plan.existing
        trained_with = existing.settings if existing.has_trained else None
        self.dataset = dataset
        self._fitted_recipe = fit_to_data(
            recipe,
            self.description,
            statistics,
            trained_with,
            training_hardware(self.params, self.plan.role),
        )

        if self.plan.data.record_use(dataset, self.directory.path):
            use = DatasetUse(output_dir=self.directory.path, dataset=dataset.id)
            self.new_dataset_uses.append(use)

        self.result.data_dir = str(self.plan.data.shards_dir(dataset))
        only_encodes = bool(recipe.task and recipe.task.gives != "text")
        truncates = only_encodes or "max_input_seq_length" in self.recipe.fitted_hparams
        max_length = self.fitted_description.max_length
        self.result.data = summarize_dataset(statistics, max_length, cuts=truncates)

    def set_checkpoint(self, checkpoint: str) -> None:
        """Make the result describe `checkpoint`.

        If it described another checkpoint, its metrics, export and gate outcome are cleared.
        """
        result = self.result
        if result.checkpoint == checkpoint:
            return
        result.checkpoint = checkpoint
        result.metrics = {}
        result.samples = []
        result.signatures = result.partial = result.baselines = result.left_out = None
        result.export_dir = result.gate = result.promoted = result.comparison = None
        if result.parent:
            result.parent.new_data = result.parent.parent_data = None

    def log(self, text: str, *, warning: bool = False) -> None:
        """Show a message to the user. A warning is also added to the run's result."""
        if warning:
            self.result.warnings.append(text)
        self.reporter.log(text, warning=warning)

    def check_lock(self) -> None:
        """Raise `_LockLostError` if another run has taken over the output directory."""
        if self.lock_lost.is_set():
            raise _LockLostError(
                f"Another run took {self.directory.path} over while this one was out of touch.",
                "`t2tflow status` shows that run.",
            )

    def save_status(self) -> None:
        """Store the result so far for `t2tflow status`, if this run owns the output directory."""
        self.check_lock()
        if self.plan.owns_directory:
            self.directory.write(Status(result=self.result))
        if self.clock:
            self.clock.save()

    def model_request(self, *, training: bool = False) -> ModelRequest:
        """Return the request fields that all jobs which build the model have in common.

        With `training`, the files that the job needs include the training shards.
        """
        assert self.dataset, "each task finds the dataset first"
        overlap = self._overlap(self.dataset)
        lacks_profile = self.has_text_profile and TextProfile.file_name not in self.dataset.files
        training = training or overlap == "unknown" or lacks_profile
        seen = ParentDir(self.directory.parent).seen
        files = self.plan.data.file_patterns(self.dataset, self.description, training=training)
        if self.recipe.embeds and not training:
            # The evaluation also scores the encoder as it was before training.
            files.append(STORED_WEIGHTS)
        return ModelRequest(
            overlap=overlap,
            ancestor_hashes=seen if self.recipe.parent and seen.is_file() else None,
            recipe=self.uploader.recipe_for_job(self.recipe),
            shards=self.plan.data.shards_dir(self.dataset),
            files=files,
            training_shards=self.description.shard_patterns["train"],
            output_dir=self.directory.path,
            min_decode_extra_length=min_decode_extra_length(
                self.recipe, self.fitted_description, self.statistics.profile
            ),
        )

    @property
    def has_text_profile(self) -> bool:
        """Whether the run's task is one whose data decides how inputs are handled."""
        task = self.recipe.task
        return task is not None and task.takes == task.gives == "text"

    def _overlap(self, dataset: DatasetRecord) -> Literal["none", "stored", "unknown"]:
        """Return what datagen has recorded of the held-out examples that are trained on too."""
        problem, hashes = self.description.base_problem, dataset.statistics.profile.overlap_hashes
        # A reversed problem shares its dataset, but takes the other side for its input.
        if hashes is None or self.recipe.problem != problem:
            return "unknown"
        if hashes == 0:
            return "none"
        return "stored" if overlap_file_name(problem) in dataset.files else "unknown"

    def evaluation_digest(self) -> str:
        """Return a digest of the evaluation data, its split and the number of batches."""
        recipe = self.recipe
        return value_digest(self.statistics.eval_digest, recipe.eval_steps, recipe.held_out_split)

    @contextmanager
    def task(self, stage: Stage) -> Iterator[Self]:
        """Run the block as the task for `stage`, once no other task of this run is running.

        A task that fails makes the run fail, even if the flow catches the error and continues.
        """
        with self._task_lock:
            self._check_stage_can_run(stage)
            self.failures.pop(stage, None)
            try:
                with translate_os_errors():
                    self.stop_controller.raise_if_stopped(f"{stage}: not started")
                    yield self
            except BaseException as error:
                self.failures[stage] = error
                self.result._mark_running_stages(status_for_error(error))
                if isinstance(error, T2TFlowError):
                    error.result = self.result
                raise

    def _check_stage_can_run(self, stage: Stage) -> None:
        """Raise InputError if the run is closed, or was not opened for `stage`."""
        if self._is_closed:
            raise InputError(
                f"{stage} came after the run in {self.directory.path} was closed.",
                "Call it, and wait for its future, inside the block of `open_run`.",
            )
        if stage in EXTRA_STAGES and not self.params.output_dir:
            raise InputError(f"{stage} writes to the run's output directory.", "Give output_dir.")
        if stage not in (*self.plan.stages, *EXTRA_STAGES):
            hints = {"export": ", and leave out no_export", "gate": ", and give serving_dir"}
            raise InputError(
                f"This run was opened for {', '.join(self.plan.stages)}, and not for {stage}.",
                f"Include it in the `stages` of `open_run`{hints.get(stage, '')}.",
            )

    def close(self) -> None:
        """Wait for the task that is running, if there is one, and let no other task start."""
        with self.stop_controller.catching_signals(), self._task_lock:
            self._is_closed = True

    @contextmanager
    def stage(self, name: Stage) -> Iterator[StageResult]:
        """Time the block as the stage `name`, and yield that stage's entry in the result.

        The stage counts as reused unless the block sets the entry's status to "ran".
        """
        earlier = self.result.stages.get(name, StageResult(status="reused"))
        stage = self.result.stages[name] = StageResult(status="running")
        self.save_status()

        start = time.monotonic()
        try:
            yield stage
        finally:
            stage.seconds = round(time.monotonic() - start, 2)

        if stage.status == "running":
            stage.status = "reused"
        outcome = f"ran in {stage.seconds:.1f} s" if stage.status == "ran" else "reused"
        self.log(f"{name}: {outcome}")
        if earlier.status == "ran":
            stage.status = "ran"
            stage.seconds = round(stage.seconds + earlier.seconds, 2)


def status_for_error(error: BaseException) -> Literal["failed", "cancelled"]:
    """Return the status of a run that ended with `error`."""
    # Prefect ends a task that has timed out with `CancelledError`, which counts as a failure.
    # Ctrl-C raises something that is not an `Exception`, and counts as a cancellation.
    is_failure = isinstance(error, Exception | asyncio.CancelledError)
    return "failed" if is_failure and not isinstance(error, RunCancelledError) else "cancelled"
