"""Compatibility patches that let the unmodified Tensor2Tensor 1.15.7 run on TensorFlow 2.

The docs call these patches the bridge. `install` must run before anything imports Tensor2Tensor.
"""

import functools
import importlib
from collections.abc import Sequence

# The patches, in the order in which they are installed. Each is a module of this package that has
# an `install` function and gives its reason in its docstring. To drop a patch, delete its line.
PATCHES = (
    "tensorflow_v1",
    "slim",
    "autograph",
    "removed_names",
    "float_shapes",
    "softmax",
    "globbing",
    "estimator",
    "absent_packages",
    "probability",
    "contrib",
    "deferred_problems",
    "late_models",
    "t2t_slips",
    "cpu_count",
    "autotuning",
)
# These suffice for a request that does not use Tensor2Tensor.
TENSORFLOW_PATCHES = PATCHES[:1]


@functools.cache
def _install_once(patch: str) -> None:
    """Import the module named `patch` and call its `install`, at most once in a process."""
    importlib.import_module(f"{__name__}.{patch}").install()


def install(patches: Sequence[str] = PATCHES) -> None:
    """Install the patches, which import TensorFlow in 1.x mode and prepare it for Tensor2Tensor."""
    for patch in patches:
        _install_once(patch)
