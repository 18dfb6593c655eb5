"""Chooses the model, hparams, training steps and decoding length where no option gives them."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from t2tflow._config.cores import core_count
from t2tflow._config.hparams import parse_hparams
from t2tflow._config.no_code_tasks.base import (
    BATCH_FILL,
    WARMUP_STEPS,
    Hardware,
    NoCodeTask,
    TaskDefaults,
    TrainingSetup,
    dataset_size,
)
from t2tflow._config.recipe import Description, Recipe, UserData
from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._records.run_dir import Settings
from t2tflow._run.planning.built_in_names import check_built_in_name, list_built_in_names
from t2tflow._run.planning.user_data import apply_pretrained_model, names_model_of
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role

# The hparams that limit the length of a training target.
_LENGTH_LIMIT_HPARAMS = ("max_length", "max_target_seq_length", "split_to_length")
# Attention needs memory in proportion to the square of the length.
_MAX_EXTRA_LENGTH_TOKENS = 4096
# Predictions may exceed their inputs by this many times as much as the data's targets do.
_EXTRA_LENGTH_MARGIN = 1.25


def apply_task_defaults(
    values: dict[str, Any], task: NoCodeTask, *, needs_model: bool
) -> dict[str, Any]:
    """Return a recipe's `values`, with the task's defaults for those that have not been set.

    This raises InputError if the model does not suit the task, or if only one of the model and the
    hparams set is given and the other cannot be inferred.
    """
    if task.pretrained and (
        values["own_data"].pretrained or names_model_of(task.pretrained, values)
    ):
        task = task.pretrained
        values = apply_pretrained_model(task, values)
    defaults = _select_task_defaults(task, values.get("task_defaults"))
    hparams_set_by_model = task.models | {defaults.model: defaults.hparams_set}

    model, hparams_set = values.get("model"), values.get("hparams_set")
    if not (model or hparams_set):
        model = defaults.model
    elif not model and hparams_set:
        model = task.infer_model(hparams_set, list_built_in_names("models"))
    hparams_set = hparams_set or hparams_set_by_model.get(str(model))

    if not values.get("usr_dir"):
        check_built_in_name("models", model)
        check_built_in_name("hparams-sets", hparams_set)
    # None of T2T's models gives vectors.
    needs_listed_model = task.gives == "vector" and not values.get("usr_dir")
    if model not in hparams_set_by_model and (
        needs_listed_model or str(model).startswith("t2tflow_")
    ):
        raise InputError(f"{model} does not suit the task {task.name}.", "Leave --model out.")
    if needs_model and not (model and hparams_set):
        given, missing = (model, "--hparams-set") if model else (hparams_set, "--model")
        models = ", ".join(hparams_set_by_model)
        raise InputError(
            f"Cannot infer {missing} from {given}.",
            f"Give both. For {task.name}, these models need no set: {models}.",
        )

    if defaults.validates:
        values = {"export_checkpoint": "best"} | values
    return values | {
        "own_data": _complete_user_data(values, defaults),
        "problem": task.problem,
        "task_defaults": defaults,
        "model": model,
        "hparams_set": hparams_set,
        "best_metric": values.get("best_metric", defaults.best_metric),
        "fits_steps_to_data": "train_steps" not in values,
    }


def _complete_user_data(values: dict[str, Any], defaults: TaskDefaults) -> UserData:
    """Return the recipe's user data, with the task's choices for options that were not given."""
    user_data: UserData = values["own_data"]
    automatic: dict[str, object] = {"replay": defaults.replay if values.get("parent") else 0.0}
    if defaults.model_sizes:
        automatic["vocab_size"] = 0
    changes = {name: value for name, value in automatic.items() if name not in values["sources"]}
    return user_data.model_copy(update=changes)


def _select_task_defaults(task: NoCodeTask, stored: object) -> TaskDefaults:
    """Return the `stored` defaults if they are for `task`, and otherwise the task's own."""
    defaults = TaskDefaults.model_validate(stored) if stored else task.defaults
    return defaults if defaults.problem == task.problem else task.defaults


def check_hparams_apply(recipe: Recipe, hparams: str) -> None:
    """Raise InputError if a model that was chosen automatically would ignore one of `hparams`."""
    if recipe.task and {"model", "hparams_set"} <= set(recipe.inferred):
        recipe.task.check_hparams(recipe.model, parse_hparams(hparams))


def fit_to_data(
    recipe: Recipe,
    description: Description,
    statistics: DatasetStatistics,
    trained_with: Settings | None,
    hardware: Hardware,
) -> Recipe:
    """Return `recipe` with the number of steps and the hparams that its task chooses for the data.

    The task starts from the hparams in T2T's `description`, and may shorten the warm-up, say.
    A run keeps the automatic hparams that it was `trained_with`, unless the length of its learning
    rate schedule changes. A recipe for a T2T problem is returned as it is.
    """
    if not (task := recipe.task):
        return recipe
    # A sweep's winner may get a time budget to finish in, which must not change its settings.
    budget = None if recipe.horizon else recipe.budget_seconds
    setup = _training_setup(recipe, description, statistics, hardware, budget)
    if trained_with:
        setup = replace(setup, trained_hparams=trained_with.recipe.fitted_hparams)
    if recipe.fits_steps_to_data:
        changes = {"train_steps": task.auto_steps(setup), "fits_steps_to_data": False}
        recipe = recipe.model_copy(update=changes)

    if trained_with and _has_same_length(trained_with.recipe, recipe):
        stored = trained_with.recipe.fitted_hparams
        hparams = {name: stored[name] for name in stored if name not in setup.user_hparams}
    else:
        hparams = task.auto_hparams(setup, recipe.schedule_steps)
    return recipe.model_copy(update={"fitted_hparams": hparams})


def affordable_steps(
    recipe: Recipe,
    description: Description,
    statistics: DatasetStatistics,
    hardware: Hardware,
    seconds: int,
) -> float:
    """Return an estimate of the steps that a run can take in `seconds`, or infinity if unknown."""
    if not recipe.task:
        return math.inf
    setup = _training_setup(recipe, description, statistics, hardware, seconds)
    return recipe.task.affordable_steps(setup)


def _training_setup(
    recipe: Recipe,
    description: Description,
    statistics: DatasetStatistics,
    hardware: Hardware,
    budget_seconds: int | None,
) -> TrainingSetup:
    """Return what the task of a recipe with user data needs to know to choose its settings."""
    assert recipe.task_defaults and recipe.own_data
    return TrainingSetup(
        defaults=recipe.task_defaults,
        model=recipe.model,
        hparams_set=recipe.hparams_set,
        hparams=description.hparams,
        user_hparams=parse_hparams(recipe.hparams),
        has_parent=recipe.parent is not None,
        image_size=recipe.own_data.image_size,
        statistics=statistics,
        hardware=hardware,
        budget_seconds=budget_seconds,
        replay_share=recipe.replay_share,
        synthetic_share=recipe.own_data.synthetic_share if recipe.own_data.synthetic_data else 0,
    )


def warmup_steps(recipe: Recipe, hparams: Mapping[str, JsonValue]) -> int:
    """Return the length of the learning rate's warm-up, or 0 if it is fitted to the run."""
    schedule = str(hparams.get("learning_rate_schedule"))
    shrinks = recipe.task and recipe.time_budget and "linear_decay" in schedule
    is_fitted = (recipe.parent or shrinks) and WARMUP_STEPS not in parse_hparams(recipe.hparams)
    steps = hparams.get(WARMUP_STEPS)
    has_warmup = "linear_warmup" in schedule or schedule == "legacy"
    return steps if has_warmup and isinstance(steps, int) and not is_fitted else 0


def _has_same_length(first: Recipe, second: Recipe) -> bool:
    return (first.schedule_steps, first.time_budget) == (second.schedule_steps, second.time_budget)


def training_hardware(params: Params, role: Role | None) -> Hardware:
    """Return what each trainer will compute with, as far as the parameters tell."""
    # Replicas that the user starts must all choose the same settings, whatever their machines.
    if params.backend == "local" and role is None:
        return Hardware(core_count(), has_gpu=params.worker_gpu > 0)
    return Hardware(params.cpu or Hardware.cores, has_gpu=params.worker_gpu > 0)


def apply_fitted_hparams(recipe: Recipe, description: Description) -> Description:
    """Return `description` with the recipe's automatic hparams, and the length limit they set."""
    changes: dict[str, object] = {"hparams": description.hparams | recipe.fitted_hparams}
    if "max_length" in recipe.fitted_hparams:
        changes["max_length"] = recipe.fitted_hparams["max_length"]
    return description.model_copy(update=changes)


def steps_per_epoch(description: Description, statistics: DatasetStatistics) -> float | None:
    """Return roughly how many batches one pass over the user's data has, or None if unknown."""
    batch_size = description.hparams.get("batch_size")
    if not isinstance(batch_size, int) or batch_size < 1:
        return None
    fill = BATCH_FILL if statistics.profile.lengths.get("longer") else 1
    # A shorter example takes as much room in a batch as one that fills the first length bucket.
    min_size = description.hparams.get("min_length_bucket")
    size = dataset_size(statistics, min_size if isinstance(min_size, int) else 0)
    return size / (fill * batch_size)


def min_decode_extra_length(recipe: Recipe, description: Description, profile: Profile) -> int:
    """Return by how many tokens a prediction must be allowed to be longer than its input.

    This is the most by which a target exceeds its input in the examples that the model trains on,
    plus a margin.
    """
    extra_tokens_by_length = profile.growth
    if recipe.problem != description.base_problem:
        # The problem's inputs and targets may be swapped, and then only the lengths are known.
        extra_tokens_by_length = {}
        if "targets" in profile.lengths and "inputs" in profile.lengths:
            extra_tokens_by_length = {length: length for length in profile.lengths["longer"]}

    limits = (description.hparams.get(name) for name in _LENGTH_LIMIT_HPARAMS)
    set_limits = [limit for limit in limits if isinstance(limit, int) and limit > 0]
    max_extra_tokens = min([*set_limits, _MAX_EXTRA_LENGTH_TOKENS])
    # A longer example is dropped, unless it is truncated.
    truncates = description.hparams.get("max_target_seq_length")
    extra_tokens_in_training = (
        min(extra_tokens, max_extra_tokens)
        for length, extra_tokens in extra_tokens_by_length.items()
        if truncates or not description.max_length or length <= description.max_length
    )
    return math.ceil(_EXTRA_LENGTH_MARGIN * max(extra_tokens_in_training, default=0))
