"""What a problem's serving graph takes and gives.

Whether a model's output is ids. Its problem cannot say, since `infer` may return anything.

The start of any graph that serves.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import tensorflow.compat.v1 as tf
from tensor2tensor.layers.modalities import ModalityType
from tensor2tensor.utils import registry
from tensor2tensor.utils.t2t_model import T2TModel

from t2tflow._config.text import UNSPACED
from t2tflow._records.exports import Filler, Interface, OpenEnd
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.features import PICTURE_FEATURE
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.problems.classify import Classify
from t2tflow._runtime.problems.classify_pretrained import ClassifyPretrained


@contextmanager
def serving_inputs(experiment: Experiment) -> Iterator[Any]:
    """A new default graph that parses serialized examples, as T2T's receiver of them."""
    # TensorFlow 2 warns of reference variables in a SavedModel. Checkpoints fit both kinds.
    with tf.Graph().as_default(), tf.variable_scope(tf.get_variable_scope(), use_resource=True):
        problem = experiment.problem
        # `serving_input_fn` overwrites the problem's own hparams with the model's.
        problem_hparams = problem._hparams
        receiver = problem.serving_input_fn(experiment.hparams, experiment.decode_hparams)
        problem._hparams = problem_hparams
        tf.train.get_or_create_global_step()
        yield receiver


_DECODING = ("estimator_spec_predict", "infer", "_greedy_infer", "_beam_decode")
# The graph takes seconds to build, and a process has one experiment.
_found: list[tuple[Experiment, Any]] = []


def other_output(experiment: Experiment, *, gives_labels: bool) -> str | None:
    """What the model gives, if that is not token ids or a label."""
    if not _decodes_its_own_way(registry.model(experiment.model)):
        return None
    try:
        output = _output_of(experiment)
    except Exception:
        # Whoever needs the graph meets this error again. An evaluation may do without it.
        return None
    sizes = output.shape.as_list()[1:] if output.shape.rank else []
    is_several = any(size not in (None, 1) for size in sizes)
    if output.dtype.is_integer and not (gives_labels and is_several):
        return None
    shape = " by ".join(str(size or "n") for size in sizes if size != 1) or "1"
    return f"{shape} values of type {output.dtype.name} for each input"


def _decodes_its_own_way(model_class: type) -> bool:
    """Where T2T's models only search another way, they still give ids."""
    return any(
        name in vars(owner)
        for owner in model_class.__mro__
        if owner is not T2TModel
        for name in (_DECODING[:2] if owner.__module__.startswith("tensor2tensor.") else _DECODING)
    )


def _output_of(experiment: Experiment) -> Any:
    if not _found or _found[0][0] is not experiment:
        with serving_inputs(experiment) as receiver:
            spec = experiment.model_spec(receiver.features, None, tf.estimator.ModeKeys.PREDICT)
        _found[:] = [(experiment, spec.export_outputs["serving_default"].outputs["outputs"])]
    return _found[0][1]


_DEFAULT_BATCH_SIZE = 32
_SYMBOLS = (ModalityType.SYMBOL, ModalityType.SYMBOL_WEIGHTS_ALL, ModalityType.SYMBOL_ONE_HOT)


def find_interface(experiment: Experiment) -> Interface | None:
    """None where a line of text cannot stand for the problem's input or the model's answer."""
    interface = _of_problem(experiment)
    if interface is None or other_output(experiment, gives_labels=interface.gives_labels):
        return None
    return interface


def why_no_interface(experiment: Experiment) -> str:
    """As a clause that can follow "since"."""
    interface = _of_problem(experiment)
    if interface and (other := other_output(experiment, gives_labels=interface.gives_labels)):
        return (
            f"its output is not {'a label' if interface.gives_labels else 'token ids'} but {other}"
        )
    return "its problem's inputs or answers are not lines of text"


def _of_problem(experiment: Experiment) -> Interface | None:
    problem_hparams, decoding = experiment.hparams.problem_hparams, experiment.decode_hparams
    fields, _ = experiment.problem.example_reading_spec()
    inputs, targets = (problem_hparams.modality.get(name) for name in ("inputs", "targets"))
    if targets not in (*_SYMBOLS, ModalityType.CLASS_LABEL) or "targets_position" in fields:
        return None
    takes: Literal["text", "prompt", "image"]
    if inputs == ModalityType.IMAGE and PICTURE_FEATURE in fields:
        takes, feature = "image", PICTURE_FEATURE
    elif inputs in _SYMBOLS and "inputs" in fields:
        takes, feature = "text", "inputs"
    elif inputs is None and "targets" in fields:
        takes, feature = "prompt", "targets"
    else:
        return None
    problem = experiment.problem
    own = problem if isinstance(problem, NoCodeProblem) else None
    most_tokens = decoding.max_input_size
    if isinstance(own, Classify | ClassifyPretrained) and most_tokens <= 0:
        # This counts the end token, which its graph cuts off again.
        most_tokens = problem.max_length(experiment.hparams) + 1
    return Interface(
        takes=takes,
        spelling=own.normalization if own else "given",
        picture_side=own.source.image_size if own and takes == "image" else None,
        feature=feature,
        fillers={
            name: Filler(dtype=field.dtype.name, count=tf.TensorShape(field.shape).num_elements())
            for name, field in fields.items()
            if isinstance(field, tf.FixedLenFeature) and field.default_value is None
        },
        gives_labels=targets == ModalityType.CLASS_LABEL,
        stops_at_eos=targets in _SYMBOLS and not decoding.skip_eos_postprocess,
        max_input_size=most_tokens,
        # With a beam, T2T mixes up the prompts of a batch.
        batch_size=1 if takes == "prompt" else decoding.batch_size or _DEFAULT_BATCH_SIZE,
        returns_beams=targets in _SYMBOLS and decoding.return_beams and decoding.beam_size > 1,
        open_end=_open_end(live_encoders(experiment)["targets"])
        if own
        and takes == "prompt"
        and hasattr(live_encoders(experiment)["targets"], "all_subtoken_strings")
        else None,
    )


def _open_end(encoder: Any) -> OpenEnd:
    """Where no subword ends a word, the text has no spaces, whatever its script."""
    subwords = encoder.all_subtoken_strings
    has_words = any(subword[-1:] == "_" and subword[-2:-1].isalnum() for subword in subwords)
    return OpenEnd(after=f"[{UNSPACED}]" if has_words else ".", token=subwords.index("_"))


def is_pretrained(experiment: Experiment) -> bool:
    return isinstance(experiment.problem, ClassifyPretrained)


def live_encoders(experiment: Experiment) -> dict[str, Any]:
    vocabulary = experiment.hparams.problem_hparams.vocabulary
    return {name: vocabulary[name] for name in ("inputs", "targets") if name in vocabulary}
