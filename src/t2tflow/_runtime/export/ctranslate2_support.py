"""What CTranslate2 cannot express."""

from collections.abc import Iterator
from typing import Any

from tensor2tensor.data_generators.problem import Problem
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.models.transformer import Transformer
from tensor2tensor.utils import registry

from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import live_encoders
from t2tflow._runtime.problems.translate import Translate

_OFF = (False, None, "")
_EXPRESSIBLE: dict[str, tuple[Any, ...]] = {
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
_DECODING_OFF = ("force_decode_length", "skip_eos_postprocess")
# What comes before and after each sublayer, without dropout: layer norm first, or last.
NORM_FIRST, NORM_LAST = ("n", "a"), ("", "an")
_EMBEDDED = (ModalityType.SYMBOL, ModalityType.SYMBOL_WEIGHTS_ALL)


def layer_steps(hparams: Any) -> tuple[str, ...]:
    sequences = (hparams.layer_preprocess_sequence, hparams.layer_postprocess_sequence)
    return tuple(sequence.replace("none", "").replace("d", "") for sequence in sequences)


def find_obstacle(experiment: Experiment, model: str, interface: Interface) -> str | None:
    """As a clause that can follow "since"."""
    model_class = registry.model(model)
    if model_class is not Transformer:
        if issubclass(model_class, Transformer):
            return f"{model} is a subclass of T2T's transformer, and may compute something else"
        return f"its model is {model}, and only transformer converts"
    return next(_in_problem(experiment, interface), None) or next(_in_hparams(experiment), None)


def _in_problem(experiment: Experiment, interface: Interface) -> Iterator[str]:
    modalities = experiment.hparams.problem_hparams.modality
    if not modalities.keys() <= {"inputs", "targets"} or any(
        kind not in _EMBEDDED for kind in modalities.values()
    ):
        yield "it is neither a translator nor a language model"
    usual = (Problem.preprocess_example, Translate.preprocess_example)
    if type(experiment.problem).preprocess_example not in usual:
        yield "its problem prepares examples in a way of its own"
    source = live_encoders(experiment).get("inputs")
    if interface.takes == "text" and getattr(source, "num_reserved_ids", 1) < 1:
        yield "its inputs may hold the id 0, which T2T takes for padding"


def _in_hparams(experiment: Experiment) -> Iterator[str]:
    hparams, values = experiment.hparams, experiment.hparams.values()
    odd = [name for name, fine in _EXPRESSIBLE.items() if values.get(name, fine[0]) not in fine]
    odd += [name for name in ("bottom", "top", "name") if hparams.get(name)]
    channels = ("attention_key_channels", "attention_value_channels")
    odd += [name for name in channels if hparams.get(name, 0) not in (0, hparams.hidden_size)]
    if layer_steps(hparams) not in (NORM_FIRST, NORM_LAST):
        odd += ["layer_preprocess_sequence", "layer_postprocess_sequence"]
    if hparams.self_attention_type == "dot_product_relative" and hparams.pos not in ("none", None):
        odd += ["self_attention_type", "pos"]
    settings = [f"{name}={_shown(hparams.get(name))}" for name in dict.fromkeys(odd)]
    settings += [f"{name}=True" for name in _DECODING_OFF if experiment.decode_hparams.get(name)]
    if settings:
        yield f"CTranslate2 cannot express {' with '.join(settings)}"


def _shown(value: object) -> object:
    return "a function" if isinstance(value, dict) else value
