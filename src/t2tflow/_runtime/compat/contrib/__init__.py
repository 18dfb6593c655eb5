"""Supplies `tf.contrib` from the parts that moved elsewhere or are reimplemented here.

Using any other part raises an error that names it.
"""

import functools
from types import ModuleType, SimpleNamespace
from typing import Any

import tensorflow.compat.v1 as tf
import tf_slim
from tensorflow.python.ops import summary_ops_v2
from tf_slim import layers as slim_layers
from tf_slim.nets import resnet_utils, resnet_v1, resnet_v2
from tf_slim.ops import arg_scope, variables

from ..missing import Missing
from ..scoped_imports import substitute_imports
from . import attention, cells, eager, image, metrics, optimizers

# The accessors in T2T's `utils.contrib` that have no TensorFlow 2 branch, or a poor one.
_ACCESSORS = (
    "cluster_resolver",
    "distribute",
    "eager",
    "framework",
    "image",
    "layers",
    "metrics",
    "mixed_precision",
    "nn",
    "opt",
    "rnn",
    "seq2seq",
    "summary",
    "tfprof",
    "tpu",
    "training",
    "util",
)


def _public_attributes(module: ModuleType) -> dict[str, Any]:
    """Return the module's attributes whose names do not start with an underscore."""
    return {name: value for name, value in vars(module).items() if name[0] != "_"}


def _select_attributes(module: Any, *names: str) -> dict[str, Any]:
    """Return the named attributes of a module, by name."""
    return {name: getattr(module, name) for name in names}


def _contrib_contents() -> dict[str, Any]:
    """Return the contents of `tf.contrib`, with nested dictionaries for its submodules."""
    from tensor2tensor.utils import hparam

    layers = _public_attributes(tf_slim) | _public_attributes(slim_layers)
    nets = {"resnet_utils": resnet_utils, "resnet_v1": resnet_v1, "resnet_v2": resnet_v2}
    return {
        "distributions": _public_attributes(tf.distributions),
        "eager": eager.ATTRIBUTES | {"python": {"tfe": eager.ATTRIBUTES}},
        "framework": {
            **_public_attributes(variables),
            **_select_attributes(arg_scope, "add_arg_scope", "arg_scope", "current_arg_scope"),
            **_select_attributes(tf, "argsort", "name_scope", "nest", "sort"),
            **_select_attributes(
                tf.train, "init_from_checkpoint", "list_variables", "load_checkpoint"
            ),
            "get_name_scope": lambda: tf.get_default_graph().get_name_scope(),
        },
        "image": _select_attributes(image, "translate"),
        "layers": layers | {"python": {"layers": _public_attributes(slim_layers)}},
        "metrics": {"streaming_pearson_correlation": metrics.streaming_pearson_correlation},
        "nn": {
            "nth_element": lambda input, n, reverse=False: tf.raw_ops.NthElement(
                input=input, n=n, reverse=reverse
            )
        },
        "opt": _select_attributes(optimizers, "AdamWOptimizer", "LazyAdamOptimizer"),
        "rnn": _public_attributes(tf.nn.rnn_cell)
        | _select_attributes(cells, "LayerNormBasicLSTMCell"),
        "seq2seq": _select_attributes(
            attention, "AttentionWrapper", "BahdanauAttention", "LuongAttention"
        ),
        "slim": _public_attributes(tf_slim) | {"nets": nets, "python": {"slim": {"nets": nets}}},
        "summary": _select_attributes(summary_ops_v2, "histogram", "image", "scalar"),
        "training": {"HParams": hparam.HParams},
        "util": {"constant_value": tf.get_static_value},
    }


def _build_module(name: str, contents: dict[str, Any]) -> Missing:
    """Turn nested dictionaries into a module stand-in whose other attributes are `Missing`."""
    submodules = {
        key: _build_module(f"{name}.{key}", part)
        for key, part in contents.items()
        if isinstance(part, dict) and key.islower()
    }
    return Missing(name, **contents | submodules)


@functools.cache
def namespace() -> Missing:
    """Return the object that serves as `tf.contrib` for T2T and for users' code."""
    return _build_module("tf.contrib", _contrib_contents())


def install() -> None:
    """Point T2T's `utils.contrib` accessors and its `tensorflow.contrib` imports at `namespace`."""
    from tensor2tensor.utils import contrib

    def accessor(name: str) -> Any:
        return lambda *_message, **_named: getattr(namespace(), name)

    vars(contrib).update({name: accessor(name) for name in _ACCESSORS}, tfe=accessor("eager"))
    substitute_imports("tensor2tensor", {"tensorflow.contrib": namespace()})

    from tensor2tensor.utils import optimize

    # With `is_tf2` set, T2T would use the Keras optimizer API on its TensorFlow 1 optimizers.
    optimize.contrib = SimpleNamespace(**{**vars(contrib), "is_tf2": False})
