"""Rejects a misspelled problem, model or hparams set at once, without importing T2T.

The names in T2T's registries are listed in `built_in_names.json`, which
`scripts/built_in_names.py` writes.
"""

import functools
import json
import re
from importlib import resources
from typing import Any

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.recipe import Recipe
from t2tflow._diagnostics.explanations import unregistered_name_error
from t2tflow.errors import InputError


@functools.cache
def _load_registry_lists() -> dict[str, dict[str, Any]]:
    """Return, for each of T2T's registries, its registered names and those that cannot run."""
    file = resources.files("t2tflow._run.planning") / "built_in_names.json"
    return dict(json.loads(file.read_text()))


def list_built_in_names(kind: str) -> list[str]:
    """Return the sorted names of the built-in "problems", "models" or "hparams-sets".

    The models and hparams sets include those of t2tflow's no-code tasks.
    """
    names = set(_load_registry_lists()[kind]["registered"])
    for task in NO_CODE_PROBLEMS.values():
        if kind == "models":
            names.update(task.models)
        elif kind == "hparams-sets":
            names.update(task.models.values())
    return sorted(names)


def check_built_in_names(recipe: Recipe) -> None:
    """Raise InputError if the recipe has no user code and names something that is not built in.

    The runtime checks again whatever passes here, since it also knows the user's registrations.
    """
    if recipe.problem in NO_CODE_PROBLEMS and not recipe.own_data:
        raise InputError(
            f"{recipe.problem} has no data of its own.", "Give --train-data in its place."
        )
    if recipe.usr_dir:
        return
    if not recipe.own_data:
        check_built_in_problem(recipe.problem)
    check_built_in_name("models", recipe.model)
    check_built_in_name("hparams-sets", recipe.hparams_set)


def check_built_in_problem(name: str | None) -> None:
    """Raise InputError if `name` is given but is no built-in problem, or a reversal of one."""
    check_built_in_name("problems", re.sub(r"(_rev|_copy)+$", "", name or ""))


def check_built_in_name(kind: str, name: str | None) -> None:
    """Raise InputError if `name` is given but is not a built-in name of this `kind`."""
    if not name:
        return
    names = list_built_in_names(kind)
    if name not in names:
        raise unregistered_name_error(kind, name, names, _load_registry_lists()[kind]["unbridged"])
