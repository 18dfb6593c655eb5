"""TensorFlow with the behaviour of 1.15: graphs, reference variables and Keras 2 layers."""

import os

from t2tflow._inference.engines.saved_graphs import import_tensorflow


def install() -> None:
    # Keras 3 has no `tf.layers`, which every Tensor2Tensor model is built from.
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import_tensorflow().disable_v2_behavior()
