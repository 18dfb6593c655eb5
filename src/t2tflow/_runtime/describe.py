"""Checks a recipe against T2T's registries, and reports what only they can say of it.

The settings that would have no effect on a recipe's own problem and model.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.image_utils import Image2ClassProblem, ImageProblem
from tensor2tensor.data_generators.text_problems import Text2ClassProblem, Text2SelfProblem
from tensor2tensor.utils import decoding, registry

from t2tflow._config.hparams import as_mapping
from t2tflow._config.params.ignored import Idle, idle_for_any_model, refuse_new
from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.requests import Describe
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._records.parent import ParentDir
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.parent.fit import check_parent
from t2tflow.errors import InputError

_SEARCH_HPARAMS = {"alpha", "beam_size", "extra_length", "return_beams"}
_SEQUENCE_HPARAMS = {
    *_SEARCH_HPARAMS,
    "force_decode_length",
    "skip_eos_postprocess",
    "write_beam_scores",
}
# These tables describe T2T 1.15.7. The first has the model classes that read each of
# `LEFT_TO_MODELS`, and the second those whose own `infer` ignores `_SEARCH_HPARAMS`.
READ_BY = {
    "force_decode_length": {"Transformer"},
    "block_size": {"TransformerBlockParallel", "Img2imgTransformerBlockParallel"},
    "guess_and_check_top_k": {"TransformerBlockParallel", "Img2imgTransformerBlockParallel"},
    "guess_and_check_epsilon": {"Img2imgTransformerBlockParallel"},
}
_WITHOUT_SEARCH = {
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


def idle_settings(recipe: Recipe, problem: Any, hparams: Any, decode_hparams: Any) -> list[Idle]:
    """Return the decode hparams and trainer flags that would have no effect on this run."""
    model_class = registry.model(recipe.model) if recipe.model else None
    # Datagen alone has no model, and a model of the user's may read any decode hparam.
    may_read_any = not _is_built_in(model_class) if model_class else bool(recipe.usr_dir)
    if may_read_any:
        return list(_flags(recipe, problem))
    found = idle_for_any_model(recipe.decode_hparams)
    usual, values = decoding.decode_hparams().values(), decode_hparams.values()
    for name, text in as_mapping(recipe.decode_hparams).items():
        asks_nothing = values.get(name) == usual.get(name) or (name, text) == ("beam_size", "1")
        if asks_nothing or any(setting.name == name for setting in found):
            continue
        reason = _against_problem(name, values[name], problem)
        if reason := reason or _against_model(name, recipe.model, hparams, values):
            found.append(Idle("decode hparam", name, text, reason))
    return [*found, *_flags(recipe, problem)]


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith(("tensor2tensor.", "t2tflow."))


def _against_problem(name: str, value: Any, problem: Any) -> str | None:
    if problem._was_reversed or problem._was_copy:
        return None
    if name in _SEQUENCE_HPARAMS and isinstance(problem, Text2ClassProblem | Image2ClassProblem):
        return "a classifier's answer is one label, and `predict --n-best` ranks the others"
    if name == "max_input_size" and isinstance(problem, ImageProblem):
        return "it counts tokens, and the input is a picture"
    if name == "batch_size" and value > 1 and isinstance(problem, Text2SelfProblem):
        return "prompts are continued one at a time, since T2T mixes up those of a batch"
    return None


def _against_model(name: str, model: str | None, hparams: Any, values: Any) -> str | None:
    if model is None:
        return None
    model_class = registry.model(model)
    if name in READ_BY and READ_BY[name].isdisjoint(cls.__name__ for cls in model_class.__mro__):
        return f"{model} does not read it"
    owner_of_infer = model_class.infer.__qualname__.partition(".")[0]
    if name in _SEARCH_HPARAMS and owner_of_infer in _WITHOUT_SEARCH:
        return f"{model} decodes in a way of its own, which passes over it"
    if name == "force_decode_length" and (
        values["beam_size"] > 1
        or (hparams and hparams.get("self_attention_type", "dot_product") != "dot_product")
    ):
        return "T2T obeys it only with beam_size=1 and dot_product attention"
    return None


def _flags(recipe: Recipe, problem: Any) -> Iterator[Idle]:
    """Some of T2T's problems define flags. A problem of the user's may call on any of them."""
    modules = {owner.__module__ for owner in type(problem).__mro__}
    if not _is_built_in(type(problem)):
        return
    for name, value in recipe.flags.items():
        module = tf.flags.FLAGS.find_module_defining_flag(name, "")
        if module.startswith("tensor2tensor.data_generators.") and module not in modules:
            reason = f"it belongs to the problems in {module}, and not to {recipe.problem}"
            yield Idle("trainer flag", name, value, reason)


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
