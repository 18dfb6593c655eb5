"""From the parameters that were given, and those on record, to a run's recipe."""

from pathlib import Path
from typing import Any

from t2tflow._config.params.base import option_for
from t2tflow._config.params.core import RECIPE_PARAMETERS, STORED_PARAMETERS
from t2tflow._config.recipe import INFERRED, Recipe, Speed
from t2tflow._records.parent import PlainRun
from t2tflow._run.planning.defaults import with_defaults
from t2tflow._run.planning.parent import check_start, with_parent
from t2tflow._run.planning.user_data import given_for_files, own_data_of
from t2tflow._storage import BucketPath, Location, locate
from t2tflow.errors import InputError
from t2tflow.params import Params


def inherited_from_record(recipe: Recipe, params: Params, *, has_trained: bool) -> dict[str, Any]:
    """Until a checkpoint depends on them, values that no option gave are chosen again."""
    values = recipe.model_dump(exclude_none=True, exclude={"fitted_hparams"})
    if not has_trained:
        del values["vocabulary_rule"]
    for name in () if has_trained else recipe.inferred:
        values.pop(name, None)
        if given_for_files(params):
            values["own_data"].pop(name, None)
    if has_trained and params.eval_data and recipe.own_data and not recipe.own_data.eval_data:
        values["own_data"]["still_holds_out"] = True
    return values


def inherited_from_plain_run(plain: PlainRun) -> dict[str, Any]:
    values: dict[str, Any] = {
        name: plain.flags[name]
        for name in ("problem", "model", "hparams_set", "data_dir", "train_steps")
        if name in plain.flags
    }
    if "data_dir" in values:
        values["data_dir"] = locate(values["data_dir"])
    if (usr_dir := plain.flags.get("t2t_usr_dir")) and locate(usr_dir).is_dir():
        values["usr_dir"] = locate(usr_dir)
    names = ("t2t_usr_dir" if name == "usr_dir" else name for name in values)
    return values | {"sources": dict.fromkeys(names, "adopted")}


def make_recipe(
    params: Params,
    inherited: dict[str, Any],
    *,
    needs_model: bool,
    offline: bool,
    has_begun: bool = False,
    job_fetches: bool = False,
) -> Recipe:
    """With `offline`, what lies in a bucket is taken on trust."""
    inherited, defaults = with_parent(params, inherited, has_begun=has_begun, offline=offline)
    values = dict(inherited)
    values |= {
        name: value for name in RECIPE_PARAMETERS if (value := getattr(params, name)) is not None
    }
    if values.get("deterministic"):
        values.setdefault("seed", 0)
    paths = {"usr_dir": params.t2t_usr_dir, "data_dir": params.data_dir, "tmp_dir": params.tmp_dir}
    values |= {name: locate(path) for name, path in paths.items() if path}
    flags = (flag.lstrip("-").partition("=") for flag in params.t2t_flag or [])
    values["flags"] = values.get("flags", {}) | {name: value for name, _, value in flags}
    values["speed"] = Speed(
        tuned=not params.no_tuning, mixed_precision=params.mixed_precision, xla=params.xla
    )
    values["decodes"] = not params.no_bleu
    sources = values.get("sources", {})
    own = values["own_data"] = own_data_of(
        params,
        values.get("own_data"),
        inferred=[name for name in INFERRED if name not in sources],
        defaults=defaults,
        offline=offline,
        job_fetches=job_fetches,
    )
    given = [name for name in STORED_PARAMETERS if getattr(params, name) is not None]
    values["sources"] = dict.fromkeys(defaults, "parent") | sources | dict.fromkeys(given, "user")
    if own and own.kind:
        values = with_defaults(values, own.kind, needs_model=needs_model)
    else:
        values["task_defaults"] = None
    if not values.get("problem"):
        raise InputError("There is no data to learn from.", "Give --train-data, or --problem.")
    for name in ("data_dir", *(("model", "hparams_set") if needs_model else ())):
        if not values.get(name):
            raise InputError(f"{option_for(name)} is missing.", "Give it: it has no default.")
    values.setdefault("tmp_dir", locate(values["data_dir"]) / "tmp")
    recipe = Recipe.model_validate(values)
    check_start(recipe)
    check_directory("--data-dir", recipe.data_dir)
    check_directory("--tmp-dir", recipe.tmp_dir)
    if not (offline and isinstance(recipe.usr_dir, BucketPath)):
        check_usr_dir(recipe.usr_dir)
    return recipe


def check_usr_dir(directory: Location | None) -> None:
    if directory and not (directory / "__init__.py").is_file():
        raise InputError(
            f"--t2t-usr-dir {directory} is not a directory with an __init__.py.",
            "Give the package whose __init__.py imports your problems, models and hparams sets.",
        )


def check_directory(option: str, path: Location) -> None:
    if isinstance(path, Path):
        nearest = next(parent for parent in (path, *path.parents) if parent.exists())
        if not nearest.is_dir():
            raise InputError(
                f"{option} {path} cannot be a directory: {nearest} is a file.", "Move it."
            )
    if special := set("*?[]") & set(str(path)):
        raise InputError(
            f"{option} {path} holds {min(special)!r}, which TensorFlow takes for a pattern.",
            "Choose a path without it.",
        )
