"""Scores an export on the gate's test sets, loading it as `Predictor` and the server do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from t2tflow._config.cores import core_count
from t2tflow._config.gate import (
    EARLIER_FILE,
    LEAKED_FILE,
    TEST_FILE,
    ExportScore,
    GateScores,
    Points,
)
from t2tflow._config.job import DECODING
from t2tflow._config.requests import ScoreExport
from t2tflow._data.examples import EvalExample, StoredExamples
from t2tflow._evaluation.baseline import trivial_baseline
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Model
from t2tflow._inference.predictions import BLANK_CANDIDATE
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.features import MAX_SCORED_TOKENS
from t2tflow._storage import Location, as_local_path

# A chunk of examples must finish, and show in the heartbeat, before the replica counts as stuck.
_CHUNK_SIZE = 512


def score_export(request: ScoreExport, channel: Channel) -> ExportScore:
    """Score an export on each of the gate's test sets."""
    directory = as_local_path(request.test_set)
    model = load_for_scoring(request.export_dir, trusts_code=request.trusts_code)
    current = score_with_heartbeat(model, StoredExamples.load(directory / TEST_FILE), channel)
    earlier = score_with_heartbeat(model, StoredExamples.load(directory / EARLIER_FILE), channel)
    all_predicted = current + earlier

    leaked_examples = StoredExamples.load(directory / LEAKED_FILE)
    if request.is_new:
        # The new model may have memorized these, so they count as wrong for it.
        leaked = Scored(
            leaked_examples, [BLANK_CANDIDATE] * len(leaked_examples), current.has_labels
        )
    else:
        leaked = score_with_heartbeat(model, leaked_examples, channel)
        all_predicted += leaked

    baseline = trivial_baseline(current.examples, has_labels=current.has_labels)
    return ExportScore(
        own=gate_scores(current),
        with_leaked=gate_scores(current + leaked) if leaked.examples else None,
        earlier=gate_scores(earlier) if earlier.examples else None,
        baseline=gate_scores(baseline.scored),
        baseline_description=baseline.description,
        num_inputs=len(all_predicted.examples),
        refused=len(all_predicted.refusals),
    )


def load_for_scoring(export: Location, *, trusts_code: bool) -> Model:
    """Load an export as the server does, on all of the job's cores."""
    threads = ThreadOptions(core_count(), speedups.is_enabled())
    options = LoadOptions(threads=threads, truncate_at=MAX_SCORED_TOKENS, trust_code=trusts_code)
    return load_model(export, options)


def score_with_heartbeat(model: Model, examples: Sequence[EvalExample], channel: Channel) -> Scored:
    """Score a model on `examples`, and show the progress in the job's heartbeat."""

    def count_batch(_examples: int) -> None:
        channel.heartbeat.scored_batches += 1

    channel.heartbeat.activity = DECODING
    return score(model, examples, chunk_size=_CHUNK_SIZE, on_progress=count_batch)


def gate_scores(scored: Scored) -> GateScores:
    """Return what the gate's rules need to know about a model's predictions on one test set.

    The main score is accuracy for a classifier, and chrF for any other model.
    """
    scored = replace(scored, is_as_served=True)

    def points(metric: str) -> Points:
        return Points(value=scored.points(metric), resampled=scored.resampled_points(metric))

    distinct = len({example.exact_hash for example in scored.examples})
    if not scored.has_labels:
        return GateScores(score=points("chrf"), distinct=distinct, bleu=points("bleu"))

    right = defaultdict[str, str](str)
    for example, label in dict(zip(scored.examples, scored.texts, strict=True)).items():
        right[example.reference] += "1" if label == example.reference else "0"
    return GateScores(score=points("accuracy"), distinct=distinct, right=right)
