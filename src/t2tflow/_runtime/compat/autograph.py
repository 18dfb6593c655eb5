"""Keeps AutoGraph off until a model turns out to need it.

Keras has AutoGraph rewrite each layer's `call` and everything that it calls. That takes tens of
seconds in every process, and changes nothing in code that was written for graphs. TensorFlow 1.15
ran AutoGraph too, so a user's model may branch on a tensor in plain Python. The process of such a
model restarts with `ENABLE_VARIABLE` set.
"""

import os
from typing import Any

ENABLE_VARIABLE = "T2TFLOW_AUTOGRAPH"


def needs_restart_with_autograph(error: BaseException) -> bool:
    """Return True if AutoGraph is off and `error` comes from using a tensor as a Python value."""
    # Keras raises a TypeError while it handles TensorFlow's error.
    error_types = {type(exception).__name__ for exception in (error, error.__context__)}
    return ENABLE_VARIABLE not in os.environ and "OperatorNotAllowedInGraphError" in error_types


def install() -> None:
    """Turn AutoGraph's conversion into a no-op, unless `ENABLE_VARIABLE` is set."""
    import tensorflow as tf
    from tensorflow.python.autograph.impl import api

    def unconverted(function: Any, *_args: Any, **_kwargs: Any) -> Any:
        return function

    if ENABLE_VARIABLE not in os.environ:
        api.tf_convert = tf.__internal__.autograph.tf_convert = unconverted
