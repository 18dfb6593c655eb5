"""Sets up T2T's experiment (hparams, estimator and input specs) as `t2t-trainer` does."""

import os
import re
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.bin import t2t_trainer
from tensor2tensor.utils import decoding

from t2tflow._config.requests import ModelRequest
from t2tflow._runtime import registries
from t2tflow._runtime.registries import FLAGS

# TensorFlow makes its thread pools and a GPU's allocator once, whatever later sessions ask for.
_FLAGS_FIXED_BY_FIRST_SESSION = {
    "inter_op_parallelism_threads",
    "intra_op_parallelism_threads",
    "worker_gpu_memory_fraction",
}
_LENGTH_HPARAM = re.compile(r"\b(extra_length|force_decode_length)\b")


@dataclass(frozen=True)
class Experiment:
    """The parts of a T2T experiment that training, evaluation and export use."""

    model: str
    """The model's registered name."""
    hparams: Any
    decode_hparams: Any
    config: Any
    """The estimator's `RunConfig`."""
    estimator: Any
    train_spec: Any
    eval_spec: Any
    has_given_length_limit: bool = False
    """Whether the user's decode hparams set the length of outputs."""

    @property
    def problem(self) -> Any:
        return self.hparams.problem

    def build_model(self, features: Any, labels: Any, mode: str) -> Any:
        """Add the model to the default graph, and return its `EstimatorSpec`."""
        return self.estimator.model_fn(features, labels, mode, self.config)


def make_experiment(request: ModelRequest) -> Experiment:
    """Load the request's recipe into T2T's global flags, and create its experiment."""
    registries.load_recipe(
        request.recipe,
        data_dir=str(request.shards),
        output_dir=str(request.local_output),
        worker_gpu=request.gpus,
    )
    hparams = registries.make_hparams(request.recipe)
    if FLAGS.gpu_automatic_mixed_precision:
        hparams.gpu_automatic_mixed_precision = True

    # T2T must see a single machine, because `distributed` places the variables on a cluster.
    with patch.dict(os.environ, TF_CONFIG="{}"):
        config = t2t_trainer.create_run_config(hparams)

    config.session_config.isolate_session_state = False
    if _FLAGS_FIXED_BY_FIRST_SESSION & request.recipe.flags.keys():
        tf.Session(graph=tf.Graph(), config=config.session_config).close()

    has_given_length_limit = bool(_LENGTH_HPARAM.search(FLAGS.decode_hparams))
    if not has_given_length_limit:
        _raise_extra_length(request)
    t2t_experiment = t2t_trainer.create_experiment_fn()(config, hparams)
    return Experiment(
        FLAGS.model,
        hparams,
        t2t_experiment._decode_hparams,
        config,
        t2t_experiment._estimator,
        t2t_experiment._train_spec,
        t2t_experiment._eval_spec,
        has_given_length_limit,
    )


def _raise_extra_length(request: ModelRequest) -> None:
    """Raise the decode hparam `extra_length` to what the data needs.

    By default, T2T allows every output only 100 tokens more than its input.
    """
    given = FLAGS.decode_hparams
    if request.min_decode_extra_length > decoding.decode_hparams().extra_length:
        FLAGS.decode_hparams = (
            f"extra_length={request.min_decode_extra_length},{given}".removesuffix(",")
        )
