"""What makes the runtime faster than Tensor2Tensor on its own. `--no-tuning` turns it off.

Each module replaces one thing. `sessions` and `precision` serve `--xla` and `--mixed-precision`,
which apply with or without the rest.
"""

import os
import platform

from t2tflow._config.recipe import Speed
from t2tflow._config.requests import UNTUNED, Request, Train

_speed = Speed(tuned=False)


def is_on() -> bool:
    return _speed.tuned


def before_imports() -> None:
    """Choose what TensorFlow reads as it starts."""
    # Otherwise the first session takes nearly all of a GPU's memory.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    # TensorFlow leaves oneDNN off on most of AMD's processors, though it is faster there too.
    if UNTUNED not in os.environ and platform.machine() == "x86_64":
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def install(request: Request) -> None:
    """Tune TensorFlow and Tensor2Tensor, which have been imported, for `request`."""
    global _speed
    recipe = getattr(request, "recipe", None)
    _speed = recipe.speed if recipe else Speed(tuned=UNTUNED not in os.environ)
    if recipe is None:
        return
    from t2tflow._runtime.speedups import beams, data, layers, loss, precision, subwords

    if isinstance(request, Train):
        precision.install_sessions(_speed)
        if _speed.mixed_precision:
            precision.install_precision()
    if not _speed.tuned:
        return
    on_cpu = not getattr(request, "gpus", 0)
    subwords.install()
    data.install_examples()
    layers.install_projection()
    # A GPU may need batches faster than one thread reads them.
    data.install_reading(one_thread=on_cpu)
    if not isinstance(request, Train):
        layers.install_embeddings()
        beams.install()
        return
    layers.install_normalization()
    # Its sums over the vocabulary could overflow 16 bits.
    if not _speed.mixed_precision:
        loss.install()
    if on_cpu:
        layers.install_dropout()
