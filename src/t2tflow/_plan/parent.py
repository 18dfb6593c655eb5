"""What a run's recipe takes from its parent, and which parents it cannot have."""

from typing import Any

from t2tflow._plan.built_in_names import built_in
from t2tflow._plan.parent_source import find_parent
from t2tflow._spec.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._spec.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._spec.recipe import Parent, Recipe
from t2tflow._storage import BucketPath, Location, locate, name_under
from t2tflow.errors import InputError
from t2tflow.params import Params

_FROM_THE_PARENT = ("model", "hparams_set", "adopted_hparams", "parent")


def with_parent(
    params: Params, inherited: dict[str, Any], *, has_begun: bool, offline: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`inherited` with what the parent adds, and the defaults that it sets for a user's files.

    Once a run `has_begun`, with a checkpoint of its own, its parent is not looked at again.
    """
    recorded = Parent.model_validate(inherited["parent"]) if "parent" in inherited else None
    given = locate(params.init_from) if params.init_from else recorded and recorded.given
    if not given or (
        recorded and has_begun and given in (recorded.given, recorded.checkpoint, recorded.place)
    ):
        return inherited, {}
    if offline and isinstance(given, BucketPath):
        return inherited | {"parent": Parent(given=given, checkpoint=given, digest="", step=0)}, {}
    source = find_parent(given)
    parent = source.parent
    if recorded and has_begun and recorded.digest == parent.digest:
        return inherited, {}
    _check_not_written_to(source.home, params)
    task = NO_CODE_PROBLEMS.get(str(parent.problem))
    values = {k: v for k, v in inherited.items() if not recorded or k not in _FROM_THE_PARENT}
    taken = {name: value for name in ("model", "hparams_set") if (value := getattr(parent, name))}
    has_data = params.train_data or "own_data" in values or "problem" in values
    if parent.problem and not task and not has_data:
        taken["problem"] = parent.problem
    sources = values.get("sources", {}) | dict.fromkeys(taken, "parent")
    values |= taken | {"parent": parent, "sources": sources}
    needs_code = _has_code_of_its_own(parent) or values.get("problem") == parent.problem
    if source.usr_dir and needs_code and "usr_dir" not in values:
        values["usr_dir"], sources["t2t_usr_dir"] = source.usr_dir, "parent"
    if params.pretrained and task is not PRETRAINED:
        raise InputError(
            f"{given} has no pretrained encoder, and a child keeps its parent's model.",
            "Give either --pretrained or --init-from.",
        )
    if params.model and parent.model not in (None, params.model) and not params.hparams_set:
        raise InputError(
            f"{given} is a {parent.model}, and its hparams set may not suit {params.model}.",
            "Leave out --model or --init-from. A model of your own also needs --hparams-set.",
        )
    _check_names(values, params, given)
    defaults: dict[str, Any] = {"task": task.name} if task else {}
    if source.own_data:
        defaults["vocab_size"] = source.own_data.vocab_size
    if task and task.takes == "picture" and source.picture_side:
        defaults["image_size"] = source.picture_side
    _check_options(params, defaults, given)
    return values, defaults


def _has_code_of_its_own(parent: Parent) -> bool:
    names = {"models": parent.model, "hparams-sets": parent.hparams_set}
    return any(name and name not in built_in(kind) for kind, name in names.items())


def _check_names(values: dict[str, Any], params: Params, given: Location) -> None:
    for name, kind in (("model", "models"), ("hparams_set", "hparams-sets")):
        if getattr(params, name):
            continue
        if not values.get(name):
            raise InputError(
                f"{given} has no flags_t2t.txt to say which model it is.",
                "Give the --model and --hparams-set that it was trained with.",
            )
        if values[name] not in built_in(kind) and not (values.get("usr_dir") or params.t2t_usr_dir):
            raise InputError(
                f"{given} was trained with {values[name]}, which is not one of T2T's {kind}.",
                "Give the --t2t-usr-dir that registers it.",
            )


def _check_options(params: Params, defaults: dict[str, Any], given: Location) -> None:
    for name, option in (("task", "--task"), ("vocab_size", "--vocab-size")):
        asked = getattr(params, name)
        if asked is not None and asked != defaults.get(name, asked):
            raise InputError(
                f"{given} was trained with {option} {defaults[name]}, which a child keeps.",
                f"Leave out {option}, or --init-from.",
            )


def _check_not_written_to(home: Location, params: Params) -> None:
    written = {"--output-dir": params.output_dir, "--data-dir": params.data_dir}
    for option, place in (written | {"--tmp-dir": params.tmp_dir}).items():
        if place and name_under(locate(place), home) is not None:
            raise InputError(
                f"{option} {place} is in the parent, {home}, which is never written to.",
                f"Choose another {option}. To train a run further, leave out --init-from.",
            )


def check_start(recipe: Recipe) -> None:
    if recipe.parent and recipe.flags.get("warm_start_from"):
        raise InputError(
            "--init-from and warm_start_from both name weights to start from.", "Give one of them."
        )
    if recipe.freeze and not recipe.starts_from_weights:
        raise InputError(
            "--freeze would leave weights at their random start.",
            "Give --init-from or --pretrained too.",
        )
