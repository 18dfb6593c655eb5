"""Adds a CTranslate2 model, for fast inference, to an export of T2T's `transformer`.

Any other export records why it has no such model. A quantized export also records what the
quantization costs, by scoring the same evaluation examples before and after it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from t2tflow._config.requests import DECODES_PER_EVAL_STEP, WriteExport
from t2tflow._data.examples import EvalExample
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._evaluation.scorer import score
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.model import Model, require_results
from t2tflow._records.exports import (
    CTRANSLATE2,
    SCORING_GRAPH,
    Conversion,
    Manifest,
    QuantizationCost,
    find_export,
)
from t2tflow._runtime.checkpoint_files import read_values
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.ctranslate2_support import why_not_convertible
from t2tflow._runtime.export.formats.scoring_graph import load_scoring_model
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.held_out import held_out_examples, probe_pairs
from t2tflow._runtime.export.text_handling import text_handler
from t2tflow._runtime.features import MAX_SCORED_TOKENS
from t2tflow._runtime.unseen import unseen_examples_only
from t2tflow._storage import as_local_path
from t2tflow._storage.removal import remove_scratch

# These apply to the log-probability of a whole sequence, which is a sum of rounded terms.
_ABSOLUTE_TOLERANCE = 0.01
_RELATIVE_TOLERANCE = 1e-4
_MAX_QUANTIZATION_COST_EXAMPLES = 1000


class _NotConvertibleError(Exception):
    """The model cannot be converted. The message is a clause that can follow the word "since"."""


def write(graph: ServingGraph, request: WriteExport) -> None:
    """Add the CTranslate2 model to the export if possible, and record the outcome."""
    export = as_local_path(request.export_dir)
    try:
        conversion = _convert(request, graph.experiment, export)
    except OSError:
        raise
    except Exception as error:
        # A failure is not fatal, because the SavedModel serves without the converted model.
        remove_scratch(export / CTRANSLATE2)
        if isinstance(error, _NotConvertibleError):
            conversion = Conversion(obstacle=str(error))
        else:
            conversion = Conversion(obstacle=f"its conversion failed ({summarize_error(error)})")
    conversion.write(export / Conversion.file_name)


def _convert(request: WriteExport, experiment: Experiment, export: Path) -> Conversion:
    """Convert the checkpoint, check the result, and quantize it if that was requested.

    Raises `_NotConvertibleError` if the model is unsupported or the converted one differs from it.
    """
    _, manifest = find_export(export)
    interface = manifest.interface
    checkpoint = as_local_path(request.checkpoint)
    if interface is None:
        raise _NotConvertibleError(manifest.why_no_interface)
    if interface.gives_vectors:
        raise _NotConvertibleError("its output is a vector")
    if reason := why_not_convertible(experiment, manifest.model, interface):
        raise _NotConvertibleError(reason)
    if not (export / SCORING_GRAPH).is_file():
        raise _NotConvertibleError(
            "its checkpoint gives no probabilities to check a converted model against"
        )

    # Imported here, because CTranslate2 brings thread pools that no other stage has a use for.
    from t2tflow._inference.engines.ctranslate2_engine import CTranslate2Engine, positions_needed
    from t2tflow._runtime.export.ctranslate2_spec import Converter

    original = load_scoring_model(experiment, interface, export / SCORING_GRAPH, checkpoint)
    converter = Converter(experiment.hparams, read_values(checkpoint), positions_needed(manifest))

    def save_and_load(quantization: str | None) -> Model:
        """Write the converted model into the export, replacing any earlier one, and load it."""
        converter.save(export / CTRANSLATE2, quantization)
        engine = CTranslate2Engine(
            export / CTRANSLATE2, _disable_sampling(manifest), ThreadOptions()
        )
        codec = replace(original.codec, truncate_at=MAX_SCORED_TOKENS)
        beam_size = experiment.decode_hparams.beam_size
        return Model(codec, engine, beam_size, text_handler(experiment))

    unquantized = save_and_load(None)
    _check_log_probabilities(unquantized, original, experiment)
    if not request.quantize:
        return Conversion()

    count = min(request.recipe.eval_steps * DECODES_PER_EVAL_STEP, _MAX_QUANTIZATION_COST_EXAMPLES)
    with unseen_examples_only(request, experiment, request.recipe.held_out_split):
        # This compares two forms of one model, so training examples do if there are no others.
        examples = held_out_examples(experiment, interface, count)
    cost = _measure_quantization_cost(unquantized, save_and_load(request.quantize), examples)
    return Conversion(quantization=request.quantize, cost=cost)


def _disable_sampling(manifest: Manifest) -> Manifest:
    """Return a copy of `manifest` whose hparams make the model decode without sampling."""
    return manifest.model_copy(update={"hparams": manifest.hparams | {"sampling_method": "argmax"}})


def _check_log_probabilities(converted: Model, original: Model, experiment: Experiment) -> None:
    """Raise `_NotConvertibleError` unless both models give the same log-probabilities.

    They are compared on a few inputs, for both the references and the converted model's own output.
    """
    pairs = probe_pairs(experiment, original.codec.interface)
    if not pairs:
        raise _NotConvertibleError("its data has no example to check a converted model with")

    inputs = [original.codec.encode(model_input) for model_input, _ in pairs]
    hypotheses = [beams[0] for beams in converted.engine.search(inputs, 1, 1)]
    actual = np.array([*require_results(converted.score(pairs)), *(h.score for h in hypotheses)])
    expected = require_results(original.score(pairs))
    expected += original.engine.log_probabilities(inputs, [h.ids for h in hypotheses])

    if not np.allclose(actual, expected, atol=_ABSOLUTE_TOLERANCE, rtol=_RELATIVE_TOLERANCE):
        gap = np.abs(np.subtract(actual, expected)).max()
        raise _NotConvertibleError(
            f"the converted model's log-probabilities differ from the checkpoint's by {gap:.3g}"
        )


def _measure_quantization_cost(
    unquantized: Model, quantized: Model, examples: Sequence[EvalExample]
) -> QuantizationCost:
    """Score both models: a translator by BLEU, and a language model by its log-perplexity."""
    # BLEU does not suit a language model, because a prompt has no single correct continuation.
    is_translator = unquantized.codec.interface.takes == "text"
    measure = _bleu if is_translator else _neg_log_perplexity
    return QuantizationCost(
        metric="bleu" if is_translator else "neg_log_perplexity",
        examples=len(examples),
        before=measure(unquantized, examples),
        after=measure(quantized, examples),
    )


def _bleu(model: Model, examples: Sequence[EvalExample]) -> float:
    """Return the model's BLEU score on `examples`, out of 100."""
    return score(model, examples).points("bleu")


def _neg_log_perplexity(model: Model, examples: Sequence[EvalExample]) -> float:
    """Return the mean log-probability per reference token, skipping examples that are refused."""
    outcomes = model.score([(example.input, example.reference) for example in examples])
    scored = [
        (outcome, example)
        for outcome, example in zip(outcomes, examples, strict=True)
        if isinstance(outcome, float)
    ]
    num_tokens = sum(len(model.codec.encode_target(example.reference)) for _, example in scored)
    return sum(log_probability for log_probability, _ in scored) / max(num_tokens, 1)
