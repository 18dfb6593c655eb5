"""Decides whether a model can be converted to CTranslate2, and if not, why."""

from collections.abc import Iterator
from typing import Any

from tensor2tensor.data_generators.problem import Problem
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.models.transformer import Transformer
from tensor2tensor.utils import registry

from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.problems.translate import Translate

_OFF = (False, None, "")
# The values of each hparam that CTranslate2 can reproduce.
_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "activation_dtype": ("float32",),
    "weight_dtype": ("float32",),
    "attention_variables_3d": _OFF,
    "causal_decoder_self_attention": (True,),
    "ffn_layer": ("dense_relu_dense", "conv_hidden_relu"),
    "hard_attention_k": _OFF,
    "norm_type": ("layer",),
    "num_area_layers": _OFF,
    "pos": ("timing", "emb", "none", None),
    "prepend_mode": ("none",),
    "proximity_bias": _OFF,
    "self_attention_type": ("dot_product", "dot_product_relative"),
    "split_to_length": _OFF,
    "unidirectional_encoder": _OFF,
}
_UNSUPPORTED_DECODE_FLAGS = ("force_decode_length", "skip_eos_postprocess")
_SUPPORTED_MODALITIES = (ModalityType.SYMBOL, ModalityType.SYMBOL_WEIGHTS_ALL)
# The supported results of `layer_process_sequences`: layer norm before a sublayer, or after it.
PRE_NORM = ("n", "a")
POST_NORM = ("", "an")


def layer_process_sequences(hparams: Any) -> tuple[str, ...]:
    """Return T2T's steps before and after each sublayer, leaving out dropout.

    In each of the two strings, "n" is layer normalization and "a" adds the residual.
    """
    sequences = (hparams.layer_preprocess_sequence, hparams.layer_postprocess_sequence)
    return tuple(sequence.replace("none", "").replace("d", "") for sequence in sequences)


def why_not_convertible(experiment: Experiment, model: str, interface: Interface) -> str | None:
    """Return why CTranslate2 cannot run the model, or None if it can.

    The reason is a clause that can follow the word "since".
    """
    model_class = registry.model(model)
    if model_class is not Transformer:
        if issubclass(model_class, Transformer):
            return f"{model} is a subclass of T2T's transformer, and may compute something else"
        return f"its model is {model}, and only transformer has the faster engine"

    if reason := _why_problem_is_unsupported(experiment, interface):
        return reason
    if settings := list(_unsupported_settings(experiment)):
        return f"CTranslate2 cannot express {' with '.join(settings)}"
    return None


def _why_problem_is_unsupported(experiment: Experiment, interface: Interface) -> str | None:
    """Return why CTranslate2 cannot handle the experiment's problem, or None if it can."""
    modalities = experiment.hparams.problem_hparams.modality
    has_other_features = not modalities.keys() <= {"inputs", "targets"}
    if has_other_features or any(kind not in _SUPPORTED_MODALITIES for kind in modalities.values()):
        return "it is neither a translator nor a language model"

    standard_preprocessing = (Problem.preprocess_example, Translate.preprocess_example)
    if type(experiment.problem).preprocess_example not in standard_preprocessing:
        return "its problem has a custom preprocess_example"

    input_encoder = problem_encoders(experiment).get("inputs")
    if interface.takes == "text" and getattr(input_encoder, "num_reserved_ids", 1) < 1:
        return "its inputs may hold the id 0, which T2T treats as padding"
    return None


def _unsupported_settings(experiment: Experiment) -> Iterator[str]:
    """Yield `NAME=VALUE` for each hparam or decode hparam that CTranslate2 cannot reproduce."""
    hparams = experiment.hparams
    values = hparams.values()
    names = [
        name
        for name, supported in _SUPPORTED_VALUES.items()
        if name in values and values[name] not in supported
    ]
    names += [name for name in ("bottom", "top", "name") if hparams.get(name)]
    channels = ("attention_key_channels", "attention_value_channels")
    names += [name for name in channels if hparams.get(name, 0) not in (0, hparams.hidden_size)]
    if layer_process_sequences(hparams) not in (PRE_NORM, POST_NORM):
        names += ["layer_preprocess_sequence", "layer_postprocess_sequence"]
    if hparams.self_attention_type == "dot_product_relative" and hparams.pos not in ("none", None):
        names += ["self_attention_type", "pos"]

    for name in dict.fromkeys(names):
        value = hparams.get(name)
        # The hparams `bottom`, `top` and `name` are dictionaries of functions.
        yield f"{name}={'a function' if isinstance(value, dict) else value}"
    for name in _UNSUPPORTED_DECODE_FLAGS:
        if experiment.decode_hparams.get(name):
            yield f"{name}=True"
