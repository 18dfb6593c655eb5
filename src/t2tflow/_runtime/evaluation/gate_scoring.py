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
from t2tflow._config.outputs import labels_in, main_metric
from t2tflow._config.requests import ScoreExport
from t2tflow._data.examples import EvalExample, StoredExamples
from t2tflow._evaluation.baseline import trivial_baseline
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Model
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
        leaked = Scored.all_wrong(leaked_examples, current.gives)
    else:
        leaked = score_with_heartbeat(model, leaked_examples, channel)
        all_predicted += leaked

    baseline = trivial_baseline(current.examples, current.gives)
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
    """Return what the gate's rules need to know about a model's predictions on one test set."""
    scored = replace(scored, is_as_served=True)

    def points(metric: str) -> Points:
        return Points(value=scored.points(metric), resampled=scored.resampled_points(metric))

    distinct = len({example.exact_hash for example in scored.examples})
    main = points(main_metric(scored.gives))
    if scored.gives == "text":
        return GateScores(score=main, distinct=distinct, bleu=points("bleu"))

    right = defaultdict[str, str](str)
    false_alarms = defaultdict[str, list[int]](list)
    by_example = dict(zip(scored.examples, scored.texts, strict=True))
    for number, (example, text) in enumerate(by_example.items()):
        true, predicted = (labels_in(each, scored.gives) for each in (example.reference, text))
        for label in true:
            right[label] += "1" if label in predicted else "0"
        if scored.gives == "labels":
            for label in set(predicted).difference(true):
                false_alarms[label].append(number)
    return GateScores(score=main, distinct=distinct, right=right, false_alarms=false_alarms)
