"""Scores and times two exports on the same examples, in one process and one after the other."""

import time
from collections.abc import Sequence
from pathlib import Path

from t2tflow._config.gate import TEST_FILE
from t2tflow._config.outputs import compared_metrics
from t2tflow._config.requests import MAX_COMPARED_EXAMPLES, CompareExports
from t2tflow._data.examples import EvalExample, StoredExamples
from t2tflow._records.exports import CTRANSLATE2
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.evaluation.gate_scoring import load_for_scoring, score_with_heartbeat
from t2tflow._storage import as_local_path
from t2tflow.results import ModelComparison, ModelFigures

# An engine's first predictions are slow, so these are not timed.
_WARM_UP_EXAMPLES = 16


def compare_exports(request: CompareExports, channel: Channel) -> ModelComparison:
    """Return the score, size and speed of both exports."""
    stored = StoredExamples.load(as_local_path(request.test_set) / TEST_FILE)
    examples = stored[:MAX_COMPARED_EXAMPLES]
    own, other = as_local_path(request.export_dir), as_local_path(request.other_dir)
    return ModelComparison(
        examples=len(examples),
        model=_measure(own, examples, channel, trusts_code=True),
        other=_measure(other, examples, channel, trusts_code=request.trusts_other_code),
    )


def _measure(
    export: Path, examples: Sequence[EvalExample], channel: Channel, *, trusts_code: bool
) -> ModelFigures:
    """Load an export as the server does, and return its figures on `examples`."""
    model = load_for_scoring(export, trusts_code=trusts_code)
    score_with_heartbeat(model, examples[:_WARM_UP_EXAMPLES], channel)

    started = time.perf_counter()
    scored = score_with_heartbeat(model, examples, channel)
    seconds = time.perf_counter() - started

    metrics = sorted(compared_metrics(scored.gives))
    weights = export / (CTRANSLATE2 if model.engine.name == "ctranslate2" else "variables")
    return ModelFigures(
        path=str(export),
        metrics={metric: scored.points(metric) for metric in metrics},
        size_bytes=sum(file.stat().st_size for file in weights.iterdir()),
        beam_size=model.beam_size,
        inputs_per_second=len(examples) / seconds,
    )
