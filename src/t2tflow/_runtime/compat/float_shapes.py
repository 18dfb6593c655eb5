"""Accepts a whole float such as 2.0 as a tensor dimension, as TensorFlow 1 did.

Code that was written for Python 2 computes sizes with `/`, which gives a float in Python 3.
"""

from typing import Any

from tensorflow.python.framework.tensor_shape import Dimension

_tf_init_dimension = Dimension.__init__


def _init_dimension(self: Any, value: Any) -> None:
    """Initialize a `Dimension`, converting a whole float to an integer first."""
    _tf_init_dimension(
        self, int(value) if isinstance(value, float) and value.is_integer() else value
    )


def install() -> None:
    """Patch the constructor of TensorFlow's `Dimension`."""
    Dimension.__init__ = _init_dimension
