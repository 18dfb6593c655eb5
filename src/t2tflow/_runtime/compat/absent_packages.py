"""Replaces packages that T2T imports for a few models, and that are absent or broken here.

Inside T2T, importing one of them gives a `Missing` stand-in, since they do not work or are not
installed beside TensorFlow 2.
"""

from .missing import Missing
from .scoped_imports import substitute_imports

_ABSENT_PACKAGES = (
    "cv2",
    "dopamine",
    "googleapiclient",
    "jax",
    "kfac",
    "mesh_tensorflow",
    "oauth2client",
    "tensorflow_addons",
    "tensorflow_datasets",
    "tensorflow_gan",
    "tensorflow_hub",
)


def install() -> None:
    """Make T2T's imports of the absent packages return stand-ins."""
    stand_ins = {name: Missing(name) for name in _ABSENT_PACKAGES}
    # T2T registers and creates one gym environment at import. That environment fails on use.
    stand_ins["gym"] = Missing(
        "gym",
        envs=Missing("gym.envs", register=lambda **_spec: None),
        make=lambda *_args, **_kwargs: Missing("gym.Env"),
    )
    substitute_imports("tensor2tensor", stand_ins)
