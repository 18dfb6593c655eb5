"""An export's marks in the gate's tests. It is loaded as `Predictor` and the server load it."""

from collections import Counter
from collections.abc import Sequence

from t2tflow._config.cores import core_count
from t2tflow._config.gate import EARLIER_FILE, LEAKED_FILE, TEST_FILE, ExportScore, Marks
from t2tflow._config.job import DECODING
from t2tflow._config.requests import ScoreExport
from t2tflow._data.examples import EvalExample, StoredExamples
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.engines.base import Threads
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import BLANK, Model
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._storage import on_disk

# A heartbeat has to show progress before the replica counts as stuck.
_CHUNK_SIZE = 512


def gate_scores(scored: Scored) -> Marks:
    """Return what the gate's rules need to know about a model's predictions on one test."""
    metric = "accuracy" if scored.has_labels else "chrf"
    scores = Marks(score=scored.points(metric), resampled=scored.resampled_points(metric))
    if scored.has_labels:
        pairs = zip(scored.examples, scored.texts, strict=True)
        distinct_right = {example for example, label in pairs if label == example.reference}
        scores.right = Counter(example.reference for example in distinct_right)
    else:
        scores.bleu = scored.points("bleu")
    return scores


def score_in_job(model: Model, examples: Sequence[EvalExample], channel: Channel) -> Scored:
    """Score a model, and show the progress in the job's heartbeat."""

    def count_batch(_examples: int) -> None:
        channel.heartbeat.scored_batches += 1

    channel.heartbeat.activity = DECODING
    return score(model, examples, chunk_size=_CHUNK_SIZE, on_progress=count_batch)


def score_export(request: ScoreExport, channel: Channel) -> ExportScore:
    """Score an export on each of the gate's tests."""
    directory = on_disk(request.test_set)
    threads = Threads(core_count(), speedups.is_on())
    options = LoadOptions(threads=threads, cut_at=SCORED_TOKENS, trust_code=request.trusts_code)
    model = load_model(request.export_dir, options)
    own = score_in_job(model, StoredExamples.load(directory / TEST_FILE), channel)
    earlier = score_in_job(model, StoredExamples.load(directory / EARLIER_FILE), channel)
    asked = own + earlier

    examples = StoredExamples.load(directory / LEAKED_FILE)
    if request.is_new:
        # The new model may know these by heart, so they count as wrong for it.
        leaked = Scored(examples, [BLANK] * len(examples), own.has_labels)
    else:
        leaked = score_in_job(model, examples, channel)
        asked += leaked
    return ExportScore(
        own=gate_scores(own),
        with_leaked=gate_scores(own + leaked) if leaked.examples else None,
        earlier=gate_scores(earlier) if earlier.examples else None,
        asked=len(asked.examples),
        refused=len(asked.refusals),
    )
