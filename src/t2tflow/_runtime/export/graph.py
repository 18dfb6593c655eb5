"""T2T's serving graph, with a checkpoint's weights.

A classifier's answer with each label's logit, which T2T's decoding does not keep.

Whether the limit on an answer's length decided a beam search, which T2T does not say.

T2T prefers any answer that has ended to one that has not. So a limit that is too low often shows as
a stump with a proper end, and not as an answer without one.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.utils import beam_search as t2t
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._inference.codec import Codec
from t2tflow._inference.engines.base import Decoding
from t2tflow._inference.engines.saved_graphs import Graph, as_graph
from t2tflow._inference.engines.tensorflow_engine import TensorFlowEngine
from t2tflow._inference.model import Model
from t2tflow._records.exports import Interface
from t2tflow._runtime import speedups
from t2tflow._runtime.checkpoint_files import read_values, value_for
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import live_encoders, serving_inputs
from t2tflow._runtime.speedups.beams import OPEN_LOG_PROBS, t2t_search


@contextmanager
def keeping_logits() -> Iterator[dict[str, Any]]:
    """Gains `logits` if a classifier is built in the block, unless it infers its own way."""
    found: dict[str, Any] = {}
    t2t_infer = T2TModel.infer

    def infer(model: Any, features: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_classifier = model._problem_hparams.modality["targets"] == ModalityType.CLASS_LABEL
        if not is_classifier or not model.has_input or type(model).infer is not infer:
            return t2t_infer(model, features, *args, **kwargs)

        # T2T's loop would take this one step, from a target of zero.
        def one_step(*_args: object) -> dict[str, Any]:
            count = tf.shape(features["inputs"])[0]
            logits, _ = model({**features, "targets": tf.zeros([count, 1, 1, 1], tf.int32)})
            logits = tf.reshape(logits, [count, -1])
            found["logits"] = logits
            return {
                "outputs": tf.reshape(tf.argmax(logits, 1), [count, 1, 1, 1]),
                "scores": None,
                # For `export_extra_infer_outputs`.
                "logits": logits[:, None, None, None],
            }

        with patch.object(model, "_greedy_infer", one_step):
            return t2t_infer(model, features, *args, **kwargs)

    with patch.object(T2TModel, "infer", infer):
        yield found


@contextmanager
def noting_the_limit() -> Iterator[dict[str, Any]]:
    """Gains `cut` if one search is built in the block: true where an open beam led at the limit."""
    found: dict[str, Any] = {}
    searches: list[Any] = []
    installed = t2t.beam_search

    def search(*args: Any, **kwargs: Any) -> Any:
        result = _, scores, cache = installed(*args, **kwargs)
        given = inspect.signature(t2t_search).bind(*args, **kwargs).arguments
        is_ours = isinstance(cache, dict) and OPEN_LOG_PROBS in cache
        # T2T's last operation chooses between the scores of ended beams and those of open ones.
        leading = cache[OPEN_LOG_PROBS] if is_ours else scores.op.inputs[2][:, 0]
        penalty = tf.pow((5.0 + tf.to_float(given["decode_length"])) / 6.0, given["alpha"])
        searches.append(leading / penalty > scores[:, 0])
        return result

    with patch.object(t2t, "beam_search", search):
        yield found
    # A model's own way of decoding may search often, or within a loop.
    if len(searches) == 1 and searches[0].op._control_flow_context is None:
        found["cut"] = searches[0]


def start_up_op() -> Any:
    return tf.group(tf.local_variables_initializer(), tf.tables_initializer())


def model_on(
    graph: Graph, experiment: Experiment, interface: Interface, cut_at: int | None = None
) -> Model:
    """Answers as an export would, with the problem's own encoders."""
    decoding = Decoding.of(experiment.decode_hparams.values())
    engine = TensorFlowEngine(interface, decoding, graph, side_by_side=speedups.is_on())
    return Model(Codec(interface, live_encoders(experiment), cut_at), engine, decoding.beam_size)


class ServingGraph:
    def __init__(self, experiment: Experiment, checkpoint: Path) -> None:
        self.experiment = experiment
        with serving_inputs(experiment) as receiver:
            with keeping_logits() as of_labels, noting_the_limit() as cut:
                spec = experiment.model_spec(receiver.features, None, tf.estimator.ModeKeys.PREDICT)
            self.outputs = spec.export_outputs["serving_default"].outputs | cut
            self._logits = of_labels.get("logits")
            self.receivers = receiver.receiver_tensors
            self.session = tf.Session(config=experiment.config.session_config)
            values = read_values(checkpoint)
            # Feeding the initializers adds nothing to the graph that is exported.
            variables = tf.global_variables()
            feed = {v.initializer.inputs[1]: value_for(v, values) for v in variables}
            self.session.run([variable.initializer for variable in variables], feed)
            self.session.run(start_up_op())
        self.signatures: dict[str, Any] = {}
        self.set_temperature(1.0)
        self.run = as_graph(self.session, self.receivers, self.outputs)

    @property
    def gives_probabilities(self) -> bool:
        return self._logits is not None

    def set_temperature(self, temperature: float) -> None:
        """It is a constant of the graph, so whatever serves the export gives the same figures."""
        with self.session.graph.as_default():
            if self._logits is not None:
                self.outputs["probabilities"] = tf.nn.softmax(self._logits / temperature)
            default = tf.estimator.export.PredictOutput(self.outputs)
            self.signatures["serving_default"] = default.as_signature_def(self.receivers)
