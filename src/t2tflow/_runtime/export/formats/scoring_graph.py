"""Writes the scoring graph, which computes token probabilities with the SavedModel's variables.

It lets the TensorFlow engine score texts and search with any beam size. It is a separate file, so
that a server that only decodes does not have to load it.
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
from t2tflow._inference.engines.base import DecodingOptions
from t2tflow._inference.engines.saved_graphs import VARIABLES_PREFIX, load_scoring_graph
from t2tflow._inference.engines.tensorflow_engine import TensorFlowEngine
from t2tflow._inference.model import Model, require_results
from t2tflow._records.exports import SCORING_GRAPH, Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.graph import ServingGraph, make_init_op
from t2tflow._runtime.export.held_out import probe_pairs
from t2tflow._runtime.export.interface import find_interface, new_serving_graph, problem_encoders
from t2tflow._storage import as_local_path


def write(graph: ServingGraph, request: WriteExport) -> None:
    """Add the scoring graph to the export of a text-generating model, if it passes a test run."""
    experiment = graph.experiment
    export = as_local_path(request.export_dir)
    interface = find_interface(experiment)
    model_class = registry.model(request.recipe.model)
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
        file.write_bytes(_build_meta_graph(experiment, model_class).SerializeToString())
        scorer = load_scoring_model(experiment, interface, file, export / VARIABLES_PREFIX)
        np.asarray_chkfinite(require_results(scorer.score(probe_pairs(experiment, interface)[:1])))
    except OSError:
        raise
    except Exception:
        # A model may work in ways that this graph cannot, and the export serves without it.
        traceback.print_exc()
        file.unlink(missing_ok=True)


def load_scoring_model(
    experiment: Experiment, interface: Interface, file: Path, weights: Path
) -> Model:
    """Return a model that can only score, from a scoring graph's file and a checkpoint prefix."""
    graph = load_scoring_graph(file, weights, 0, trust_code=True)
    engine = TensorFlowEngine(
        interface,
        DecodingOptions.from_hparams(experiment.decode_hparams.values()),
        graph,
        lambda: graph,
    )
    return Model(Codec(interface, problem_encoders(experiment)), engine, 1)


def _build_meta_graph(experiment: Experiment, model_class: Any) -> Any:
    """Build the scoring graph, and return it as a `MetaGraphDef`.

    Its signature takes serialized examples and target ids. It returns the log-probability of each
    target token, and the `count` most likely tokens at the last position.
    """
    with new_serving_graph(experiment) as receiver:
        targets = tf.placeholder(tf.int32, [None, None])
        count = tf.placeholder_with_default(1, [])
        # In PREDICT mode, T2T would compute the logits of the last position only.
        model = model_class(
            experiment.hparams,
            tf.estimator.ModeKeys.EVAL,
            decode_hparams=experiment.decode_hparams,
        )
        logits, _ = model({**receiver.features, "targets": targets[:, :, None, None]})
        logits = tf.cast(tf.squeeze(logits, [2, 3]), tf.float32)

        last_log_probs = tf.nn.log_softmax(logits[:, -1])
        top_k = tf.nn.top_k(last_log_probs, tf.minimum(count, tf.shape(last_log_probs)[1]))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=targets, logits=logits)
        signature = tf.saved_model.predict_signature_def(
            {**receiver.receiver_tensors, "targets": targets, "count": count},
            {
                "log_probabilities": -losses,
                "last_ids": top_k.indices,
                "last_log_probabilities": top_k.values,
            },
        )

        saver_def = tf.train.Saver().as_saver_def()
        init_op = make_init_op()
        meta_graph = tf.train.export_meta_graph(
            saver_def=saver_def, collection_list=[], clear_devices=True
        )
    meta_graph.signature_def["scoring"].CopyFrom(signature)
    meta_graph.collection_def["start_up"].node_list.value.append(init_op.name)
    return meta_graph
