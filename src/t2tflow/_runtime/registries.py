"""T2T's registries, with the user's code loaded, and the checks on names that need them.

T2T's ranged hparams, as plain data.
"""

import functools
import importlib.util
import re
import sys
import traceback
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
from t2tflow._config.requests import DescribeRange, Interval, ListNames, Names, Range
from t2tflow._diagnostics.explanations import summarize, unknown_name, unregistered
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.compat import deferred_problems
from t2tflow._runtime.compat.unbridged import BROKEN_IN_T2T, missing_pieces
from t2tflow._runtime.compat.usr_dir import import_usr_dir, is_users_file
from t2tflow._runtime.failures import remedy_for
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._storage import Location, on_disk
from t2tflow.errors import InputError

FLAGS = t2t_trainer.FLAGS
_SPLITS = {
    "train": problem_lib.DatasetSplit.TRAIN,
    "eval": problem_lib.DatasetSplit.EVAL,
    "test": problem_lib.DatasetSplit.TEST,
}


@functools.cache
def load_usr_dir(location: Location | None) -> None:
    FLAGS.mark_as_parsed()
    if location is None:
        return
    directory = on_disk(location)
    taken = "." in directory.name or importlib.util.find_spec(directory.name)
    if taken and str(directory) not in (getattr(taken, "submodule_search_locations", None) or []):
        raise InputError(
            f"{directory} cannot be imported as {directory.name!r}: "
            "the name has a dot, or belongs to another Python module.",
            "Rename the directory.",
        )
    try:
        import_usr_dir(directory)
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(directory)]
        place = f"{own[-1].filename}, line {own[-1].lineno}," if own else directory
        cause = summarize(error)
        remedy = remedy_for(cause) or "Fix the code in --t2t-usr-dir."
        raise InputError(f"{place} failed at import. {cause}", remedy) from error


def load(recipe: Recipe) -> None:
    """Make the registries and T2T's global flags what `t2t-trainer` would have made them."""
    load_usr_dir(recipe.usr_dir)
    if recipe.own_data:
        NoCodeProblem.source = recipe.own_data
    NoCodeProblem.defaults = recipe.task_defaults
    for name in ("problem", "model", "hparams_set", "hparams"):
        setattr(FLAGS, name, getattr(recipe, name))
    FLAGS.decode_hparams = recipe.all_decode_hparams
    FLAGS.data_dir, FLAGS.tmp_dir = str(recipe.data_dir), str(recipe.tmp_dir)
    FLAGS.t2t_usr_dir = recipe.usr_dir and str(recipe.usr_dir)
    FLAGS.train_steps, FLAGS.eval_steps = recipe.schedule_steps, recipe.eval_steps
    FLAGS.local_eval_frequency, FLAGS.random_seed = recipe.checkpoint_steps, recipe.seed
    for name, value in recipe.flags.items():
        _set_flag(name, value, recipe.usr_dir)


def _set_flag(name: str, value: str, usr_dir: Location | None) -> None:
    # Problems and users' code define flags of their own.
    if name not in FLAGS:
        deferred_problems.import_all()
    known = t2t_flags.PASSED_ON | {
        flag.name
        for module, flags in FLAGS.flags_by_module_dict().items()
        if module.startswith("tensor2tensor.data_generators.") or _is_users_module(module, usr_dir)
        for flag in flags
    }
    if name not in known:
        raise unknown_name("trainer flag", name, known)
    try:
        FLAGS[name].parse(value)
    except t2t_trainer.flags.Error as error:
        raise InputError(f"--t2t-flag has a bad value: {error}.", "Correct it.") from None


def _is_users_module(name: str, usr_dir: Location | None) -> bool:
    if usr_dir is None:
        return False
    file = getattr(sys.modules.get(name), "__file__", None)
    is_inside = bool(file) and is_users_file(on_disk(usr_dir), Path(str(file)))
    return is_inside or name.partition(".")[0] == usr_dir.name


def names_of(kind: str) -> list[str]:
    listers = {
        "models": registry.list_models,
        "problems": registry.list_base_problems,
        "hparams-sets": registry.list_hparams,
    }
    hidden = {*missing_pieces(kind), *(NO_CODE_PROBLEMS if kind == "problems" else ())}
    return sorted(name for name in listers[kind]() if name not in hidden)


def require(kind: str, name: str) -> None:
    if name not in (names := names_of(kind)):
        raise unregistered(kind, name, names, missing_pieces(kind))


def list_names(request: ListNames, _channel: Channel) -> Names:
    load_usr_dir(request.usr_dir)
    broken = BROKEN_IN_T2T if request.kind == "models" else ()
    return Names(names=[name for name in names_of(request.kind) if name not in broken])


def base_problem(recipe: Recipe) -> str:
    try:
        return str(registry.parse_problem_name(recipe.problem).base_name)
    except ValueError as error:
        raise InputError(f"{error}.", "Give each suffix once.") from None


def make_hparams(recipe: Recipe) -> Any:
    """The recipe's hparams. Unlike T2T, this never lets a `hparams.json` win silently."""
    hparams = registry.hparams(recipe.hparams_set)
    for name, value in (recipe.adopted_hparams | recipe.fitted_hparams).items():
        setattr(hparams, name, value)
    return _override(hparams, recipe.hparams, "hparam")


def make_decode_hparams(recipe: Recipe) -> Any:
    hparams = _override(decoding.decode_hparams(), recipe.all_decode_hparams, "decode hparam")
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


def _override(hparams: Any, overrides: str, kind: str) -> Any:
    for name in re.findall(r"(?:^|,)\s*([\w.]+)\s*(?:\[\d+\])?\s*=", overrides):
        if name not in hparams.values():
            raise unknown_name(kind, name, hparams.values())
    try:
        return hparams.parse(overrides)
    except (ValueError, KeyError) as error:
        raise InputError(
            f"The {kind}s {overrides!r} cannot be used: {error}",
            "Write name=value,name=value, each value of the type that the name has.",
        ) from None


def plain_values(hparams: Any) -> dict[str, JsonValue]:
    return {name: _plain(value) for name, value in sorted(hparams.values().items())}


def _plain(value: Any) -> JsonValue:
    if isinstance(value, float):
        # JSON has no infinity.
        return float(value) if abs(value) < float("inf") else str(value)
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def is_users(problem: Any) -> bool:
    return not type(problem).__module__.startswith(("tensor2tensor.", "t2tflow."))


def shard_patterns(problem: Any) -> dict[str, str]:
    return {name: problem.filepattern("", split) for name, split in _SPLITS.items()}


def describe_range(request: DescribeRange, _channel: Channel) -> Range:
    load_usr_dir(request.usr_dir)
    names = registry.list_ranged_hparams()
    if request.name not in names:
        raise unknown_name("hparams range", request.name, names, f"There are {', '.join(names)}.")
    ranged = RangedHParams()
    registry.ranged_hparams(request.name)(ranged)
    found = Range()
    for name, values, *_ in (ranged._categorical_params | ranged._discrete_params).values():
        found.choices[name] = list(map(str, values))
    for name, low, high, scale, _ in (ranged._float_params | ranged._int_params).values():
        found.intervals[name] = Interval(
            low=low,
            high=high,
            integer=name in ranged._int_params,
            logarithmic=low > 0 and scale in (ranged.LOG_SCALE, ranged.REVERSE_LOG_SCALE),
            mirrored=scale == ranged.REVERSE_LOG_SCALE,
        )
    return found
