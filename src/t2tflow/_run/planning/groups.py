"""Plans the groups of runs that share a dataset: sweeps and retraining histories."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from t2tflow._config.hparams import merge_hparams
from t2tflow._config.metrics import check_direction, metric_name
from t2tflow._config.params.base import as_list, option_for
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.recipe import DEFAULT_VOCABULARY_RULE, GroupDefaults, Recipe
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records.groups import (
    TRIALS,
    RetrainingHistory,
    SweepState,
    Trial,
    latest_group_settings,
)
from t2tflow._records.index_dir import IndexDir
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import RunDir
from t2tflow._run.planning.checks import check_directory_kind
from t2tflow._run.planning.parent import find_parent, latest_successful_run
from t2tflow._run.planning.plan import Plan, make_plan
from t2tflow._run.planning.recipe import check_directory
from t2tflow._run.planning.search_space import SearchSpace
from t2tflow._run.planning.user_data import pin_encoder_for_group
from t2tflow._storage import Location, is_accessible, parse_location
from t2tflow.errors import InputError
from t2tflow.params import Params, RetrainParams, SweepParams
from t2tflow.role import Role

# A group's flow handles these parameters itself, and does not pass them on to its runs.
_GROUP_ONLY_PARAMETERS = {"timeout", "restart", *TENSORBOARD_OPTIONS}
# These metrics are means over tokens, so their values depend on the vocabulary.
_TOKEN_METRICS = ("neg_log_perplexity", "accuracy", "accuracy_top5")

GroupParams = TypeVar("GroupParams", RetrainParams, SweepParams)


@dataclass(frozen=True)
class GroupPlan(Generic[GroupParams]):
    """The plan of a sweep or a retraining history. Each of its runs gets its own `Plan` later."""

    params: GroupParams
    directory: RunDir
    shared_data: Plan
    """The plan for the datagen that all of the group's runs share. It has no output directory."""
    defaults: GroupDefaults
    """What the group's new runs take over from its latest run."""

    @property
    def first_plan(self) -> Plan:
        """The plan of the first run that the group opens."""
        return self.shared_data

    def with_default_vocabulary_rule(self) -> Self:
        """Return this plan with the vocabulary rule that a new directory would get."""
        rule = DEFAULT_VOCABULARY_RULE
        recipe = self.shared_data.recipe.model_copy(update={"vocabulary_rule": rule})
        return replace(
            self,
            shared_data=replace(self.shared_data, recipe=recipe),
            defaults=self.defaults._replace(vocabulary_rule=rule),
        )


def plan_run(
    params: Params, stages: Collection[str], *, role: Role | None = None, offline: bool = False
) -> Plan:
    """Return the plan for a run that is not part of a group. The arguments are `make_plan`'s."""
    plan = make_plan(params, stages, role=role, offline=offline)
    stored = plan.existing.settings
    if not stored or stored.recipe.best_metric != plan.recipe.best_metric:
        check_direction(plan.recipe.best_metric)
    return plan


def plan_group(params: GroupParams, *, offline: bool = False) -> GroupPlan[GroupParams]:
    """Return the plan for a sweep or a retraining history, or raise InputError.

    The parameters are checked by planning an example run. With `offline`, no bucket is contacted.
    """
    if isinstance(params, RetrainParams) and params.warm_start and params.replay:
        raise InputError(
            "--warm-start replays nothing, or examples that you remove would come back.",
            "Leave out --replay, and keep the old examples in --train-data.",
        )
    params = _pin_pretrained_encoder(params, offline=offline)
    directory = require_output_dir(params)
    init_from = params.init_from if offline else _init_from_for_planning(params, directory)
    defaults = _group_defaults(params, offline=offline)
    example = plan_example_run(params, offline=offline, defaults=defaults, init_from=init_from)

    if isinstance(params, RetrainParams) and params.index_dir:
        _check_index_options(params, example.recipe, offline=offline)

    kind = "retrain history"
    metrics = [params.best_metric]
    if isinstance(params, SweepParams):
        kind = "sweep history" if params.periodic else "sweep"
        params = params.model_copy(update={"rank_by": _ranking_metric(params, example.recipe)})
        metrics.append(params.rank_by)
        # The other sets are planned only to check them.
        for name in (params.hparams_sets or ())[1:]:
            plan_example_run(
                params, offline=offline, defaults=defaults, hparams_set=name, init_from=init_from
            )

    if is_accessible(directory.path, offline=offline):
        with translate_os_errors():
            check_directory_kind(directory, kind)
            # A group that has already started keeps its metrics, so they are not checked again.
            if not (directory.read(RetrainingHistory) or directory.read(SweepState)):
                for metric in filter(None, metrics):
                    check_direction(metric)
    return GroupPlan(params, directory, plan_shared_datagen(example), defaults)


def _check_index_options(params: RetrainParams, recipe: Recipe, *, offline: bool) -> None:
    """Raise InputError, before any training, if a retraining could not refresh its index."""
    if recipe.task and recipe.task.gives != "vector":
        raise InputError("--index-dir needs a model that gives vectors.", "Give --task embed.")
    if params.no_export:
        raise InputError("--index-dir needs an export.", "Leave out --no-export.")
    directory = IndexDir(parse_location(str(params.index_dir)))
    for name in ("output_dir", "data_dir", "serving_dir"):
        if (path := getattr(params, name)) and parse_location(path) == directory.path:
            raise InputError(f"--index-dir is {option_for(name)} too.", "Give it one of its own.")
    check_directory("--index-dir", directory.path)

    # Imported here, since a command with --problem does not need the readers.
    from t2tflow._data.readers.places import expand_paths
    from t2tflow._data.readers.prediction_inputs import InputReader

    files = map(parse_location, as_list(params.collection))
    with translate_os_errors():
        found = expand_paths([file for file in files if is_accessible(file, offline=offline)])
        # A file in a bucket is not downloaded just for its header.
        for file in [file for file in found if isinstance(file, Path) and params.collection_column]:
            try:
                next(iter(InputReader([file], params.collection_column)), None)
            except InputError as error:
                remedy = error.remedy.replace("--input-column", "--collection-column")
                raise InputError(error.cause, remedy) from None
        if is_accessible(directory.path, offline=offline):
            directory.check_usable("--index-dir")


def _ranking_metric(params: SweepParams, recipe: Recipe) -> str:
    """Return the given or the default metric, if it can compare the trials, or raise InputError.

    This also checks the search space, as far as that needs no T2T.
    """
    space, task = SearchSpace.from_params(params, recipe), recipe.task
    metric = recipe.task_defaults.search_metric if recipe.task_defaults else "neg_log_perplexity"
    if "vocab_size" in space.varied_data_parameters and task and task.gives == "text":
        metric = "chrf" if task.takes and not params.no_bleu else "bits_per_character"
        if metric_name(params.rank_by or "") in _TOKEN_METRICS:
            raise InputError(
                f"--rank-by {params.rank_by} is a mean over tokens, so it cannot compare "
                "vocabularies.",
                f"Leave it out, to rank by {metric}.",
            )
    return params.rank_by or metric


def plan_example_run(
    params: Params, *, offline: bool, defaults: GroupDefaults, **changes: Any
) -> Plan:
    """Return the plan for a hypothetical new run of the group, with `changes` to its parameters.

    Whatever error this raises would be raised for any of the group's runs.
    """
    example = member_params(params, require_output_dir(params).path / "RUN", **changes)
    return make_plan(example, offline=offline, defaults=defaults)


def plan_shared_datagen(example: Plan) -> Plan:
    """Return `example` reduced to the datagen stage, without an output directory."""
    data_dir = RunDir(example.recipe.data_dir)
    params = member_params(example.params, None)
    backend = replace(example.backend, directory=data_dir.path, params=params)
    return replace(example, params=params, stages=("datagen",), directory=data_dir, backend=backend)


def member_params(params: Params, output_dir: Location | None, **changes: Any) -> Params:
    """Return the parameters for a group's run in `output_dir`: the group's own, with `changes`."""
    names = Params.model_fields.keys() - _GROUP_ONLY_PARAMETERS
    values = {name: getattr(params, name) for name in names}
    if isinstance(params, SweepParams):
        if params.hparams_sets:
            values["hparams_set"] = params.hparams_sets[0]
        # The budget is the whole sweep's.
        values["time_budget"] = None
    values["output_dir"] = str(output_dir) if output_dir else None
    # A run needs this only for its gate. The flow itself passes it on for a teacher.
    values["trust_code"] = params.trust_code and bool(params.serving_dir)
    values |= changes
    if isinstance(params, RetrainParams) and params.warm_start:
        # A history's files hold all of its data, so what was removed from them must not return.
        values["replay"] = 0.0 if params.train_data else None
        if not values["init_from"]:
            # These apply only to the runs that have a parent.
            values["freeze"] = values["replay"] = None
    # The group's parameters have been validated already.
    return Params.model_construct(**values)


def trial_params(
    params: Params, trial: Trial, output_dir: Location | None, **changes: Any
) -> Params:
    """Return the parameters for `trial`: the sweep's, with the trial's settings and `changes`."""
    hparams = merge_hparams(params.hparams or "", trial.hparams)
    member = member_params(
        params, output_dir, hparams_set=trial.hparams_set, hparams=hparams, **changes
    )
    return member.model_copy(update=trial.params)


def require_output_dir(params: Params) -> RunDir:
    """Return the output directory that `params` name, or raise InputError if they name none."""
    if params.output_dir is None:
        raise InputError("--output-dir is missing.", "Give a directory for the results.")
    return RunDir(parse_location(params.output_dir))


def pin_parent(params: GroupParams, shared: Recipe) -> GroupParams:
    """Return `params` with `init_from` set to the exact checkpoint of the parent in `shared`.

    All of a group's runs then have that parent, even if a newer checkpoint or version appears.
    """
    parent = shared.parent
    return params.model_copy(update={"init_from": str(parent.checkpoint)}) if parent else params


def _pin_pretrained_encoder(params: GroupParams, *, offline: bool) -> GroupParams:
    """Return `params` with `--pretrained` pinned to the one commit that all runs will use."""
    if not (given := params.pretrained):
        return params
    with translate_os_errors():
        group = require_output_dir(params)
        source = pin_encoder_for_group(given, group, restart=params.restart, offline=offline)
    return params.model_copy(update={"pretrained": source})


def _group_defaults(params: Params, *, offline: bool) -> GroupDefaults:
    """Return the task defaults and the vocabulary rule of the group's latest run.

    New runs must keep these: with any others, none of the group's runs could be reused.
    """
    directory = require_output_dir(params)
    if params.restart or not is_accessible(directory.path, offline=offline):
        return GroupDefaults()
    with translate_os_errors():
        settings = latest_group_settings(directory)
    return GroupDefaults.from_recipe(settings.recipe) if settings else GroupDefaults()


def _init_from_for_planning(params: GroupParams, directory: RunDir) -> str | None:
    """Return the `--init-from` value to plan the group with, which may not be the one given.

    This raises InputError if a history is to start from its own output or serving directory.
    """
    if not params.init_from:
        return None
    given = parse_location(params.init_from)
    if isinstance(params, RetrainParams) and params.warm_start:
        # Only the first run needs --init-from. Each later run plans with the parent that it finds.
        return None if latest_successful_run(directory) else params.init_from

    if isinstance(params, RetrainParams) or params.periodic:
        serving_dir = parse_location(params.serving_dir) if params.serving_dir else None
        if given in (directory.path, serving_dir):
            raise InputError(
                f"--init-from {given} would change with every run, so that none is ever reused.",
                "Use `t2tflow retrain --warm-start`, or name one export.",
            )

    state = None if params.restart else directory.read(SweepState)
    if state and state.terms.get("init_from") == str(given):
        # A sweep resumes with its original parent. If that has changed or gone, a trial has a copy.
        with suppress(InputError):
            if state.terms["parent"] == find_parent(given).parent.digest[:16]:
                return params.init_from
        for trial in state.trials:
            parent_copy = ParentDir(RunDir(directory.path / TRIALS / trial).parent)
            if parent_copy.read_record():
                return str(parent_copy.weights.prefix)
    return params.init_from
