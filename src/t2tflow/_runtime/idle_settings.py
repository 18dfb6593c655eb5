"""The settings that would have no effect on a recipe's own problem and model."""

from collections.abc import Iterator
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.image_utils import Image2ClassProblem, ImageProblem
from tensor2tensor.data_generators.text_problems import Text2ClassProblem, Text2SelfProblem
from tensor2tensor.utils import decoding, registry

from t2tflow._params.decode_hparams import idle_for_any_model
from t2tflow._params.idle import Idle
from t2tflow._spec.hparams import as_mapping
from t2tflow._spec.recipe import Recipe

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
