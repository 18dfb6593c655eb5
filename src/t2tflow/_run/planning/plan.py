"""The plan of one invocation: what it is about to do, worked out without starting any job."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

from t2tflow._backends.base import Backend, Share, backend_class
from t2tflow._config.recipe import GroupDefaults, Recipe
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records.data_dir import DataDir
from t2tflow._records.parent import PlainRun, read_plain_run
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.planning import checks
from t2tflow._run.planning.cluster import training_gpu_count
from t2tflow._run.planning.recipe import (
    check_directory,
    inherit_from_plain_run,
    inherit_from_stored_recipe,
    make_recipe,
)
from t2tflow._storage import is_accessible, parse_location
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role

Stage = Literal["datagen", "train", "evaluate", "export", "gate", "predict", "compare", "index"]
# The stages of the pipeline.
STAGES: tuple[Stage, ...] = ("datagen", "train", "evaluate", "export", "gate")
# Any run with an output directory can do these. A plan lists one to keep time back for it.
EXTRA_STAGES: tuple[Stage, ...] = ("predict", "compare", "index")
# These work with any model, and so need neither data nor a model of the run's own.
_STAGES_FOR_ANY_MODEL = {"predict", "index"}


@dataclass(frozen=True)
class TrialContext:
    """What a sweep tells one of its runs, in addition to the parameters."""

    name: str
    horizon: int
    """The step that the sweep trains its best trial to."""
    command: str
    """The command line that repeats the sweep, for the trial's report."""
    share: Share | None
    """The cores and GPUs that this run may use, or None for no restriction."""
    automatic: frozenset[str]
    """The parameters whose values the sweep has chosen itself."""
    ranked_by: str
    """The name of the metric that the sweep ranks its trials by."""


@dataclass(frozen=True)
class HelperContext:
    """What a chain tells one of its helper runs, in addition to the parameters."""

    name: str
    predictions_are_final: bool
    """Whether the final run has been trained on its predictions, which then must not change."""


@dataclass(frozen=True)
class ExistingRun:
    """What the output directory held when the plan was made."""

    settings: Settings | None = None
    """The stored settings. This is also None if `--restart` is about to move the run aside."""
    has_trained: bool = False
    """Whether there is a checkpoint past step 0."""
    plain_run: PlainRun | None = None
    """What plain T2T left there, if its checkpoints are to be adopted."""
    has_checkpoint: bool = False
    """Whether the run with the stored settings has any checkpoint, even that of step 0."""


@dataclass(frozen=True)
class Plan:
    """The parameters, stages, recipe, directories and back end of one invocation."""

    params: Params
    stages: tuple[Stage, ...]
    """The stages that may run. What they need is checked before any of them starts."""
    recipe: Recipe
    directory: RunDir
    """The output directory. Datagen without one keeps its logs in the data directory instead."""
    backend: Backend
    existing: ExistingRun
    role: Role | None = None
    """This process's role, if it is one member of a cluster that t2tflow does not start."""
    trial: TrialContext | None = None
    """This is set if the run is a trial of a sweep."""
    automatic: Collection[str] = ()
    """The parameters whose values in `params` come from a sweep or a retraining, not the user."""
    helper: HelperContext | None = None
    """This is set if the run is a helper run of a chain."""
    started: float = field(default_factory=time.time, compare=False)
    """The Unix time at which the invocation began, from which a time budget counts."""

    @property
    def owns_directory(self) -> bool:
        """Whether this process locks an output directory and writes the run's records to it."""
        return self.params.output_dir is not None and (self.role is None or self.role.leads)

    @property
    def needs_model(self) -> bool:
        """Whether the plan has a stage that works on the run's own model."""
        return _needs_model(self.stages)

    @property
    def uses_checkpoint(self) -> bool:
        """Whether the plan evaluates or exports a checkpoint."""
        return "evaluate" in self.stages or "export" in self.stages

    @property
    def data(self) -> DataDir:
        """The data directory. If jobs can outlive their flow, each run has its own staging area."""
        staging_suffix = ""
        if self.backend.outlives_flow:
            staging_suffix = f"-{value_digest(str(self.directory.path))[:8]}"
        return DataDir(self.recipe.data_dir, staging_suffix)

    def replan_if_changed(self, *, has_running_job: bool) -> "Plan":
        """Return this plan, or a new one if another run has changed the output directory since.

        Call this once the directory's lock is held.
        """
        params = self.params
        if has_running_job:
            # The job that is still running is the new run that --restart asked for.
            params = params.model_copy(update={"restart": False})
        if params == self.params and _inspect_output_dir(self.directory, params) == self.existing:
            return self
        plan = make_plan(
            params,
            self.stages,
            role=self.role,
            trial=self.trial,
            defaults=GroupDefaults.from_recipe(self.recipe),
            automatic=self.automatic,
        )
        return replace(plan, helper=self.helper, started=self.started)


def make_plan(
    params: Params,
    stages: Collection[str] = STAGES,
    *,
    role: Role | None = None,
    trial: TrialContext | None = None,
    offline: bool = False,
    defaults: GroupDefaults | None = None,
    automatic: Collection[str] = (),
) -> Plan:
    """Combine `params` with what the output directory has stored, check them, and return the plan.

    Args:
        params: The parameters that the user gave.
        stages: The stages to plan. Any that the parameters switch off are left out.
        role: This process's role in a cluster that t2tflow does not start.
        trial: The context from the sweep, if the run is a trial.
        offline: If True, no bucket is contacted, and this machine need not be able to run the plan.
        defaults: What the run takes over from its group, if it has no stored settings yet.
        automatic: The parameters whose values its group has chosen.

    Raises:
        InputError: The parameters are invalid, or do not fit the output directory.
    """
    started = time.time()
    planned = _select_stages(stages, params)
    trains = "train" in planned
    with translate_os_errors():
        output = RunDir(parse_location(params.output_dir)) if params.output_dir else None
        can_read_output = output is None or is_accessible(output.path, offline=offline)
        existing = ExistingRun()
        if output:
            check_directory("--output-dir", output.path)
        if output and can_read_output:
            existing = _inspect_output_dir(output, params)
            if not trains and _needs_model(planned):
                checks.check_has_trained(output)

        recipe = _plan_recipe(
            params, planned, existing, trial, offline, defaults or GroupDefaults()
        )
        sources = {name: source for name, source in recipe.sources.items() if name not in automatic}
        recipe = recipe.model_copy(update={"sources": sources})
        if trains:
            checks.check_deterministic(params, recipe, role)

        directory = output or RunDir(recipe.data_dir)
        share = trial.share if trial else None
        backend = backend_class(params.backend)(directory.path, params, share)
        checks.check_recipe(params, recipe, backend, offline=offline)
        checks.check_no_ignored_settings(params, recipe, existing.settings, trains=trains)
        if not offline:
            checks.check_buckets(directory.path, recipe.data_dir, recipe.tmp_dir)
            # Both calls raise if the GPU options cannot be met.
            num_gpus = training_gpu_count(params, role)
            backend.take_gpus(num_gpus if trains else 0)

        plan = Plan(params, planned, recipe, directory, backend, existing, role, trial, automatic)
        if can_read_output and trains and plan.uses_checkpoint:
            checks.check_best_checkpoint_has_scores(params, recipe, directory)
    return replace(plan, started=started)


def _needs_model(stages: Collection[str]) -> bool:
    return not set(stages) <= {"datagen", *_STAGES_FOR_ANY_MODEL}


def _select_stages(stages: Collection[str], params: Params) -> tuple[Stage, ...]:
    """Return `stages` in pipeline order, without those that `params` switch off.

    This raises InputError if none remains, or if the parameters do not suit those that do.
    """
    known = (*STAGES, *EXTRA_STAGES)
    if isinstance(stages, str) or not stages or set(stages) - set(known):
        raise InputError(f"{stages!r} is not a list of stages.", f"Choose from {', '.join(known)}.")
    is_disabled = {"export": params.no_export, "gate": not params.serving_dir}
    planned = tuple(stage for stage in known if stage in stages and not is_disabled.get(stage))

    if not planned and "export" in stages:
        raise InputError("--no-export leaves `export` nothing to do.", "Leave it out.")
    if not planned:
        raise InputError("The gate has no --serving-dir to promote to.", "Give one.")
    if params.restart and "train" not in planned:
        raise InputError(
            f"--restart does not apply to {planned[0]}.", "Use it with `run` or `train`."
        )
    if params.output_dir is None and planned != ("datagen",):
        raise InputError("--output-dir is missing.", "Give a directory for the results.")
    return planned


def _inspect_output_dir(directory: RunDir, params: Params) -> ExistingRun:
    """Return what `directory` holds, or raise InputError if a single run cannot use it."""
    checks.check_directory_kind(directory, "run")
    settings = None if params.restart else directory.read(Settings)
    if not settings and (entry := directory.find_conflicting_file()):
        raise InputError(
            f"{entry} belongs to no run, and training needs that name.",
            "Move it, or choose another --output-dir.",
        )

    has_trained = directory.has_trained()
    adopts_plain_run = has_trained and not settings and not params.restart
    plain_run = read_plain_run(directory.path) if adopts_plain_run else None
    has_checkpoint = bool(settings and (has_trained or directory.latest_checkpoint()))
    return ExistingRun(settings, has_trained, plain_run, has_checkpoint)


def _plan_recipe(
    params: Params,
    stages: Collection[str],
    existing: ExistingRun,
    trial: TrialContext | None,
    offline: bool,
    defaults: GroupDefaults,
) -> Recipe:
    """Return the recipe: `params` over the values of the `existing` run, over `defaults`."""
    inherited = defaults._asdict()
    if existing.settings:
        stored = existing.settings.recipe
        inherited |= inherit_from_stored_recipe(stored, params, has_trained=existing.has_trained)
    elif existing.plain_run:
        inherited |= inherit_from_plain_run(existing.plain_run)
    if trial:
        if existing.settings and existing.settings.recipe.train_steps > trial.horizon:
            raise InputError(
                f"{params.output_dir} has been trained further outside the sweep.",
                "Use it with `t2tflow run`, or give the sweep another --output-dir.",
            )
        inherited["horizon"] = trial.horizon

    return make_recipe(
        params,
        inherited,
        needs_model=_needs_model(stages),
        needs_data=not set(stages) <= _STAGES_FOR_ANY_MODEL,
        offline=offline,
        has_checkpoint=existing.has_checkpoint,
        job_downloads_data=not backend_class(params.backend).shares_downloads,
    )
