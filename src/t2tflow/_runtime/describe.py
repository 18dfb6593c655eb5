"""Checks a recipe against T2T's registries, and reports what only they can say of it."""

from contextlib import suppress
from typing import Any

from tensor2tensor.utils import registry

from t2tflow._diagnostics.suggestions import unknown_name
from t2tflow._params.idle import refuse_new
from t2tflow._records.parent import ParentDir
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.idle_settings import idle_settings
from t2tflow._runtime.parent.fit import check_parent
from t2tflow._spec.recipe import Description
from t2tflow._spec.requests import Describe
from t2tflow.errors import InputError


def describe_recipe(request: Describe, channel: Channel) -> Description:
    recipe = request.recipe
    registries.load(recipe)
    if registries.base_problem(recipe) not in registry.Registries.problems:
        registries.require("problems", registries.base_problem(recipe))
    problem = registry.problem(recipe.problem)
    found: dict[str, Any] = {}
    hparams = None
    if recipe.model:
        registries.require("models", recipe.model)
    if recipe.hparams_set:
        registries.require("hparams-sets", recipe.hparams_set)
        hparams = registries.make_hparams(recipe)
        _check_hparams(hparams)
        found["set_hparams"] = registries.plain_values(registry.hparams(recipe.hparams_set))
        found["hparams"] = registries.plain_values(hparams)
        cuts = hparams.get("max_input_seq_length") or hparams.get("max_target_seq_length")
        with suppress(Exception):
            if problem.batch_size_means_tokens and not cuts and not hparams.get("split_to_length"):
                found["max_length"] = problem.max_length(hparams)
            found["metrics"] = list(problem.eval_metric_fns(hparams))
    idle = idle_settings(recipe, problem, hparams, registries.make_decode_hparams(recipe))
    refuse_new(idle, request.on_record)
    for setting in idle:
        channel.note(f"{setting} The run has it on record.", warning=True)
    if request.parent_dir and request.parent_checkpoint:
        check_parent(recipe, ParentDir(request.parent_dir), request.parent_checkpoint, channel)
    return Description(
        base_problem=registries.base_problem(recipe),
        problem_is_users=registries.is_users(problem),
        shard_patterns=registries.shard_patterns(problem),
        **found,
    )


def _check_hparams(hparams: Any) -> None:
    if hparams.get("batch_size", 1) < 1:
        raise InputError("The hparam batch_size is below 1.", "Raise it with --hparams.")
    try:
        registry.optimizer(hparams.get("optimizer", "adam"))
    except KeyError:
        raise unknown_name("optimizer", hparams.optimizer, registry.list_optimizers()) from None
