"""The settings that would have no effect on a recipe's own problem and model."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.image_utils import Image2ClassProblem, ImageProblem
from tensor2tensor.data_generators.text_problems import Text2ClassProblem, Text2SelfProblem
from tensor2tensor.utils import decoding, registry
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._params.decode_hparams import LEFT_TO_MODELS, idle_for_any_model
from t2tflow._params.idle import Idle
from t2tflow._spec.hparams import as_mapping
from t2tflow._spec.recipe import Recipe
from t2tflow._storage import on_disk
from t2tflow._storage.digests import code_files

# What T2T calls each when it passes it to a model's `infer`.
_ARGUMENTS = {
    "alpha": "alpha",
    "beam_size": "beam_size",
    "extra_length": "decode_length",
    "return_beams": "top_beams",
}
_OF_SEQUENCES = {*_ARGUMENTS, "force_decode_length", "skip_eos_postprocess", "write_beam_scores"}


def idle_settings(recipe: Recipe, problem: Any, hparams: Any, decode_hparams: Any) -> list[Idle]:
    found = idle_for_any_model(recipe.decode_hparams)
    usual, values = decoding.decode_hparams().values(), decode_hparams.values()
    for name, text in as_mapping(recipe.decode_hparams).items():
        asks_nothing = values.get(name) == usual.get(name) or (name, text) == ("beam_size", "1")
        if asks_nothing or any(setting.name == name for setting in found):
            continue
        reason = _against_problem(name, values[name], problem)
        if reason := reason or _against_model(name, recipe.model, hparams, values):
            found.append(Idle("decode hparam", name, text, reason))
    return [*(s for s in found if not _users_code_reads(recipe, s.name)), *_flags(recipe, problem)]


def _against_problem(name: str, value: Any, problem: Any) -> str | None:
    if problem._was_reversed or problem._was_copy:
        return None
    if name in _OF_SEQUENCES and isinstance(problem, Text2ClassProblem | Image2ClassProblem):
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
    is_read = name in {*LEFT_TO_MODELS, *_ARGUMENTS} and _class_reads(model_class, name)
    if name in LEFT_TO_MODELS and not is_read:
        return f"{model} does not read it"
    if name in _ARGUMENTS and not is_read and not _uses(model_class.infer, _ARGUMENTS[name]):
        return f"{model} decodes in a way of its own, which passes over it"
    if name == "force_decode_length" and (
        values["beam_size"] > 1
        or (hparams and hparams.get("self_attention_type", "dot_product") != "dot_product")
    ):
        return "T2T obeys it only with beam_size=1 and dot_product attention"
    return None


def _class_reads(model_class: type, name: str) -> bool:
    for owner in model_class.__mro__:
        if issubclass(owner, T2TModel) and owner is not T2TModel:
            with suppress(OSError, TypeError):
                if _reads(inspect.getsource(owner), name, "_decode_hparams"):
                    return True
    return False


def _users_code_reads(recipe: Recipe, name: str) -> bool:
    """Under any alias, since a refusal that is wrong would be worse than none."""
    files = code_files(on_disk(recipe.usr_dir)) if recipe.usr_dir else []
    sources = (file.read_text(errors="replace") for file in files)
    return any("decode_hparams" in source and _reads(source, name) for source in sources)


def _reads(source: str, name: str, owner: str = "") -> bool:
    return bool(re.search(rf"""{owner}(\.{name}\b|(\.get\(|, *)["']{name}["'])""", source))


def _uses(function: Any, argument: str) -> bool:
    """Whether it reads that argument, or all of those that it does not name. In doubt, it does."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return True
    parameters = inspect.signature(function).parameters
    rest = {name for name, known in parameters.items() if known.kind is known.VAR_KEYWORD}
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return bool(read & ({argument, "locals"} if argument in parameters else rest))


def _flags(recipe: Recipe, problem: Any) -> Iterator[Idle]:
    """Some of T2T's problems define flags. A problem of the user's may call on any of them."""
    modules = {owner.__module__ for owner in type(problem).__mro__}
    if not type(problem).__module__.startswith(("tensor2tensor.", "t2tflow.")):
        return
    for name, value in recipe.flags.items():
        module = tf.flags.FLAGS.find_module_defining_flag(name, "")
        if module.startswith("tensor2tensor.data_generators.") and module not in modules:
            reason = f"it belongs to the problems in {module}, and not to {recipe.problem}"
            yield Idle("trainer flag", name, value, reason)
