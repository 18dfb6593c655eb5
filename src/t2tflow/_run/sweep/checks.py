"""Has T2T check a sweep's trials before any of them runs. A dry run makes the same checks."""

from collections.abc import Callable

from t2tflow._config.metrics import is_flattering, metric_name
from t2tflow._config.params.sweep import ALL_OWN_METRICS, BATCH_AVERAGED_METRICS, OWN_METRICS
from t2tflow._config.recipe import Description, GroupDefaults, Recipe
from t2tflow._config.requests import Describe, DescribeRange
from t2tflow._config.search_space import Range
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._records.groups import SweepState, Trial
from t2tflow._run.execution import query_t2t, query_t2t_outside_a_run
from t2tflow._run.groups import recipe_settings
from t2tflow._run.planning.defaults import check_hparams_apply
from t2tflow._run.planning.groups import GroupPlan, pin_parent, trial_params
from t2tflow._run.planning.plan import make_plan
from t2tflow._run.planning.recipe import can_describe_offline
from t2tflow._run.planning.search_space import SearchSpace
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import (
    describe_recipe,
    diff_settings,
    fixed_sweep_settings,
    settings_mismatch_error,
)
from t2tflow._storage import is_accessible
from t2tflow.errors import InputError
from t2tflow.params import SweepParams

# A function that has T2T describe a recipe.
DescribeRecipe = Callable[[Recipe], Description]


def check_sweep(params: SweepParams, shared: OpenRun) -> SearchSpace:
    """Return the sweep's search space, or raise InputError if a trial's settings are invalid.

    `shared` is the run that generates the sweep's dataset. Each checked trial costs a short job.
    """
    request = _range_request(params, shared.recipe)
    registered = query_t2t(shared, request, Range) if request else None
    space = SearchSpace.from_params(params, shared.recipe, registered)
    for trial in space.example_trials():
        describe_trial(params, shared, trial)
    _check_metric(params, shared.recipe, shared.description)
    return space


def describe_trial(
    params: SweepParams, shared: OpenRun, trial: Trial
) -> tuple[Recipe, Description]:
    """Return the trial's recipe and what T2T says of it, or raise InputError. Both are cached."""

    def describe(recipe: Recipe) -> Description:
        return describe_recipe(shared, recipe, check_parent=True).description

    if trial.name not in shared.described_trials:
        pinned = pin_parent(params, shared.recipe)
        shared.described_trials[trial.name] = _describe(pinned, shared.recipe, trial, describe)
    return shared.described_trials[trial.name]


def check_sweep_for_dry_run(plan: GroupPlan[SweepParams]) -> SearchSpace:
    """Return the sweep's search space after the checks of a real sweep, and write nothing.

    As in any dry run, no bucket is contacted, so nothing that depends on code or a parent
    in one is checked.
    """
    params, shared = plan.params, plan.shared_data.recipe
    if is_accessible(plan.directory.path, offline=True) and not params.restart:
        _check_stored_settings(plan)
    if not can_describe_offline(shared) or not shared.model:
        return SearchSpace.from_params(params, shared)

    def describe(recipe: Recipe) -> Description:
        return query_t2t_outside_a_run(Describe(recipe=recipe), Description)

    request = _range_request(params, shared)
    registered = query_t2t_outside_a_run(request, Range) if request else None
    space = SearchSpace.from_params(params, shared, registered)
    described = [
        _describe(params, shared, t, describe, offline=True) for t in space.example_trials()
    ]
    _check_metric(params, *described[0])
    return space


def _check_stored_settings(plan: GroupPlan[SweepParams]) -> None:
    """Raise InputError if a stored sweep differs in a setting that is known without datagen."""
    stored = plan.directory.read(SweepState)
    if not (stored and any(trial.scores for trial in stored.trials.values())):
        return
    settings = recipe_settings(plan.shared_data.recipe) | {"rank_by": plan.params.rank_by}
    if not plan.params.train_steps:
        settings.pop("train_steps", None)
    current = fixed_sweep_settings(settings)
    known = {k: v for k, v in fixed_sweep_settings(stored.terms).items() if k in current}
    if differences := diff_settings(known, current):
        raise settings_mismatch_error(plan.directory.path, differences, "sweep")


def _range_request(params: SweepParams, recipe: Recipe) -> DescribeRange | None:
    """Return the request for the sweep's `--hparams-range`, or None if it has none."""
    if not params.hparams_range:
        return None
    return DescribeRange(name=params.hparams_range, usr_dir=recipe.usr_dir, flags=recipe.flags)


def _describe(
    params: SweepParams,
    shared: Recipe,
    trial: Trial,
    describe: DescribeRecipe,
    *,
    offline: bool = False,
) -> tuple[Recipe, Description]:
    """Return the trial's recipe and description, or raise an InputError that names the trial."""
    defaults = GroupDefaults.from_recipe(shared)
    try:
        check_hparams_apply(shared, trial.hparams)
        given = trial_params(params, trial, None)
        recipe = make_plan(given, ["datagen"], defaults=defaults, offline=offline).recipe
        return recipe, describe(recipe)
    except InputError as error:
        prefix = f"In the trial {trial.name}: " if trial.settings or shared.parent else ""
        raise InputError(prefix + error.cause, error.remedy) from None


def _check_metric(params: SweepParams, recipe: Recipe, description: Description) -> None:
    """Raise InputError if the problem does not have the metric to rank by."""
    metric = metric_name(str(params.rank_by))
    task = recipe.task
    # T2T's metrics of an embedding model depend on its batches, and are not reported.
    is_foreign = metric in ALL_OWN_METRICS or recipe.embeds
    if task and is_foreign and metric not in OWN_METRICS[task.gives]:
        raise InputError(
            f"The task {task.name} has no {metric}.", "Leave out --rank-by, or give another."
        )
    metrics = [name for name in description.metrics if not BATCH_AVERAGED_METRICS.fullmatch(name)]
    if metrics and metric.rpartition("/")[2] not in (*metrics, *ALL_OWN_METRICS):
        shown = [name for name in metrics if not is_flattering(name)]
        hint = f"This problem has {', '.join(shown)}, and bleu for text or macro_f1 for labels."
        raise unknown_name_error("metric", metric, metrics, hint)
