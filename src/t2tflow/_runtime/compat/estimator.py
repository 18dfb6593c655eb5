"""Restores `tf.estimator`, which TensorFlow dropped, from its last separate release."""

import importlib
import sys
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.python.util import tf_export

from .missing import Missing


def _add_fake_module(name: str, **attributes: Any) -> None:
    """Create an importable module with the given attributes. Any other attribute is `Missing`."""
    module = ModuleType(name)
    vars(module).update(attributes, __getattr__=Missing(name).__getattr__)
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    setattr(importlib.import_module(parent), child, module)


def install() -> None:
    """Supply the internals that `tensorflow_estimator` imports, and attach it as `tf.estimator`."""
    # The estimator package imports these from TensorFlow, which has since removed them.
    # The two functions only matter to distribution strategies, which T2T cannot use here.
    _add_fake_module(
        "tensorflow.python.distribute.estimator_training",
        init_run_config=lambda _config, _tf_config: None,
        should_run_distribute_coordinator=lambda _config: False,
    )
    for name in ("session_support", "tpu_embedding", "tpu_embedding_gradient"):
        _add_fake_module(f"tensorflow.python.tpu.{name}")

    tf_export.ESTIMATOR_API_NAME = "estimator"
    tf_export.API_ATTRS.setdefault(
        "estimator", tf_export._Attributes("_estimator_api_names", "_estimator_api_constants")
    )
    tf_export.API_ATTRS_V1.setdefault(
        "estimator", tf_export._Attributes("_estimator_api_names_v1", "_estimator_api_constants_v1")
    )

    from tensorflow_estimator.python.estimator.api._v1 import estimator

    tf.estimator = tf.compat.v1.estimator = estimator
