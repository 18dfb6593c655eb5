"""Validates a recipe against T2T's registries, and reports what they say about it.

This includes finding the settings that the recipe's problem and model would ignore.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.image_utils import Image2ClassProblem, ImageProblem
from tensor2tensor.data_generators.text_problems import Text2ClassProblem, Text2SelfProblem
from tensor2tensor.utils import decoding, registry

from t2tflow._config.hparams import parse_hparams
from t2tflow._config.params.ignored import (
    IgnoredSetting,
    find_ignored_decode_hparams,
    reject_ignored_settings,
)
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import Describe
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._records.parent import ParentDir
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.parent.fit import check_parent
from t2tflow.errors import InputError

# The decode hparams that control beam search.
_SEARCH_HPARAMS = {"alpha", "beam_size", "extra_length", "return_beams"}
# The decode hparams that apply only if the model's output is a sequence.
_SEQUENCE_HPARAMS = {
    *_SEARCH_HPARAMS,
    "force_decode_length",
    "skip_eos_postprocess",
    "write_beam_scores",
}
# For each decode hparam that only some models read, those model classes in T2T 1.15.7.
MODELS_THAT_READ = {
    "force_decode_length": {"Transformer"},
    "block_size": {"TransformerBlockParallel", "Img2imgTransformerBlockParallel"},
    "guess_and_check_top_k": {"TransformerBlockParallel", "Img2imgTransformerBlockParallel"},
    "guess_and_check_epsilon": {"Img2imgTransformerBlockParallel"},
}
# The model classes in T2T 1.15.7 whose own `infer` ignores `_SEARCH_HPARAMS`.
_MODELS_WITHOUT_SEARCH = {
    "Aligned",
    "AutoencoderAutoregressive",
    "AutoencoderBasic",
    "AutoencoderDualDiscrete",
    "Glow",
    "NextFrameBase",
    "NextFrameGlow",
    "NextFrameSv2pLegacy",
    "Resnet",
    "ShuffleNetwork",
    "SimilarityTransformer",
    "SlicedGan",
    "TransformerNAT",
    "TransformerScorer",
    "VqaAttentionBaseline",
}


def describe_recipe(request: Describe, channel: Channel) -> Description:
    """Validate a recipe, and return its resolved hparams, metrics and shard patterns.

    Raise `InputError` for an unknown name, a bad hparam, an ignored setting that the run has not
    stored yet, or a parent that does not fit the model.
    """
    recipe = request.recipe
    registries.load_recipe(recipe)
    if registries.base_problem_name(recipe) not in registry.Registries.problems:
        registries.require_registered("problems", registries.base_problem_name(recipe))

    problem = registry.problem(recipe.problem)
    details: dict[str, Any] = {}
    hparams = None
    if recipe.model:
        registries.require_registered("models", recipe.model)
    if recipe.hparams_set:
        registries.require_registered("hparams-sets", recipe.hparams_set)
        hparams = registries.make_hparams(recipe)
        _check_hparams(hparams)
        details["set_hparams"] = registries.hparams_to_json(registry.hparams(recipe.hparams_set))
        details["hparams"] = registries.hparams_to_json(hparams)
        truncates = hparams.get("max_input_seq_length") or hparams.get("max_target_seq_length")
        with suppress(Exception):
            keeps_length = not truncates and not hparams.get("split_to_length")
            if problem.batch_size_means_tokens and keeps_length:
                details["max_length"] = problem.max_length(hparams)
            details["metrics"] = list(problem.eval_metric_fns(hparams))

    ignored = find_ignored_settings(
        recipe, problem, hparams, registries.make_decode_hparams(recipe)
    )
    reject_ignored_settings(ignored, request.stored_recipe)
    for setting in ignored:
        channel.note(f"{setting} It is in the run's stored settings.", warning=True)

    if request.parent_dir and request.parent_checkpoint:
        check_parent(recipe, ParentDir(request.parent_dir), request.parent_checkpoint, channel)

    return Description(
        base_problem=registries.base_problem_name(recipe),
        problem_is_users=registries.is_user_problem(problem),
        shard_patterns=registries.shard_patterns(problem),
        **details,
    )


def _check_hparams(hparams: Any) -> None:
    """Raise `InputError` if the batch size is below 1 or the optimizer is unknown."""
    if hparams.get("batch_size", 1) < 1:
        raise InputError("The hparam batch_size is below 1.", "Raise it with --hparams.")
    try:
        registry.optimizer(hparams.get("optimizer", "adam"))
    except KeyError:
        raise unknown_name_error(
            "optimizer", hparams.optimizer, registry.list_optimizers()
        ) from None


def find_ignored_settings(
    recipe: Recipe, problem: Any, hparams: Any, decode_hparams: Any
) -> list[IgnoredSetting]:
    """Return the decode hparams and trainer flags that would have no effect on this run."""
    model_class = registry.model(recipe.model) if recipe.model else None
    # Datagen alone has no model, and a model of the user's may read any decode hparam.
    may_read_any = not _is_built_in(model_class) if model_class else bool(recipe.usr_dir)
    if may_read_any:
        return list(_ignored_flags(recipe, problem))

    ignored = find_ignored_decode_hparams(recipe.decode_hparams)
    defaults = decoding.decode_hparams().values()
    values = decode_hparams.values()
    for name, text in parse_hparams(recipe.decode_hparams).items():
        is_default = values.get(name) == defaults.get(name)
        is_greedy_decoding = (name, text) == ("beam_size", "1")
        if is_default or is_greedy_decoding or any(setting.name == name for setting in ignored):
            continue
        reason = _why_problem_ignores(name, values[name], problem)
        if reason is None:
            reason = _why_model_ignores(name, recipe.model, hparams, values)
        if reason is not None:
            ignored.append(IgnoredSetting("decode hparam", name, text, reason))
    return [*ignored, *_ignored_flags(recipe, problem)]


def _is_built_in(cls: type) -> bool:
    """Return True if the class comes from T2T or t2tflow, and not from the user's code."""
    return cls.__module__.startswith(("tensor2tensor.", "t2tflow."))


def _why_problem_ignores(name: str, value: Any, problem: Any) -> str | None:
    """Return why the decode hparam `name` has no effect with this problem, or None."""
    if problem._was_reversed or problem._was_copy:
        return None
    if name in _SEQUENCE_HPARAMS and isinstance(problem, Text2ClassProblem | Image2ClassProblem):
        return "a classifier's prediction is one label, and `predict --n-best` ranks the others"
    if name == "max_input_size" and isinstance(problem, ImageProblem):
        return "it counts tokens, and the input is an image"
    if name == "batch_size" and value > 1 and isinstance(problem, Text2SelfProblem):
        return "prompts are continued one at a time, since T2T mixes up the prompts of a batch"
    return None


def _why_model_ignores(
    name: str, model: str | None, hparams: Any, decode_values: Any
) -> str | None:
    """Return why the decode hparam `name` has no effect with this model, or None.

    `hparams` are the model's hparams, and `decode_values` maps every decode hparam to its value.
    """
    if model is None:
        return None

    model_class = registry.model(model)
    if name in MODELS_THAT_READ and MODELS_THAT_READ[name].isdisjoint(
        cls.__name__ for cls in model_class.__mro__
    ):
        return f"{model} does not read it"

    owner_of_infer = model_class.infer.__qualname__.partition(".")[0]
    if name in _SEARCH_HPARAMS and owner_of_infer in _MODELS_WITHOUT_SEARCH:
        return f"{model} has its own decoding method, which ignores it"
    if name == "force_decode_length" and (
        decode_values["beam_size"] > 1
        or (hparams and hparams.get("self_attention_type", "dot_product") != "dot_product")
    ):
        return "T2T obeys it only with beam_size=1 and dot_product attention"
    return None


def _ignored_flags(recipe: Recipe, problem: Any) -> Iterator[IgnoredSetting]:
    """Yield the recipe's trainer flags that are defined by other T2T problems than `problem`.

    Nothing is yielded for a user's problem, since it may call any of T2T's problems.
    """
    modules = {owner.__module__ for owner in type(problem).__mro__}
    if not _is_built_in(type(problem)):
        return
    for name, value in recipe.flags.items():
        module = tf.flags.FLAGS.find_module_defining_flag(name, "")
        if module.startswith("tensor2tensor.data_generators.") and module not in modules:
            reason = f"it belongs to the problems in {module}, and not to {recipe.problem}"
            yield IgnoredSetting("trainer flag", name, value, reason)
