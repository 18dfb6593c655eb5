"""Loads the user's code and a recipe into T2T's registries and flags, and looks names up there."""

import functools
import importlib.util
import re
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from tensor2tensor.bin import t2t_trainer
from tensor2tensor.data_generators import problem as problem_lib
from tensor2tensor.layers.common_hparams import RangedHParams
from tensor2tensor.utils import decoding, registry

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.params import t2t_flags
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import DescribeRange, ListNames, Names
from t2tflow._config.search_space import Interval, Range
from t2tflow._config.user_flags import find_flag_names
from t2tflow._diagnostics.explanations import (
    summarize_error,
    unknown_name_error,
    unregistered_name_error,
)
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.compat import command_line, deferred_problems
from t2tflow._runtime.compat.unbridged import BROKEN_IN_T2T, missing_dependencies
from t2tflow._runtime.compat.usr_dir import import_usr_dir
from t2tflow._runtime.failures import find_remedy
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._storage import Location, as_local_path
from t2tflow.errors import InputError

FLAGS = t2t_trainer.FLAGS
_SPLITS = {
    "train": problem_lib.DatasetSplit.TRAIN,
    "eval": problem_lib.DatasetSplit.EVAL,
    "test": problem_lib.DatasetSplit.TEST,
}


def load_user_code(
    usr_dir: Location | None, program: str, settings: Mapping[str, object], flags: Mapping[str, str]
) -> None:
    """Set the command line of the T2T `program`, and import the user's code, if there is any.

    `settings` holds values for T2T's own flags, and `flags` the text of each --t2t-flag. Raise
    `InputError` if the code fails, or if one of `flags` is unknown or has a bad value.
    """
    usr_dir_flag = {"t2t_usr_dir": str(usr_dir) if usr_dir else None}
    command_line.set_command_line(program, {**usr_dir_flag, **settings}, flags)
    user_flags = _import_user_code(usr_dir) if usr_dir else set()
    # Code that assigns to FLAGS.data_dir or the like at import must not redirect the run.
    for name, value in settings.items():
        setattr(FLAGS, name, value)
    if usr_dir and program == command_line.DATAGEN:
        command_line.define_datagen_flags()

    for name in sorted(flags.keys() - t2t_flags.PASS_THROUGH_FLAGS - user_flags):
        # Some of T2T's problems define flags.
        deferred_problems.import_all()
        known = (
            t2t_flags.PASS_THROUGH_FLAGS | user_flags | _flags_of("tensor2tensor.data_generators.")
        )
        if name not in known:
            raise unknown_name_error("trainer flag", name, known)


def _flags_of(package: str) -> set[str]:
    """Return the names of the flags that the modules under `package` have defined so far."""
    by_module = FLAGS.flags_by_module_dict()
    modules = (module for module in by_module if str(module).startswith(package))
    return {flag.name for module in modules for flag in by_module[module]}


@functools.cache
def _import_user_code(location: Location) -> set[str]:
    """Import the user's --t2t-usr-dir once, and return the names of the flags that it takes.

    Raise `InputError` if the directory's name cannot be a package name, or its code fails.
    """
    directory = as_local_path(location)
    if not _is_importable_by_name(directory):
        raise InputError(
            f"{directory} cannot be imported as {directory.name!r}: "
            "the name has a dot, or belongs to another Python module.",
            "Rename the directory.",
        )

    earlier_flags = set(FLAGS)
    try:
        import_usr_dir(directory)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = [frame for frame in frames if Path(frame.filename).is_relative_to(directory)]
        origin = (
            f"{user_frames[-1].filename}, line {user_frames[-1].lineno},"
            if user_frames
            else directory
        )
        cause = summarize_error(error)
        remedy = find_remedy(cause) or (
            "Fix the code in --t2t-usr-dir. The flow imports it too, and not only its jobs."
        )
        raise InputError(f"{origin} failed at import. {cause}", remedy) from error
    names = set(FLAGS) | find_flag_names(directory)
    return names - earlier_flags - _flags_of("tensor2tensor.")


def _is_importable_by_name(directory: Path) -> bool:
    """Return True if the directory's name has no dot, and does not belong to another module."""
    if "." in directory.name:
        return False
    spec = importlib.util.find_spec(directory.name)
    return spec is None or str(directory) in (spec.submodule_search_locations or [])


def load_recipe(recipe: Recipe, *, generates_data: bool = False, **overrides: object) -> None:
    """Set T2T's global flags for the recipe, and import the user's code.

    The code sees the command line of `t2t-datagen` if the job `generates_data` or the recipe has no
    model, and otherwise that of `t2t-trainer`. `overrides` holds further values for T2T's flags.
    """
    if recipe.own_data:
        NoCodeProblem.source = recipe.own_data
    NoCodeProblem.defaults = recipe.task_defaults
    NoCodeProblem.corpus_weights = recipe.corpus_weights

    settings = {
        "problem": recipe.problem,
        "data_dir": str(recipe.data_dir),
        "tmp_dir": str(recipe.tmp_dir),
        **overrides,
    }
    training_settings = {
        "model": recipe.model,
        "hparams_set": recipe.hparams_set,
        "hparams": recipe.hparams,
        "decode_hparams": recipe.all_decode_hparams,
        "train_steps": recipe.schedule_steps,
        "eval_steps": recipe.eval_steps,
        "local_eval_frequency": recipe.checkpoint_steps,
        "random_seed": recipe.seed,
    }
    if recipe.model and not generates_data:
        settings |= training_settings
        load_user_code(recipe.usr_dir, command_line.TRAINER, settings, recipe.flags)
        return

    for name, value in training_settings.items():
        setattr(FLAGS, name, value)
    own_flags = t2t_flags.own_flags(recipe.flags)
    load_user_code(recipe.usr_dir, command_line.DATAGEN, settings, own_flags)


def registered_names(kind: str) -> list[str]:
    """Return the sorted names of the registered "models", "problems" or "hparams-sets".

    Names that cannot run for lack of a dependency, and the no-code problems, are left out.
    """
    listers = {
        "models": registry.list_models,
        "problems": registry.list_base_problems,
        "hparams-sets": registry.list_hparams,
    }
    hidden = set(missing_dependencies(kind))
    if kind == "problems":
        hidden.update(NO_CODE_PROBLEMS)
    return sorted(name for name in listers[kind]() if name not in hidden)


def require_registered(kind: str, name: str) -> None:
    """Raise `InputError` if `name` is not among `registered_names(kind)`."""
    if name not in (names := registered_names(kind)):
        raise unregistered_name_error(kind, name, names, missing_dependencies(kind))


def list_names(request: ListNames, _channel: Channel) -> Names:
    """Return the registered names of one kind, without the models that are broken in T2T."""
    load_user_code(request.usr_dir, command_line.TRAINER, {}, {})
    broken = BROKEN_IN_T2T if request.kind == "models" else ()
    return Names(names=[name for name in registered_names(request.kind) if name not in broken])


def base_problem_name(recipe: Recipe) -> str:
    """Return the recipe's problem name without suffixes such as `_rev` and `_copy`."""
    try:
        return str(registry.parse_problem_name(recipe.problem).base_name)
    except ValueError as error:
        raise InputError(f"{error}.", "Give each suffix once.") from None


def make_hparams(recipe: Recipe) -> Any:
    """Return the recipe's hparams set with its adopted, fitted and user overrides applied.

    Unlike T2T, this never lets a `hparams.json` in the output directory win silently.
    """
    hparams = registry.hparams(recipe.hparams_set)
    for name, value in (recipe.adopted_hparams | recipe.fitted_hparams).items():
        setattr(hparams, name, value)
    return _apply_overrides(hparams, recipe.hparams, "hparam")


def make_decode_hparams(recipe: Recipe) -> Any:
    """Return the recipe's decode hparams. Raise `InputError` if one is unknown or out of range."""
    hparams = _apply_overrides(
        decoding.decode_hparams(), recipe.all_decode_hparams, "decode hparam"
    )
    if hparams.beam_size < 1:
        raise InputError("beam_size in --decode-hparams is below 1.", "Use 1 for greedy decoding.")
    if hparams.batch_size < 0:
        raise InputError("batch_size in --decode-hparams is negative.", "Use 0 for the default.")
    if hparams.max_input_size == 1:
        raise InputError(
            "max_input_size=1 in --decode-hparams leaves room for the end token alone.",
            "Raise it, or use -1 for no limit.",
        )
    return hparams


def _apply_overrides(hparams: Any, overrides: str, kind: str) -> Any:
    """Apply a "name=value,name=value" string to `hparams`, and return them.

    Raise `InputError` for an unknown name or a bad value. `kind` is the message's word for a name.
    """
    for name in re.findall(r"(?:^|,)\s*([\w.]+)\s*(?:\[\d+\])?\s*=", overrides):
        if name not in hparams.values():
            raise unknown_name_error(kind, name, hparams.values())

    try:
        return hparams.parse(overrides)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The {kind}s {overrides!r} cannot be used: {error}",
            "Write name=value,name=value, each value of the type that the name has.",
        ) from None


def hparams_to_json(hparams: Any) -> dict[str, JsonValue]:
    """Return the hparams as a dictionary of JSON values, sorted by name."""
    return {name: _to_json_value(value) for name, value in sorted(hparams.values().items())}


def _to_json_value(value: Any) -> JsonValue:
    """Convert an hparam's value to JSON. A function or other object becomes "<its name>"."""
    if isinstance(value, float):
        # JSON has no infinity.
        return float(value) if abs(value) < float("inf") else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, dict):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def is_user_problem(problem: Any) -> bool:
    """Return True if the problem's class comes from neither T2T nor t2tflow."""
    return not type(problem).__module__.startswith(("tensor2tensor.", "t2tflow."))


def shard_patterns(problem: Any) -> dict[str, str]:
    """Return the glob pattern of the problem's shards for "train", "eval" and "test"."""
    return {name: problem.filepattern("", split) for name, split in _SPLITS.items()}


def describe_range(request: DescribeRange, _channel: Channel) -> Range:
    """Return a registered `RangedHParams` as plain choices and intervals, for a sweep."""
    load_user_code(request.usr_dir, command_line.TRAINER, {}, request.flags)
    names = registry.list_ranged_hparams()
    if request.name not in names:
        raise unknown_name_error(
            "hparams range", request.name, names, f"There are {', '.join(names)}."
        )

    ranged = RangedHParams()
    registry.ranged_hparams(request.name)(ranged)

    search_space = Range()
    for name, values, *_ in (ranged._categorical_params | ranged._discrete_params).values():
        search_space.choices[name] = list(map(str, values))

    for name, low, high, scale, _ in (ranged._float_params | ranged._int_params).values():
        search_space.intervals[name] = Interval(
            low=low,
            high=high,
            integer=name in ranged._int_params,
            logarithmic=low > 0 and scale in (ranged.LOG_SCALE, ranged.REVERSE_LOG_SCALE),
            mirrored=scale == ranged.REVERSE_LOG_SCALE,
        )
    return search_space
