"""Refuses a misspelt name at once, from a list of what T2T's registries hold.

`scripts/built_in_names.py` writes the list.
"""

import functools
import json
import re
from importlib import resources
from itertools import chain
from typing import Any

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.recipe import Recipe
from t2tflow._diagnostics.explanations import unregistered
from t2tflow.errors import InputError


@functools.cache
def _lists() -> dict[str, dict[str, Any]]:
    return dict(
        json.loads((resources.files("t2tflow._run.planning") / "built_in_names.json").read_text())
    )


def built_in(kind: str) -> list[str]:
    models = [task.models for task in NO_CODE_PROBLEMS.values()]
    own = {"models": chain(*models), "hparams-sets": chain(*(each.values() for each in models))}
    return sorted({*_lists()[kind]["registered"], *own.get(kind, ())})


def check_built_in_names(recipe: Recipe) -> None:
    """Whatever passes here is checked again by the runtime, which knows more."""
    if recipe.problem in NO_CODE_PROBLEMS and not recipe.own_data:
        raise InputError(
            f"{recipe.problem} has no data of its own.", "Give --train-data in its place."
        )
    if recipe.usr_dir:
        return
    problem = re.sub(r"(_rev|_copy)+$", "", recipe.problem)
    given = {
        "problems": None if recipe.own_data else problem,
        "models": recipe.model,
        "hparams-sets": recipe.hparams_set,
    }
    for kind, name in given.items():
        check_built_in_name(kind, name)


def check_built_in_name(kind: str, name: str | None) -> None:
    if name and name not in built_in(kind):
        raise unregistered(kind, name, built_in(kind), _lists()[kind]["unbridged"])
