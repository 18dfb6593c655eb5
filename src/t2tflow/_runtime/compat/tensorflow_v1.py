"""Gives TensorFlow the behaviour of 1.15: graph mode, reference variables and Keras 2 layers."""

import os

from t2tflow._inference.engines.saved_graphs import import_tensorflow


def install() -> None:
    """Select Keras 2, import TensorFlow and disable its 2.x behaviour."""
    # Keras 3 has no `tf.layers`, which every Tensor2Tensor model is built from.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import_tensorflow().disable_v2_behavior()
