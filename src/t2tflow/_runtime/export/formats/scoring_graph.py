"""A second graph on the SavedModel's variables, which gives the probabilities of tokens.

It lets the TensorFlow engine score texts, and search with any beam. It lies apart, so that those
who only decode do not have to load it.
"""

import traceback
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.utils import registry
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._config.requests import WriteExport
from t2tflow._inference.codec import Codec
from t2tflow._inference.engines.base import Decoding
from t2tflow._inference.engines.saved_graphs import VARIABLES, load_scoring_graph
from t2tflow._inference.engines.tensorflow_engine import TensorFlowEngine
from t2tflow._inference.model import Model, accepted
from t2tflow._records.exports import SCORING_GRAPH, Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.graph import ServingGraph, start_up_op
from t2tflow._runtime.export.held_out import probe_pairs
from t2tflow._runtime.export.interface import find_interface, live_encoders, serving_inputs
from t2tflow._storage import on_disk


def write(model: ServingGraph, request: WriteExport) -> None:
    experiment, export = model.experiment, on_disk(request.export_dir)
    interface, model_class = find_interface(experiment), registry.model(request.recipe.model)
    if (
        interface is None
        or interface.gives_labels
        or interface.takes == "image"
        or model_class.infer is not T2TModel.infer
        or experiment.hparams.get("prepend_mode", "none") != "none"
    ):
        return
    file = export / SCORING_GRAPH
    try:
        file.write_bytes(_build(experiment, model_class).SerializeToString())
        scorer = scoring_model(experiment, interface, file, export / VARIABLES)
        np.asarray_chkfinite(accepted(scorer.score(probe_pairs(experiment, interface)[:1])))
    except OSError:
        raise
    except Exception:
        # Models are free to work in other ways, and the export serves without this.
        traceback.print_exc()
        file.unlink(missing_ok=True)


def scoring_model(experiment: Experiment, interface: Interface, file: Path, weights: Path) -> Model:
    """A model that can only score."""
    graph = load_scoring_graph(file, weights, 0, trust_code=True)
    engine = TensorFlowEngine(
        interface, Decoding.of(experiment.decode_hparams.values()), graph, lambda: graph
    )
    return Model(Codec(interface, live_encoders(experiment)), engine, 1)


def _build(experiment: Experiment, model_class: Any) -> Any:
    with serving_inputs(experiment) as receiver:
        targets = tf.placeholder(tf.int32, [None, None])
        count = tf.placeholder_with_default(1, [])
        # When it predicts, T2T computes the logits of the last place only.
        model = model_class(
            experiment.hparams,
            tf.estimator.ModeKeys.EVAL,
            decode_hparams=experiment.decode_hparams,
        )
        logits, _ = model({**receiver.features, "targets": targets[:, :, None, None]})
        logits = tf.cast(tf.squeeze(logits, [2, 3]), tf.float32)
        last = tf.nn.log_softmax(logits[:, -1])
        likeliest = tf.nn.top_k(last, tf.minimum(count, tf.shape(last)[1]))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits)
        signature = tf.saved_model.predict_signature_def(
            {**receiver.receiver_tensors, "targets": targets, "count": count},
            {
                "log_probabilities": -losses,
                "last_ids": likeliest.indices,
                "last_log_probabilities": likeliest.values,
            },
        )
        saver, start_up = tf.train.Saver().as_saver_def(), start_up_op()
        stored = tf.train.export_meta_graph(saver_def=saver, collection_list=[], clear_devices=True)
    stored.signature_def["scoring"].CopyFrom(signature)
    stored.collection_def["start_up"].node_list.value.append(start_up.name)
    return stored
