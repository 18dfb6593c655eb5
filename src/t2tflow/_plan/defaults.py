"""The model, hparams set and lengths that a task gets where no option names them."""

import math
from typing import Any

from t2tflow._params.hparams import as_mapping
from t2tflow._plan import pretrained
from t2tflow._plan.built_in_names import built_in, check_built_in_name
from t2tflow._spec.no_code_tasks import BAG_OF_WORDS, LINEAR, PRETRAINED, NoCodeTask, TaskDefaults
from t2tflow._spec.recipe import Description, Recipe
from t2tflow._spec.statistics import DatasetStatistics, Profile
from t2tflow.errors import InputError

_LONGEST_COUNTED, _USUAL_SIDE, _FEWEST_STEPS, _SHUFFLED_PASSES = 1024, 32, 200, 4
_BAG_OF_WORDS_HPARAMS = {"hidden_size", "num_filters", "word_dropout", "embedding_stddev"}
_WARM_UP = "learning_rate_warmup_steps"
# Of the steps from scratch.
_FINE_TUNING_SHARE, _FEWEST_FINE_TUNING_STEPS = 0.2, 300
_LIMITS_OF_LENGTH = ("max_length", "max_target_seq_length", "split_to_length")
# Attention needs memory in the square of the length.
_MOST_ROOM, _LEEWAY = 4096, 1.25
# Of the linear model, which has a weight for each bucket and class.
_MOST_WEIGHTS, _FEWEST_BUCKETS, _BUCKETS_PER_TOKEN, _BUCKETS_OF_SMALL_DATA = 2**23, 2**14, 8, 2**16


def with_defaults(values: dict[str, Any], task: NoCodeTask, *, needs_model: bool) -> dict[str, Any]:
    """A recipe's values, with the task's where neither an option nor the record has any."""
    if values["own_data"].pretrained or pretrained.is_named_in(values):
        task, values = PRETRAINED, pretrained.with_encoders_model(values)
    defaults = _defaults_for(task, values.get("task_defaults"))
    models = task.models | {defaults.model: defaults.hparams_set}
    model, hparams_set = values.get("model"), values.get("hparams_set")
    if not (model or hparams_set):
        model = defaults.model
    elif not model and hparams_set:
        model = _model_for(hparams_set, task)
    hparams_set = hparams_set or models.get(str(model))
    if not values.get("usr_dir"):
        check_built_in_name("models", model)
        check_built_in_name("hparams-sets", hparams_set)
    if model not in models and str(model).startswith("t2tflow_"):
        raise InputError(f"{model} does not suit the task {task.name}.", "Leave --model out.")
    if needs_model and not (model and hparams_set):
        given, lacking = (model, "--hparams-set") if model else (hparams_set, "--model")
        raise InputError(
            f"It is not plain which {lacking} goes with {given}.",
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


def refuse_bag_of_words_hparams(recipe: Recipe, hparams: str) -> None:
    """Raise InputError if `hparams` are for the bag-of-words model, and no option names a model.

    T2T would accept `hidden_size` for the default classifier, and ignore it.
    """
    names = _BAG_OF_WORDS_HPARAMS.intersection(as_mapping(hparams))
    is_automatic = {"model", "hparams_set"} <= set(recipe.chosen)
    if names and is_automatic and recipe.model == LINEAR:
        raise InputError(
            f"The default classifier, {LINEAR}, does not use the hparam {min(names)}.",
            f"Leave it out, or give --model {BAG_OF_WORDS}, which does.",
        )


def _model_for(hparams_set: str, task: NoCodeTask) -> str | None:
    """A set's name begins with its model's, and a classifier takes that model's encoder."""
    if exact := [model for model, usual in task.models.items() if usual == hparams_set]:
        return exact[0]
    kin = [name for name in built_in("models") if f"{hparams_set}_".startswith(f"{name}_")]
    model = max(kin, key=len, default=None)
    encodes = (task.takes, task.gives) == ("text", "label")
    if hparams_set.startswith("lstm_"):
        attends = "_attention" * ("attention" in hparams_set)
        model = "lstm" if encodes else f"lstm_seq2seq{attends}"
    if not encodes:
        return model
    return next((name for name in (model, f"{model}_encoder") if name in task.models), None)


def _size(statistics: DatasetStatistics, shortest: int = 0) -> int:
    """In tokens, or else in pictures."""
    counts = statistics.profile.lengths.get("longer", {})
    size = sum(min(max(n, shortest), _LONGEST_COUNTED) * count for n, count in counts.items())
    return size or statistics.examples["train"]


def fitted(recipe: Recipe, description: Description, statistics: DatasetStatistics) -> Recipe:
    """`recipe`, with the length and hparams that only the size of its data can settle."""
    if not recipe.task_defaults:
        return recipe
    has_encoder = recipe.problem == PRETRAINED.problem
    if recipe.fits_steps_to_data:
        steps = (
            pretrained.fitting_steps(recipe.task_defaults.length, statistics)
            if has_encoder
            else _fitting_steps(recipe, statistics)
        )
        if recipe.parent and not has_encoder:
            steps = max(
                100 * math.ceil(_FINE_TUNING_SHARE * steps / 100), _FEWEST_FINE_TUNING_STEPS
            )
        recipe = recipe.model_copy(update={"train_steps": steps, "fits_steps_to_data": False})
    hparams = _fitting_hparams(recipe, description, statistics)
    if recipe.hparams_set == PRETRAINED.problem:
        hparams |= pretrained.fitting_hparams(recipe, statistics)
    return recipe.model_copy(update={"fitted_hparams": hparams})


def batches_in(recipe: Recipe, description: Description, statistics: DatasetStatistics) -> int:
    """Roughly, in one pass over the user's own data."""
    batch = (description.hparams | recipe.fitted_hparams).get("batch_size")
    return _size(statistics) // batch if isinstance(batch, int) and batch > 0 else 0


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


def _fitting_steps(recipe: Recipe, statistics: DatasetStatistics) -> int:
    own, defaults = recipe.own_data, recipe.task_defaults
    assert own and defaults
    length = defaults.model_lengths.get(str(recipe.model), defaults.length)
    batches = _size(statistics, length.min_example_size) / length.batch_size
    steps = max(length.epochs * batches, length.min_steps)
    cost = max(1, own.image_size / _USUAL_SIDE) ** 2
    return max(100 * math.ceil(min(steps, length.max_steps / cost) / 100), _FEWEST_STEPS)


def _fitting_hparams(
    recipe: Recipe, description: Description, statistics: DatasetStatistics
) -> dict[str, int | float]:
    """Lower values for those that would spoil a short run on a small file. The user's stay."""
    assert recipe.own_data and recipe.task_defaults
    usual = {name: value for name, value in description.hparams.items() if isinstance(value, int)}
    # T2T fills this buffer before the first step, which could take a thousand passes.
    batches = _SHUFFLED_PASSES * _size(statistics) // usual.get("batch_size", 1)
    most: dict[str, int | float] = {"batch_shuffle_size": max(2, batches)}
    steps = max(recipe.train_steps, recipe.horizon, 4)
    if recipe.own_data.has_labels and recipe.hparams_set in (recipe.problem, LINEAR):
        most |= {_WARM_UP: steps // 4, "learning_rate_decay_steps": steps // 2}
    # A child has its parent's shape, and a schedule of its own.
    if recipe.hparams_set == LINEAR and not recipe.parent:
        most["num_buckets"] = _fitting_buckets(statistics)
    lowered = {k: v for k, v in most.items() if k not in recipe.hparams and usual.get(k, 0) > v}
    has_own_length = recipe.model in recipe.task_defaults.model_lengths
    if has_own_length and recipe.model != LINEAR and not recipe.parent:
        lowered |= _shorter_warm_up(recipe, description, steps // 4)
    return lowered


def _fitting_buckets(statistics: DatasetStatistics) -> int:
    wanted = max(_BUCKETS_PER_TOKEN * _size(statistics), _BUCKETS_OF_SMALL_DATA)
    affordable = _MOST_WEIGHTS // max(len(statistics.profile.classes), 1)
    return max(min(wanted, affordable), _FEWEST_BUCKETS)


def _shorter_warm_up(recipe: Recipe, description: Description, steps: int) -> dict[str, float]:
    """To the same peak, which T2T's usual schedule would raise. Other schedules stay."""
    hparams = description.hparams
    schedule, usual = str(hparams.get("learning_rate_schedule")), hparams.get(_WARM_UP)
    if schedule == "legacy" and hparams.get("learning_rate_decay_scheme") == "noam":
        factor = "learning_rate"
    elif {"constant", "linear_warmup", "rsqrt_decay"} <= set(schedule.split("*")):
        factor = "learning_rate_constant"
    else:
        return {}
    rate = hparams.get(factor)
    is_users = "learning_rate" in recipe.hparams
    if is_users or not (isinstance(rate, float) and isinstance(usual, int) and usual > steps):
        return {}
    return {_WARM_UP: steps, factor: rate * math.sqrt(steps / usual)}
