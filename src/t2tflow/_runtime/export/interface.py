"""Works out a model's interface: what its serving graph takes, and what it returns.

The problem's features decide most of it. But the problem cannot tell whether the output is token
ids, because a model's `infer` may return anything. So the graph of a model with custom decoding is
built, to inspect its output. An export may also give vectors of the user's own, which nothing
scores.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

import tensorflow.compat.v1 as tf
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.utils import registry
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._records.exports import Filler, InputFeature, Interface, OpenEnd, Retrieval
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.features import IMAGE_FEATURE
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.problems.fine_tuning import PretrainedProblem

_DEFAULT_BATCH_SIZE = 32
_SYMBOL_MODALITIES = (
    ModalityType.SYMBOL,
    ModalityType.SYMBOL_WEIGHTS_ALL,
    ModalityType.SYMBOL_ONE_HOT,
)
_STANDARD_FIELDS = ("inputs", "targets", "batch_prediction_key")
# The methods of `T2TModel` through which a model can change its output.
_PREDICT_METHODS = ("estimator_spec_predict", "infer")
_SEARCH_METHODS = ("_greedy_infer", "_beam_decode")

# The graph takes seconds to build. One entry is enough, because a process has one experiment.
_output_cache: list[tuple[Experiment, Any]] = []


def find_interface(experiment: Experiment) -> Interface | None:
    """Return the model's interface, or None if its predictions cannot be scored."""
    if _retrieval(experiment):
        return _interface_from_problem(experiment, gives_vectors=True)
    interface = _interface_from_problem(experiment)
    if interface is None or _describe_unsupported_output(experiment, interface):
        return None
    return interface


def find_export_interface(experiment: Experiment, output: Any) -> Interface | None:
    """Return the interface of an export whose graph gives `output`, which may be real numbers."""
    if output.dtype.is_floating:
        return _interface_from_problem(experiment, gives_vectors=True)
    return find_interface(experiment)


def why_no_interface(experiment: Experiment) -> str:
    """Return why `find_interface` returns None, as a clause that can follow the word "since"."""
    interface = _interface_from_problem(experiment)
    if interface and (actual := _describe_unsupported_output(experiment, interface)):
        expected = "a label" if interface.gives_labels else "token ids"
        return f"its output is not {expected} but {actual}"
    return "its problem's inputs or targets are not lines of text"


def is_pretrained(experiment: Experiment) -> bool:
    """Return True if the experiment fine-tunes a pretrained encoder."""
    return isinstance(experiment.problem, PretrainedProblem)


def _retrieval(experiment: Experiment) -> Retrieval | None:
    """Return how the model is used for search, or None unless its task is `embed`."""
    if not isinstance(experiment.problem, NoCodeProblem):
        return None
    return experiment.problem.retrieval(problem_encoders(experiment).get("inputs"))


def problem_encoders(experiment: Experiment) -> dict[str, Any]:
    """Return the problem's encoder objects for "inputs" and "targets", where it has them."""
    vocabulary = experiment.hparams.problem_hparams.vocabulary
    return {name: vocabulary[name] for name in ("inputs", "targets") if name in vocabulary}


@contextmanager
def new_serving_graph(experiment: Experiment) -> Iterator[Any]:
    """Enter a new default graph that parses serialized examples, and yield T2T's input receiver."""
    # TensorFlow 2 warns of reference variables in a SavedModel. Checkpoints fit both kinds.
    with tf.Graph().as_default(), tf.variable_scope(tf.get_variable_scope(), use_resource=True):
        problem = experiment.problem
        # `serving_input_fn` overwrites the problem's own hparams with the model's.
        problem_hparams = problem._hparams
        receiver = problem.serving_input_fn(experiment.hparams, experiment.decode_hparams)
        problem._hparams = problem_hparams
        tf.train.get_or_create_global_step()
        yield receiver


def _interface_from_problem(
    experiment: Experiment, *, gives_vectors: bool = False
) -> Interface | None:
    """Return the interface that the problem's features imply, or None if they fit none."""
    problem = experiment.problem
    decode_hparams = experiment.decode_hparams
    fields, _ = problem.example_reading_spec()
    input_modality = experiment.hparams.problem_hparams.modality.get("inputs")
    target_modality = experiment.hparams.problem_hparams.modality.get("targets")
    outputs_labels = target_modality == ModalityType.CLASS_LABEL and not gives_vectors
    outputs_tokens = target_modality in _SYMBOL_MODALITIES and not gives_vectors
    if not (outputs_labels or outputs_tokens or gives_vectors) or "targets_position" in fields:
        return None

    input_kind: Literal["text", "prompt", "image"]
    if input_modality == ModalityType.IMAGE and IMAGE_FEATURE in fields:
        input_kind, feature = "image", IMAGE_FEATURE
    elif input_modality in _SYMBOL_MODALITIES and "inputs" in fields:
        input_kind, feature = "text", "inputs"
    elif input_modality is None and "targets" in fields and not gives_vectors:
        input_kind, feature = "prompt", "targets"
    elif input_modality is None and "targets" in fields and target_modality in _SYMBOL_MODALITIES:
        input_kind, feature = "text", "targets"
    else:
        return None

    no_code = problem if isinstance(problem, NoCodeProblem) else None
    max_input_size = decode_hparams.max_input_size
    if no_code and no_code.truncates_inputs and max_input_size <= 0:
        # The size includes the EOS token, which the graph truncates again.
        max_input_size = problem.max_length(experiment.hparams) + 1

    batch_size = decode_hparams.batch_size or _DEFAULT_BATCH_SIZE
    open_end = None
    if input_kind == "prompt":
        # With beam search, T2T mixes up the prompts of a batch.
        batch_size = 1
        if no_code:
            target_encoder = problem_encoders(experiment)["targets"]
            if hasattr(target_encoder, "all_subtoken_strings"):
                open_end = _open_end_rule(target_encoder)

    return Interface(
        takes=input_kind,
        spelling=no_code.normalization if no_code else "given",
        picture_side=no_code.source.image_size if no_code and input_kind == "image" else None,
        feature=feature,
        fillers={
            name: Filler(dtype=field.dtype.name, count=tf.TensorShape(field.shape).num_elements())
            for name, field in fields.items()
            if isinstance(field, tf.FixedLenFeature) and field.default_value is None
        },
        features={} if no_code else _extra_features(fields),
        gives_labels=outputs_labels,
        gives_label_sets=outputs_labels and bool(no_code and no_code.has_label_sets),
        gives_vectors=gives_vectors,
        retrieval=_retrieval(experiment),
        stops_at_eos=outputs_tokens and not decode_hparams.skip_eos_postprocess,
        max_input_size=max_input_size,
        batch_size=batch_size,
        returns_beams=(
            outputs_tokens and decode_hparams.return_beams and decode_hparams.beam_size > 1
        ),
        open_end=open_end,
    )


def _extra_features(fields: Mapping[str, Any]) -> dict[str, InputFeature]:
    """Return those of a problem's fields that hold neither its inputs nor its targets."""
    features = {}
    for name, field in fields.items():
        if name in _STANDARD_FIELDS or name.startswith("image/"):
            continue
        if isinstance(field, tf.FixedLenFeature):
            count = tf.TensorShape(field.shape).num_elements()
            features[name] = InputFeature(dtype=field.dtype.name, count=count)
        elif isinstance(field, tf.VarLenFeature):
            features[name] = InputFeature(dtype=field.dtype.name, count=None)
    return features


def _open_end_rule(encoder: Any) -> OpenEnd:
    """Return the rule for which prompts end within a word, and so get no end-of-word token.

    Normally these are the prompts that end in a script without spaces. If no subword ends a word,
    the training text had no spaces in any script, and the rule applies to every prompt.
    """
    subwords = encoder.all_subtoken_strings
    has_words = any(subword[-1:] == "_" and subword[-2:-1].isalnum() for subword in subwords)
    return OpenEnd(
        after=f"[{UNSEGMENTED_SCRIPTS}]" if has_words else ".", token=subwords.index("_")
    )


def _describe_unsupported_output(experiment: Experiment, interface: Interface) -> str | None:
    """Describe the model's output if it is not the token ids or label that `interface` expects."""
    if not _has_custom_decoding(registry.model(experiment.model)):
        return None
    try:
        output = _serving_output(experiment)
    except Exception:
        # Whoever needs the graph meets this error again. An evaluation may do without it.
        return None

    sizes = output.shape.as_list()[1:] if output.shape.rank else []
    has_several_values = any(size not in (None, 1) for size in sizes)
    if output.dtype.is_integer and not (interface.gives_labels and has_several_values):
        return None
    shape = " by ".join(str(size or "n") for size in sizes if size != 1) or "1"
    return f"{shape} values of type {output.dtype.name} for each input"


def _has_custom_decoding(model_class: type) -> bool:
    """Return True if the model overrides a method that could change the type of its output."""
    for base in model_class.__mro__:
        if base is T2TModel:
            continue
        # Where T2T's own models only search in another way, they still return ids.
        is_built_in = base.__module__.startswith("tensor2tensor.")
        methods = _PREDICT_METHODS if is_built_in else (*_PREDICT_METHODS, *_SEARCH_METHODS)
        if any(name in vars(base) for name in methods):
            return True
    return False


def _serving_output(experiment: Experiment) -> Any:
    """Return the `outputs` tensor of the model's serving graph, which is built once and cached."""
    if not _output_cache or _output_cache[0][0] is not experiment:
        with new_serving_graph(experiment) as receiver:
            spec = experiment.build_model(receiver.features, None, tf.estimator.ModeKeys.PREDICT)
        _output_cache[:] = [(experiment, spec.export_outputs["serving_default"].outputs["outputs"])]
    return _output_cache[0][1]
