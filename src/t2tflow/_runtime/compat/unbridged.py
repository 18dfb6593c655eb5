"""Lists T2T's problems, models and hparams sets that cannot run here, and what each lacks."""

import functools
import re
from importlib import resources

from tensor2tensor.utils import misc_utils, registry

# Maps each missing dependency to the modules of `tensor2tensor.models` that need it. T2T imports
# some of them only on TensorFlow 1, so their registered names are read from the source text.
_MODULES_BY_DEPENDENCY = {
    "mesh_tensorflow": (
        "mtf_image_transformer",
        "mtf_resnet",
        "mtf_transformer",
        "mtf_transformer2",
        "research/moe_experiments",
        "research/multiquery_paper",
    ),
    "gym": ("research/rl",),
    "tensorflow_gan": ("video/savp",),
    "tf.contrib.rnn.ConvLSTMCell": ("video/basic_recurrent", "video/sv2p"),
    "tf.contrib.slim.nets.vgg": ("video/epva",),
}
# These models fail on TensorFlow 1 too. They are not listed, but users' code may build on them.
BROKEN_IN_T2T = (
    "autoencoder_stacked",
    "imagetransformer_moe",
    "next_frame_base",
    "transformer_revnet",
)
_GYM_PROBLEMS_MODULE = "tensor2tensor.data_generators.gym_env"
_REGISTRATION_PATTERNS = {
    "models": r"@registry\.register_model\s+class (\w+)",
    "hparams-sets": r"@registry\.register_hparams\s+def (\w+)",
}


@functools.cache
def missing_dependencies(kind: str) -> dict[str, str]:
    """Map each name that cannot run to the package or `tf.contrib` part that it needs.

    `kind` is "models", "problems" or "hparams-sets".
    """
    if kind == "problems":
        names = registry.list_base_problems()
        return {
            name: "gym"
            for name in names
            if registry.base_problem(name).__module__ == _GYM_PROBLEMS_MODULE
        }

    dependencies: dict[str, str] = {}
    for dependency, modules in _MODULES_BY_DEPENDENCY.items():
        for module in modules:
            source = (resources.files("tensor2tensor") / f"models/{module}.py").read_text()
            for name in re.findall(_REGISTRATION_PATTERNS[kind], source):
                dependencies.setdefault(misc_utils.camelcase_to_snakecase(name), dependency)
    return dependencies
