"""What a run is about to do, worked out without starting anything."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from t2tflow._backends.base import Backend, Share, backend_class
from t2tflow._config.recipe import Defaults, Recipe, Source
from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records.data_dir import DataDir
from t2tflow._records.parent import PlainRun, read_plain_run
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.planning import checks
from t2tflow._run.planning.cluster import gpus_wanted
from t2tflow._run.planning.recipe import (
    check_directory,
    inherited_from_plain_run,
    inherited_from_record,
    make_recipe,
)
from t2tflow._storage import BucketPath, locate
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role

Stage = Literal["datagen", "train", "evaluate", "export", "gate"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class TrialTerms:
    """What a sweep lays down for one of its runs."""

    name: str
    horizon: int
    """The step that the sweep trains its best trial to."""
    command: str
    share: Share | None
    sources: Mapping[str, Source]
    """Where the sweep's own settings came from, which it passes on as if a user had given them."""


@dataclass(frozen=True)
class Plan:
    params: Params
    stages: tuple[Stage, ...]
    """Those that may run. What they need is checked before any starts."""
    recipe: Recipe
    directory: RunDir
    """The output directory. Datagen without one keeps its logs in the data directory."""
    backend: Backend
    found: "_Found"
    role: Role | None = None
    """Set if this process is one member of a cluster that someone else starts."""
    trial: TrialTerms | None = None

    @property
    def owns_directory(self) -> bool:
        return self.params.output_dir is not None and (self.role is None or self.role.leads)

    @property
    def needs_model(self) -> bool:
        return self.stages != ("datagen",)

    @property
    def uses_checkpoint(self) -> bool:
        return "evaluate" in self.stages or "export" in self.stages

    @property
    def data(self) -> DataDir:
        own = f"-{value_digest(str(self.directory.path))[:8]}"
        return DataDir(self.recipe.data_dir, own * self.backend.outlives_flow)

    def under_lock(self, *, has_job: bool) -> "Plan":
        """This plan, or a new one if another run came between its making and the lock."""
        # A job that still runs is the new run that --restart asked for.
        params = self.params.model_copy(update={"restart": False}) if has_job else self.params
        if params == self.params and _look_into(self.directory, params) == self.found:
            return self
        return make_plan(
            params, self.stages, role=self.role, trial=self.trial, defaults=Defaults.of(self.recipe)
        )


@dataclass(frozen=True)
class _Found:
    """What an output directory holds."""

    settings: Settings | None = None
    """None too if it is to be moved aside."""
    has_trained: bool = False
    plain: PlainRun | None = None
    """What plain T2T left there, if its checkpoints are to be adopted."""
    has_begun: bool = False
    """Whether the run on record has a checkpoint, if only that of step 0."""


def make_plan(
    params: Params,
    stages: Collection[str] = STAGES,
    *,
    role: Role | None = None,
    trial: TrialTerms | None = None,
    offline: bool = False,
    defaults: Defaults | None = None,
) -> Plan:
    """With `offline`, no bucket is asked, and this machine need not be able to run the plan.

    `defaults` are for a run that is not on record yet.
    """
    planned, share = _possible(stages, params), trial.share if trial else None
    with explaining_os_errors():
        output = RunDir(locate(params.output_dir)) if params.output_dir else None
        found, is_seen = _Found(), not (offline and output and isinstance(output.path, BucketPath))
        if output:
            check_directory("--output-dir", output.path)
        if output and is_seen:
            found = _look_into(output, params)
            if "train" not in planned and planned != ("datagen",):
                checks.check_has_trained(output)
        recipe = _recipe(params, planned, found, trial, offline, defaults or Defaults())
        if "train" in planned:
            checks.check_deterministic(params, recipe, role)
        directory = output or RunDir(recipe.data_dir)
        backend = backend_class(params.backend)(directory.path, params, share)
        checks.check_recipe(params, recipe, backend, offline=offline)
        checks.check_takes_effect(params, recipe, found.settings, trains="train" in planned)
        if not offline:
            checks.check_buckets(directory.path, recipe.data_dir, recipe.tmp_dir)
            backend.take_gpus(gpus_wanted(params, role) * ("train" in planned))
        plan = Plan(params, planned, recipe, directory, backend, found, role, trial)
        if is_seen and "train" in planned and plan.uses_checkpoint:
            checks.check_best_can_be_known(params, recipe, directory)
    return plan


def _possible(stages: Collection[str], params: Params) -> tuple[Stage, ...]:
    if isinstance(stages, str) or not stages or set(stages) - set(STAGES):
        raise InputError(f"{stages!r} is no list of stages.", f"Choose from {', '.join(STAGES)}.")
    barred = {"export": params.no_export, "gate": not params.serving_dir}
    planned = tuple(stage for stage in STAGES if stage in stages and not barred.get(stage))
    if not planned and "export" in stages:
        raise InputError("--no-export leaves `export` nothing to do.", "Leave it out.")
    if not planned:
        raise InputError("The gate has no --serving-dir to promote to.", "Give one.")
    if params.restart and "train" not in planned:
        raise InputError(
            f"--restart does not apply to {planned[0]}.", "Use it with `run` or `train`."
        )
    if params.output_dir is None and planned != ("datagen",):
        raise InputError("--output-dir is missing.", "Give it: it has no default.")
    return planned


def _look_into(directory: RunDir, params: Params) -> _Found:
    checks.check_holds(directory, "run")
    settings = None if params.restart else directory.read(Settings)
    if not settings and (entry := directory.foreign_entry()):
        raise InputError(
            f"{entry} belongs to no run, and training needs that name.",
            "Move it, or choose another --output-dir.",
        )
    has_trained = directory.has_trained()
    adopts = has_trained and not settings and not params.restart
    plain = read_plain_run(directory.path) if adopts else None
    has_begun = bool(settings and (has_trained or directory.latest_checkpoint()))
    return _Found(settings, has_trained, plain, has_begun)


def _recipe(
    params: Params,
    stages: Collection[str],
    found: _Found,
    trial: TrialTerms | None,
    offline: bool,
    defaults: Defaults,
) -> Recipe:
    inherited = inherited_from_plain_run(found.plain) if found.plain else {}
    if found.settings:
        recorded = found.settings.recipe
        inherited = inherited_from_record(recorded, params, has_trained=found.has_trained)
    if trial and found.settings and found.settings.recipe.train_steps > trial.horizon:
        raise InputError(
            f"{params.output_dir} has been trained further outside the sweep.",
            "Use it with `t2tflow run`, or give the sweep another --output-dir.",
        )
    recipe = make_recipe(
        params,
        defaults._asdict() | inherited | ({"horizon": trial.horizon} if trial else {}),
        needs_model=stages != ("datagen",),
        offline=offline,
        has_begun=found.has_begun,
        job_fetches=not backend_class(params.backend).shares_downloads,
    )
    if not trial:
        return recipe
    automatic = {"train_steps", "eval_steps"}.difference(trial.sources)
    sources = {name: source for name, source in recipe.sources.items() if name not in automatic}
    return recipe.model_copy(update={"sources": sources})
