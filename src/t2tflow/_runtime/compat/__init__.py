"""The bridge: what the unmodified Tensor2Tensor 1.15.7 needs to run on today's TensorFlow.

`install` must run before anything imports Tensor2Tensor.
"""

import functools
import importlib
from collections.abc import Sequence

# In order. Each is a module with its reason and an `install`. To drop one, delete its line.
PATCHES = (
    "tensorflow_v1",
    "slim",
    "autograph",
    "removed_names",
    "float_shapes",
    "softmax",
    "estimator",
    "absent_packages",
    "probability",
    "contrib",
    "deferred_problems",
    "late_models",
    "t2t_slips",
)
# These suffice for a request that does not use Tensor2Tensor.
TENSORFLOW_PATCHES = PATCHES[:1]


@functools.cache
def _apply(patch: str) -> None:
    importlib.import_module(f"{__name__}.{patch}").install()


def install(patches: Sequence[str] = PATCHES) -> None:
    """Import TensorFlow in its 1.x mode and prepare the way for Tensor2Tensor."""
    for patch in patches:
        _apply(patch)
