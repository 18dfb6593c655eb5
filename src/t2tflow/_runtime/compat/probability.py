"""Replaces TensorFlow Probability inside T2T with TensorFlow's own `tf.distributions`.

The real package has dropped the API that T2T calls, and takes seconds to import.
"""

import tensorflow.compat.v1 as tf

from .missing import Missing
from .scoped_imports import substitute_imports

_PACKAGE = "tensorflow_probability"
_PROVIDED_NAMES = (
    "Bernoulli",
    "Beta",
    "Categorical",
    "Multinomial",
    "Normal",
    "Uniform",
    "kl_divergence",
)


def install() -> None:
    """Make T2T's imports of `tensorflow_probability` return the stand-in."""
    provided = {name: getattr(tf.distributions, name) for name in _PROVIDED_NAMES}
    stand_in = Missing(_PACKAGE, distributions=Missing(f"{_PACKAGE}.distributions", **provided))
    substitute_imports("tensor2tensor", {_PACKAGE: stand_in})
