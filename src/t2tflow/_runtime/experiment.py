"""T2T's own experiment, set up as `t2t-trainer` sets it up."""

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
_FIXED_BY_THE_FIRST_SESSION = {
    "inter_op_parallelism_threads",
    "intra_op_parallelism_threads",
    "worker_gpu_memory_fraction",
}


@dataclass(frozen=True)
class Experiment:
    model: str
    hparams: Any
    decode_hparams: Any
    config: Any
    estimator: Any
    train_spec: Any
    eval_spec: Any

    @property
    def problem(self) -> Any:
        return self.hparams.problem

    def model_spec(self, features: Any, labels: Any, mode: str) -> Any:
        """Add the model to the default graph."""
        return self.estimator.model_fn(features, labels, mode, self.config)


def _make_room(request: ModelRequest) -> None:
    """T2T allows any answer the same 100 tokens more than its input. A user's own limit stays."""
    given = FLAGS.decode_hparams
    is_set = re.search(r"\b(extra_length|force_decode_length)\b", given)
    if not is_set and request.room_for_answers > decoding.decode_hparams().extra_length:
        FLAGS.decode_hparams = f"extra_length={request.room_for_answers},{given}".removesuffix(",")


def make_experiment(request: ModelRequest) -> Experiment:
    registries.load(request.recipe)
    FLAGS.data_dir, FLAGS.output_dir = str(request.shards), str(request.local_output)
    FLAGS.worker_gpu = request.gpus
    hparams = registries.make_hparams(request.recipe)
    if FLAGS.gpu_automatic_mixed_precision:
        hparams.gpu_automatic_mixed_precision = True
    # T2T must take this for a single machine: variables are placed on a cluster from outside.
    with patch.dict(os.environ, TF_CONFIG="{}"):
        config = t2t_trainer.create_run_config(hparams)
    config.session_config.isolate_session_state = False
    if _FIXED_BY_THE_FIRST_SESSION & request.recipe.flags.keys():
        tf.Session(graph=tf.Graph(), config=config.session_config).close()
    _make_room(request)
    made = t2t_trainer.create_experiment_fn()(config, hparams)
    return Experiment(
        FLAGS.model,
        hparams,
        made._decode_hparams,
        config,
        made._estimator,
        made._train_spec,
        made._eval_spec,
    )
