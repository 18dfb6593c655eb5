"""The model, hparams set and lengths that a task gets where no option names them."""

import math
from typing import Any

from t2tflow._config.hparams import as_mapping
from t2tflow._config.no_code_tasks.base import NoCodeTask, TaskDefaults, TrainingSetup, dataset_size
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._records.run_dir import Settings
from t2tflow._run.planning import user_data
from t2tflow._run.planning.built_in_names import built_in, check_built_in_name
from t2tflow.errors import InputError

_LIMITS_OF_LENGTH = ("max_length", "max_target_seq_length", "split_to_length")
# Attention needs memory in the square of the length.
_MOST_ROOM, _LEEWAY = 4096, 1.25


def with_defaults(values: dict[str, Any], task: NoCodeTask, *, needs_model: bool) -> dict[str, Any]:
    """A recipe's values, with the task's where neither an option nor the record has any."""
    if values["own_data"].pretrained or user_data.is_named_in(values):
        task, values = PRETRAINED, user_data.with_encoders_model(values)
    defaults = _defaults_for(task, values.get("task_defaults"))
    models = task.models | {defaults.model: defaults.hparams_set}
    model, hparams_set = values.get("model"), values.get("hparams_set")
    if not (model or hparams_set):
        model = defaults.model
    elif not model and hparams_set:
        model = task.infer_model(hparams_set, built_in("models"))
    hparams_set = hparams_set or models.get(str(model))
    if not values.get("usr_dir"):
        check_built_in_name("models", model)
        check_built_in_name("hparams-sets", hparams_set)
    if model not in models and str(model).startswith("t2tflow_"):
        raise InputError(f"{model} does not suit the task {task.name}.", "Leave --model out.")
    if needs_model and not (model and hparams_set):
        given, lacking = (model, "--hparams-set") if model else (hparams_set, "--model")
        raise InputError(
            f"Cannot infer {lacking} from {given}.",
            f"Give both. For {task.name}, these models need no set: {', '.join(models)}.",
        )
    return values | {
        "problem": task.problem,
        "task_defaults": defaults,
        "model": model,
        "hparams_set": hparams_set,
        "best_metric": values.get("best_metric", defaults.best_metric),
        "fits_steps_to_data": "train_steps" not in values,
    }


def _defaults_for(task: NoCodeTask, stored: object) -> TaskDefaults:
    """Return the `stored` defaults if they are for `task`, and otherwise the task's own."""
    defaults = TaskDefaults.model_validate(stored) if stored else task.defaults
    return defaults if defaults.problem == task.problem else task.defaults


def check_hparams_apply(recipe: Recipe, hparams: str) -> None:
    """Raise InputError if a model that was chosen automatically would ignore one of `hparams`."""
    if recipe.task and {"model", "hparams_set"} <= set(recipe.inferred):
        recipe.task.check_hparams(recipe.model, as_mapping(hparams))


def fit_to_data(
    recipe: Recipe,
    description: Description,
    statistics: DatasetStatistics,
    trained_with: Settings | None,
) -> Recipe:
    """Return `recipe` with the automatic number of steps and hparams, which depend on the data.

    A run keeps the automatic hparams that it was `trained_with`, unless its length changes.
    """
    task, defaults, data = recipe.task, recipe.task_defaults, recipe.own_data
    if not (task and defaults and data):
        return recipe
    setup = TrainingSetup(
        defaults=defaults,
        model=recipe.model,
        hparams_set=recipe.hparams_set,
        hparams=description.hparams,
        user_hparams=as_mapping(recipe.hparams),
        has_parent=recipe.parent is not None,
        image_size=data.image_size,
        statistics=statistics,
    )
    if recipe.fits_steps_to_data:
        changes = {"train_steps": task.auto_steps(setup), "fits_steps_to_data": False}
        recipe = recipe.model_copy(update=changes)
    if trained_with and trained_with.recipe.schedule_steps == recipe.schedule_steps:
        stored = trained_with.recipe.fitted_hparams
        hparams = {name: stored[name] for name in stored if name not in setup.user_hparams}
    else:
        hparams = task.auto_hparams(setup, recipe.schedule_steps)
    return recipe.model_copy(update={"fitted_hparams": hparams})


def batches_in(recipe: Recipe, description: Description, statistics: DatasetStatistics) -> int:
    """Roughly, in one pass over the user's own data."""
    batch = (description.hparams | recipe.fitted_hparams).get("batch_size")
    return dataset_size(statistics) // batch if isinstance(batch, int) and batch > 0 else 0


def room_for_answers(recipe: Recipe, description: Description, profile: Profile) -> int:
    """By how many tokens an answer must be able to exceed its input, if it is like the data's."""
    growth = profile.growth
    if recipe.problem != description.base_problem:
        # With the problem's sides swapped, only the lengths are known.
        has_pairs = "targets" in profile.lengths and "inputs" in profile.lengths
        growth = {length: length for length in profile.lengths["longer"]} if has_pairs else {}
    limits = (description.hparams.get(name) for name in _LIMITS_OF_LENGTH)
    cut_at = min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)
    learnt = (
        min(tokens, cut_at or tokens, _MOST_ROOM)
        for length, tokens in growth.items()
        if length <= (description.max_length or length)
    )
    return math.ceil(_LEEWAY * max(learnt, default=0))
