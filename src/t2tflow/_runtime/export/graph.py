"""Builds T2T's serving graph, and loads a checkpoint's weights into it.

The graph gains two outputs that T2T does not provide:

- `probabilities` has a classifier's probability for each label. T2T's decoding discards the logits.
  For a multi-label classifier, `outputs` then has a 1 for each label that applies.
- `cut` tells whether the length limit decided a beam search. T2T prefers any finished hypothesis to
  an unfinished one. So a limit that is too low often produces a short output that ends properly,
  and cannot be recognized by a missing EOS token.
"""

import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.utils import beam_search
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._config.statistics import Temperatures
from t2tflow._inference.codec import Codec
from t2tflow._inference.engines.base import LABEL_THRESHOLD, MIN_EXTRA_LENGTH, DecodingOptions
from t2tflow._inference.engines.saved_graphs import GraphRunner, make_graph_runner
from t2tflow._inference.engines.tensorflow_engine import TensorFlowEngine
from t2tflow._inference.model import Model, max_read_tokens
from t2tflow._records.exports import Interface
from t2tflow._runtime import speedups
from t2tflow._runtime.checkpoint_files import Values, read_values, stored_value
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.interface import (
    find_export_interface,
    new_serving_graph,
    problem_encoders,
)
from t2tflow._runtime.export.text_handling import limit_output_length, text_handler
from t2tflow._runtime.speedups.beams import OPEN_LOG_PROBS, t2t_search


class ServingGraph:
    """A session that holds a model's serving graph, with the weights of a checkpoint."""

    def __init__(self, experiment: Experiment, checkpoint: Path) -> None:
        self.experiment = experiment
        limit_output_length(experiment)
        with new_serving_graph(experiment) as receiver:
            with (
                _capture_class_logits() as captured,
                capture_truncation() as truncation,
                _length_limit_by_input(experiment, receiver.features),
            ):
                spec = experiment.build_model(
                    receiver.features, None, tf.estimator.ModeKeys.PREDICT
                )
            self.outputs = spec.export_outputs["serving_default"].outputs | truncation
            """The graph's output tensors, by name."""
            self._logits = captured.get("logits")
            self.inputs = receiver.receiver_tensors
            """The graph's input placeholders, by name."""

            self.session = tf.Session(config=experiment.config.session_config)
            self._variables = tf.global_variables()
            self.load(read_values(checkpoint))
            self.session.run(make_init_op())

        self.signatures: dict[str, Any] = {}
        """The signatures that the SavedModel will have, by name."""
        self.calibrate(None)
        self.run = make_graph_runner(self.session, self.inputs, self.outputs)
        """A function that takes the names of outputs and the inputs, and runs the graph."""

    @property
    def has_probabilities(self) -> bool:
        """Whether the model is a classifier whose graph outputs label probabilities."""
        return self._logits is not None

    @cached_property
    def interface(self) -> Interface | None:
        """What an export of this graph takes and gives, or None if no text can stand for that."""
        return find_export_interface(self.experiment, self.outputs["outputs"])

    def load(self, values: Values) -> None:
        """Set the graph's variables to `values`."""
        # Feeding the initializers adds nothing to the graph that is exported.
        feed = {v.initializer.inputs[1]: stored_value(v, values) for v in self._variables}
        self.session.run([variable.initializer for variable in self._variables], feed)

    def initial_values(self) -> Values:
        """Return new values for the graph's variables, as a run draws them before training."""
        return dict(self.session.run({v.op.name: v.initializer.inputs[1] for v in self._variables}))

    def calibrate(self, temperatures: Temperatures | None) -> None:
        """Set how a classifier's logits become probabilities, and rebuild the default signature.

        The values are constants in the graph, so every server gives the same probabilities.
        """
        with self.session.graph.as_default():
            if self._logits is not None:
                logits = self._logits / (temperatures.served if temperatures else 1.0)
                if getattr(self.experiment.problem, "has_label_sets", False):
                    probabilities = tf.sigmoid(
                        logits + (temperatures.offset if temperatures else 0)
                    )
                    self.outputs["outputs"] = tf.to_int32(probabilities > LABEL_THRESHOLD)
                else:
                    probabilities = tf.nn.softmax(logits)
                self.outputs["probabilities"] = probabilities
            default = tf.estimator.export.PredictOutput(self.outputs)
            self.signatures["serving_default"] = default.as_signature_def(self.inputs)


def model_from_graph(
    graph: GraphRunner, experiment: Experiment, interface: Interface, truncate_at: int | None = None
) -> Model:
    """Return a model that predicts with `graph` and the problem's encoders, as an export would.

    With `truncate_at`, a longer input is truncated to that many tokens instead of being refused.
    """
    decoding = DecodingOptions.from_hparams(experiment.decode_hparams.values())
    engine = TensorFlowEngine(interface, decoding, graph, concurrent_batches=speedups.is_enabled())
    codec = Codec(interface, problem_encoders(experiment), truncate_at)
    read_tokens = max_read_tokens(experiment.hparams.values())
    return Model(codec, engine, decoding.beam_size, text_handler(experiment), read_tokens)


def make_init_op() -> Any:
    """Return an op that initializes the default graph's local variables and lookup tables."""
    return tf.group(tf.local_variables_initializer(), tf.tables_initializer())


def _length_limit_by_input(experiment: Experiment, features: Any) -> AbstractContextManager[Any]:
    """Return a context in which T2T's search gets the limit of `extra_length_for` as a tensor."""
    decoding = DecodingOptions.from_hparams(experiment.decode_hparams.values())
    if not decoding.extra_length_ratio:
        return nullcontext()
    input_length = tf.cast(tf.shape(features["inputs"])[1], tf.float64)
    allowed = MIN_EXTRA_LENGTH + tf.to_int32(decoding.extra_length_ratio * input_length)
    extra_length = tf.minimum(decoding.extra_length, allowed)
    installed_infer = T2TModel.infer

    def infer(model: Any, *args: Any, **kwargs: Any) -> Any:
        return installed_infer(model, *args, **kwargs | {"decode_length": extra_length})

    return patch.object(T2TModel, "infer", infer)


@contextmanager
def _capture_class_logits() -> Iterator[dict[str, Any]]:
    """Yield a dictionary that gets the key `logits` if a classifier is built in the block.

    It stays empty for any other model, and for a classifier that overrides `infer`.
    """
    captured: dict[str, Any] = {}
    t2t_infer = T2TModel.infer

    def infer(model: Any, features: Any = None, *args: Any, **kwargs: Any) -> Any:
        is_classifier = model._problem_hparams.modality["targets"] == ModalityType.CLASS_LABEL
        if not is_classifier or not model.has_input or type(model).infer is not infer:
            return t2t_infer(model, features, *args, **kwargs)

        def infer_one_step(*_args: object) -> dict[str, Any]:
            """Take the single step that T2T's decoding loop would take, from a target of zero."""
            batch_size = tf.shape(features["inputs"])[0]
            logits, _ = model({**features, "targets": tf.zeros([batch_size, 1, 1, 1], tf.int32)})
            logits = tf.reshape(logits, [batch_size, -1])
            captured["logits"] = logits
            return {
                "outputs": tf.reshape(tf.argmax(logits, 1), [batch_size, 1, 1, 1]),
                "scores": None,
                # T2T exports this if the decode hparam `export_extra_infer_outputs` is set.
                "logits": logits[:, None, None, None],
            }

        with patch.object(model, "_greedy_infer", infer_one_step):
            return t2t_infer(model, features, *args, **kwargs)

    with patch.object(T2TModel, "infer", infer):
        yield captured


@contextmanager
def capture_truncation() -> Iterator[dict[str, Any]]:
    """Yield a dictionary that gets the key `cut` after a block that builds one beam search.

    The value is a boolean tensor. It is true for each input whose best unfinished beam scored
    higher at the length limit than the hypothesis that the search returned.
    """
    captured: dict[str, Any] = {}
    truncation_flags: list[Any] = []
    installed_search = beam_search.beam_search

    def search(*args: Any, **kwargs: Any) -> Any:
        result = installed_search(*args, **kwargs)
        _, scores, cache = result
        arguments = inspect.signature(t2t_search).bind(*args, **kwargs).arguments
        if isinstance(cache, dict) and OPEN_LOG_PROBS in cache:
            # The faster search in `speedups` returns the value in its cache.
            best_unfinished = cache[OPEN_LOG_PROBS]
        else:
            # T2T's last operation chooses between the scores of finished and unfinished beams.
            best_unfinished = scores.op.inputs[2][:, 0]
        penalty = tf.pow((5.0 + tf.to_float(arguments["decode_length"])) / 6.0, arguments["alpha"])
        truncation_flags.append(best_unfinished / penalty > scores[:, 0])
        return result

    with patch.object(beam_search, "beam_search", search):
        yield captured
    # A model with custom decoding may search several times, or within a loop.
    if len(truncation_flags) == 1 and truncation_flags[0].op._control_flow_context is None:
        captured["cut"] = truncation_flags[0]
