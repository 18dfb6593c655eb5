"""The fast engine's model, for T2T's `transformer`. Any other export records why it has none.

What quantization costs: the same evaluation examples, scored before and after.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from t2tflow._config.requests import WriteExport
from t2tflow._data.examples import EvalExample
from t2tflow._diagnostics.explanations import summarize
from t2tflow._evaluation.scorer import score
from t2tflow._inference.engines.base import Threads
from t2tflow._inference.model import Model, accepted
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
from t2tflow._runtime.export.ctranslate2_support import find_obstacle
from t2tflow._runtime.export.formats.scoring_graph import scoring_model
from t2tflow._runtime.export.graph import ServingGraph
from t2tflow._runtime.export.held_out import DECODES_PER_EVAL_STEP, held_out_examples, probe_pairs
from t2tflow._runtime.export.interface import why_no_interface
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._storage import on_disk
from t2tflow._storage.removal import remove_scratch


def quantization_cost(
    exact: Model, quantized: Model, items: Sequence[EvalExample]
) -> QuantizationCost:
    # A continuation has no one right answer to be scored against.
    translates = exact.codec.interface.takes == "text"
    measure = _bleu if translates else _neg_log_perplexity
    return QuantizationCost(
        metric="bleu" if translates else "neg_log_perplexity",
        examples=len(items),
        before=measure(exact, items),
        after=measure(quantized, items),
    )


def _bleu(model: Model, items: Sequence[EvalExample]) -> float:
    return score(model, items).points("bleu")


def _neg_log_perplexity(model: Model, items: Sequence[EvalExample]) -> float:
    outcomes = model.score([(item.input, item.reference) for item in items])
    scored = [(s, i) for s, i in zip(outcomes, items, strict=True) if isinstance(s, float)]
    tokens = sum(len(model.codec.encode_answer(item.reference)) for _, item in scored)
    return sum(value for value, _ in scored) / max(tokens, 1)


# For the log-probability of a whole answer, which is a sum of rounded terms.
_TOLERANCE = {"atol": 0.01, "rtol": 1e-4}
_MOST_EXAMPLES_FOR_COST = 1000


class _ObstacleError(Exception):
    pass


def write(model: ServingGraph, request: WriteExport) -> None:
    experiment, export = model.experiment, on_disk(request.export_dir)
    try:
        conversion = _convert(request, experiment, export)
    except OSError:
        raise
    except Exception as error:
        # The SavedModel serves without it.
        remove_scratch(export / CTRANSLATE2)
        failure = f"its conversion failed ({summarize(error)})"
        conversion = Conversion(obstacle=str(error) if type(error) is _ObstacleError else failure)
    conversion.write(export / Conversion.file_name)


def _convert(request: WriteExport, experiment: Experiment, export: Path) -> Conversion:
    _, manifest = find_export(export)
    interface, checkpoint = manifest.interface, on_disk(request.checkpoint)
    if interface is None:
        raise _ObstacleError(why_no_interface(experiment))
    if obstacle := find_obstacle(experiment, manifest.model, interface):
        raise _ObstacleError(obstacle)
    if not (export / SCORING_GRAPH).is_file():
        raise _ObstacleError("its checkpoint gives no probabilities to check one against")
    # Only now, since CTranslate2 brings thread pools that no other stage has a use for.
    from t2tflow._inference.engines.ctranslate2_engine import CTranslate2Engine, positions_needed
    from t2tflow._runtime.export.ctranslate2_spec import Converter

    original = scoring_model(experiment, interface, export / SCORING_GRAPH, checkpoint)
    converter = Converter(experiment.hparams, read_values(checkpoint), positions_needed(manifest))

    def converted(quantization: str | None) -> Model:
        converter.save(export / CTRANSLATE2, quantization)
        engine = CTranslate2Engine(export / CTRANSLATE2, _never_sampling(manifest), Threads())
        codec = replace(original.codec, cut_at=SCORED_TOKENS)
        return Model(codec, engine, experiment.decode_hparams.beam_size)

    exact = converted(None)
    _compare(exact, original, experiment)
    if not request.quantize:
        return Conversion()
    count = min(request.recipe.eval_steps * DECODES_PER_EVAL_STEP, _MOST_EXAMPLES_FOR_COST)
    items = held_out_examples(experiment, interface, count)
    cost = quantization_cost(exact, converted(request.quantize), items)
    return Conversion(quantization=request.quantize, cost=cost)


def _never_sampling(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"hparams": manifest.hparams | {"sampling_method": "argmax"}})


def _compare(converted: Model, original: Model, experiment: Experiment) -> None:
    """On the right answers to some questions, and on those that it decodes itself."""
    pairs = probe_pairs(experiment, original.codec.interface)
    if not pairs:
        raise _ObstacleError("its data has no example to check one with")
    inputs = [original.codec.encode(question) for question, _ in pairs]
    decoded = [found[0] for found in converted.engine.search(inputs, 1, 1)]
    ours = [*accepted(converted.score(pairs)), *(found.score for found in decoded)]
    theirs = accepted(original.score(pairs))
    theirs += original.engine.log_probabilities(inputs, [found.ids for found in decoded])
    if not np.allclose(np.array(ours), theirs, **_TOLERANCE):  # type: ignore[arg-type]
        gap = np.abs(np.subtract(np.array(ours), theirs)).max()
        raise _ObstacleError(
            f"the converted model's log-probabilities differ from the checkpoint's by {gap:.3g}"
        )
