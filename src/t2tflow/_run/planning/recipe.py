"""Builds a run's recipe from the parameters that were given and the values that it inherits."""

from pathlib import Path
from typing import Any

from t2tflow._config.params.base import option_for
from t2tflow._config.params.core import RECIPE_PARAMETERS, STORED_PARAMETERS, SWITCHES
from t2tflow._config.recipe import INFERRED_PARAMETERS, Recipe, Speed
from t2tflow._records.parent import PlainRun
from t2tflow._records.run_dir import RunDir
from t2tflow._run.planning.defaults import apply_task_defaults
from t2tflow._run.planning.parent import check_initial_weights, inherit_from_parent
from t2tflow._run.planning.user_data import given_user_data_options, resolve_user_data
from t2tflow._storage import Location, is_accessible, parse_location
from t2tflow.errors import InputError
from t2tflow.params import Params

# With only a time budget, a T2T problem gets more steps than any budget has room for.
_UNLIMITED_STEPS = 10**9
_REMEDY_IF_MISSING = {
    "data_dir": "Give a directory for the encoded examples.",
    "model": "Give one of those that `t2tflow list models` prints.",
    "hparams_set": "Give one of those that `t2tflow list hparams-sets` prints.",
}


def make_recipe(
    params: Params,
    inherited: dict[str, Any],
    *,
    needs_model: bool,
    needs_data: bool = True,
    offline: bool,
    has_checkpoint: bool = False,
    job_downloads_data: bool = False,
) -> Recipe:
    """Return the recipe that has `params` over the `inherited` values, over the task's defaults.

    Args:
        params: The parameters that the user gave.
        inherited: Values for the recipe's fields, from the stored run or from its group.
        needs_model: Whether a model and an hparams set are required.
        needs_data: Whether data is required. A recipe without any has an empty `problem`.
        offline: If True, files in a bucket are not checked.
        has_checkpoint: Whether the stored run has a checkpoint, and so keeps its parent.
        job_downloads_data: Whether a job downloads files in a bucket itself, in which case they
            are read here only if the task is unknown.

    Raises:
        InputError: A required value is missing, or the values do not fit together.
    """
    inherited, parent_defaults = inherit_from_parent(
        params, inherited, has_checkpoint=has_checkpoint, offline=offline
    )
    values = _apply_params(inherited, params)

    sources = {k: v for k, v in values.get("sources", {}).items() if k not in SWITCHES}
    user_data = values["own_data"] = resolve_user_data(
        params,
        values.get("own_data"),
        inferred=[name for name in INFERRED_PARAMETERS if name not in sources],
        defaults=parent_defaults,
        offline=offline,
        job_downloads_data=job_downloads_data,
    )
    given = [name for name in STORED_PARAMETERS if getattr(params, name) is not None]
    given += [name for name in SWITCHES if getattr(params, name)]
    values["sources"] = (
        dict.fromkeys(parent_defaults, "parent") | sources | dict.fromkeys(given, "user")
    )
    if user_data and user_data.no_code_task:
        values = apply_task_defaults(values, user_data.no_code_task, needs_model=needs_model)
    else:
        values["task_defaults"] = None
        if values.get("time_budget"):
            values.setdefault("train_steps", _UNLIMITED_STEPS)

    if needs_data or values.get("problem"):
        _check_required_values(values, needs_model=needs_model)
    else:
        # Only files that have to be uploaded for a job go to this data directory.
        uploads = RunDir(parse_location(str(params.output_dir))).records / "data"
        values = {"data_dir": uploads, **values, "problem": ""}
    values.setdefault("tmp_dir", parse_location(values["data_dir"]) / "tmp")
    recipe = Recipe.model_validate(values)
    check_initial_weights(recipe)
    for option, directory in (("--data-dir", recipe.data_dir), ("--tmp-dir", recipe.tmp_dir)):
        check_directory(option, directory)
        if recipe.usr_dir and not recipe.own_data:
            _check_not_a_pattern(option, directory)
    if is_accessible(recipe.usr_dir, offline=offline):
        check_usr_dir(recipe.usr_dir)
    return recipe


def can_describe_offline(recipe: Recipe) -> bool:
    """Return False if the recipe's code or parent is in a bucket, where a dry run never looks."""
    parent = recipe.parent.checkpoint if recipe.parent else None
    return all(is_accessible(path, offline=True) for path in (recipe.usr_dir, parent))


def _apply_params(inherited: dict[str, Any], params: Params) -> dict[str, Any]:
    """Return the `inherited` recipe values, overridden by the parameters other than user data."""
    values = dict(inherited)
    for name in RECIPE_PARAMETERS:
        if (value := getattr(params, name)) is not None:
            values[name] = value
    if values.get("deterministic"):
        values.setdefault("seed", 0)

    paths = {"usr_dir": params.t2t_usr_dir, "data_dir": params.data_dir, "tmp_dir": params.tmp_dir}
    values |= {name: parse_location(path) for name, path in paths.items() if path}
    flags = (flag.lstrip("-").partition("=") for flag in params.t2t_flag or [])
    values["flags"] = values.get("flags", {}) | {name: value for name, _, value in flags}
    values["speed"] = Speed(
        tuned=not params.no_tuning, mixed_precision=params.mixed_precision, xla=params.xla
    )
    values["decodes"] = not params.no_bleu
    return values


def _check_required_values(values: dict[str, Any], *, needs_model: bool) -> None:
    """Raise InputError if the recipe's `values` lack the data, or an option without a default."""
    if not values.get("problem"):
        raise InputError("There is no data to learn from.", "Give --train-data, or --problem.")
    required = ("data_dir", "model", "hparams_set") if needs_model else ("data_dir",)
    for name in required:
        if not values.get(name):
            raise InputError(f"{option_for(name)} is missing.", _REMEDY_IF_MISSING[name])


def inherit_from_stored_recipe(
    recipe: Recipe, params: Params, *, has_trained: bool
) -> dict[str, Any]:
    """Return the values that a new invocation inherits from the run's stored `recipe`.

    Values that were chosen automatically are left out, and so chosen again, until a trained
    checkpoint depends on them.
    """
    values = recipe.model_dump(exclude_none=True, exclude={"fitted_hparams"})
    # A length that is given in one way replaces the one that was stored in the other.
    if params.train_steps and not params.time_budget:
        values.pop("time_budget", None)
        values["sources"].pop("time_budget", None)
    elif params.time_budget not in (None, recipe.time_budget) and not params.train_steps:
        del values["train_steps"]
        values["sources"].pop("train_steps", None)
    if not has_trained:
        del values["vocabulary_rule"], values["split_rule"]
        for name in recipe.inferred:
            values.pop(name, None)
            if given_user_data_options(params):
                values["own_data"].pop(name, None)
    elif params.eval_data and recipe.own_data and not recipe.own_data.eval_data:
        # The examples that were held out so far must stay out of training.
        values["own_data"]["still_holds_out"] = True
    return values


def inherit_from_plain_run(plain_run: PlainRun) -> dict[str, Any]:
    """Return the recipe values that are adopted from the flags of a run that plain T2T wrote."""
    values: dict[str, Any] = {
        name: plain_run.flags[name]
        for name in ("problem", "model", "hparams_set", "data_dir", "train_steps")
        if name in plain_run.flags
    }
    if "data_dir" in values:
        values["data_dir"] = parse_location(values["data_dir"])
    if (usr_dir := plain_run.flags.get("t2t_usr_dir")) and parse_location(usr_dir).is_dir():
        values["usr_dir"] = parse_location(usr_dir)
    parameter_names = ("t2t_usr_dir" if name == "usr_dir" else name for name in values)
    return values | {"sources": dict.fromkeys(parameter_names, "adopted")}


def check_usr_dir(directory: Location | None) -> None:
    """Raise InputError if `--t2t-usr-dir` is given but is not a Python package."""
    if directory and not (directory / "__init__.py").is_file():
        raise InputError(
            f"--t2t-usr-dir {directory} is not a directory with an __init__.py.",
            "Give the package whose __init__.py imports your problems, models and hparams sets.",
        )


def check_directory(option: str, path: Location) -> None:
    """Raise InputError if a file is in the way of the directory `path`."""
    if isinstance(path, Path):
        nearest = next(parent for parent in (path, *path.parents) if parent.exists())
        if not nearest.is_dir():
            raise InputError(
                f"{option} {path} cannot be a directory: {nearest} is a file.", "Move it."
            )


def _check_not_a_pattern(option: str, path: Location) -> None:
    """Raise InputError if a directory that is passed to the user's problem looks like a glob.

    The problem may search it with Python's `glob`, and would then silently miss its files.
    """
    if glob_characters := set("*?[") & set(str(path)):
        raise InputError(
            f"{option} {path} holds {min(glob_characters)!r}, which the code in --t2t-usr-dir may "
            "take for a pattern.",
            "Choose a path without it.",
        )
