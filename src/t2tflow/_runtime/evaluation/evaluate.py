"""Evaluates a checkpoint, with T2T's own metrics and with metrics on its decoded predictions.

An evaluation also produces sample predictions, a CSV table of all predictions for spreadsheets,
and a classifier's confusion matrix and calibration.
"""

import math
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.utils import metrics as t2t_metrics

from t2tflow._config.job import DECODING, EVALUATING, Heartbeat
from t2tflow._config.metrics import is_flattering
from t2tflow._config.requests import MAX_REAL_TEXT_EXAMPLES, Evaluate
from t2tflow._config.statistics import Scores, Temperatures
from t2tflow._data.examples import EvalExample
from t2tflow._evaluation.baseline import frequency_baselines, trivial_baseline
from t2tflow._evaluation.degenerate import describe_degeneracy
from t2tflow._evaluation.real_text import check_real_text
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.engines.caching import CachingEngine
from t2tflow._inference.model import Model
from t2tflow._inference.predictions import Candidate, count_flags
from t2tflow._records.exports import Interface
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import read_values
from t2tflow._runtime.evaluation.mistakes import build_confusion, write_predictions_csv
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.calibration import calibration_sample_size, make_calibrator
from t2tflow._runtime.export.graph import ServingGraph, model_from_graph
from t2tflow._runtime.export.held_out import (
    count_held_out,
    held_out_examples,
    held_out_targets,
    max_scored_examples,
    tokens_per_character,
)
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.features import MAX_SCORED_TOKENS, MAX_SHOWN_CHARACTERS
from t2tflow._runtime.gpus import require_gpus
from t2tflow._runtime.pretrained import read_encoder_weights
from t2tflow._runtime.unseen import require_unseen, unseen_examples_only
from t2tflow._storage import as_local_path
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Coverage, Sample

_NUM_SAMPLES = 5


def evaluate(request: Evaluate, channel: Channel) -> Scores:
    """Run the evaluate stage's job, and return the scores of the requested checkpoint."""
    require_gpus(request.gpus, channel)
    experiment = make_experiment(request)
    with unseen_examples_only(request, experiment, request.recipe.held_out_split) as is_trained_on:
        try:
            require_unseen(request, is_trained_on)
        except InputError as error:
            if request.needs_scores:
                raise
            warning = f"There are no scores. {error.cause}"
            return Scores(metrics={}, left_out=is_trained_on.size, warnings=[warning])
        scores = evaluate_checkpoint(
            experiment,
            as_local_path(request.checkpoint),
            channel,
            decodes=request.recipe.decodes,
            calibrates=request.recipe.calibrates,
            temperatures=request.temperatures,
            predictions_file=as_local_path(request.predictions_file),
            required_metrics=[request.ranked_by],
            # A child is compared with its parent instead.
            scores_initial_weights=request.recipe.parent is None,
        )
    scores.left_out = int(is_trained_on.sum())
    return scores


def evaluate_checkpoint(
    experiment: Experiment,
    checkpoint: Path,
    channel: Channel,
    *,
    decodes: bool,
    calibrates: bool = False,
    temperatures: Temperatures | None = None,
    predictions_file: Path | None = None,
    required_metrics: Container[str | None] = (),
    scores_initial_weights: bool = False,
) -> Scores:
    """Return a checkpoint's scores on the evaluation data.

    With `decodes`, the model's predictions are scored too, and written to `predictions_file` if
    that is given. Only then is a translator tried on real text too. With `calibrates`, a
    classifier's temperatures are fitted, unless `temperatures` already has them. Metrics that
    flatter are computed only if they are `required_metrics`. With `scores_initial_weights`, an
    embedding model is also scored as it was before training.
    """
    channel.heartbeat.activity = EVALUATING
    # This raises an error if the checkpoint is damaged.
    read_values(checkpoint)
    interface = find_interface(experiment)
    scores = Scores(metrics={})
    # T2T would rank each query among the documents of its batch, which says little.
    if not (interface and interface.retrieval):
        scores = _evaluate_with_t2t(experiment, checkpoint, interface, channel, required_metrics)
    # T2T's own metrics cannot stand in for those of a search, or of calibrated sets of labels.
    if interface is None or not (decodes or interface.gives in ("labels", "vector")):
        return scores

    channel.heartbeat.activity = DECODING
    # A language model only gives samples, because a prompt has no single correct continuation.
    has_bleu = interface.takes == "text" and interface.stops_at_eos
    is_scored = has_bleu or interface.gives != "text"
    limit = max_scored_examples(experiment, interface) if is_scored else _NUM_SAMPLES
    examples = held_out_examples(experiment, interface, limit)
    graph = ServingGraph(experiment, checkpoint)
    model = _make_eval_model(graph, interface, channel.heartbeat)

    # Calibration predicts the first examples, which then need not be predicted again.
    predictions: list[Candidate] = []
    decoded_metrics = {}
    if graph.has_probabilities:
        sample_size = calibration_sample_size(experiment, interface)
        calibrator = make_calibrator(model, examples[:sample_size])
        if calibrates:
            temperatures = scores.temperatures = temperatures or calibrator.fit_temperatures()
            graph.calibrate(temperatures)
        predictions = calibrator.top_predictions(temperatures)
        scores.calibration = calibrator.measure_calibration(temperatures)
        if scores.calibration:
            decoded_metrics["calibration_error"] = scores.calibration.error

    scored = Scored(examples[: len(predictions)], predictions, interface.gives)
    scored += score(model, examples[len(predictions) :])
    if refusal := scored.first_refusal("Evaluation example"):
        raise refusal

    if is_scored:
        decoded_metrics |= _score_predictions(scored, scores)
        if predictions_file:
            write_predictions_csv(predictions_file, scored)
    for flag, count in count_flags(scored.predictions).items():
        subject = f"Of {len(examples):,} evaluation predictions, {count:,}"
        scores.warnings.append(flag.describe(subject))
    if predictions_file and model.translates:
        sample = examples[:MAX_REAL_TEXT_EXAMPLES]
        pairs = [(str(example.input), example.reference) for example in sample]
        scores.real_text = check_real_text(model, pairs, scored.texts[: len(sample)])
    if interface.retrieval and scores_initial_weights:
        _add_scores_before_training(scores, graph, model, examples, channel)

    scores.metrics |= decoded_metrics
    scores.partial = {k: v for k, v in scores.partial.items() if k not in decoded_metrics}
    scores.partial |= _partial_coverage(decoded_metrics, len(examples), count_held_out(experiment))
    scores.samples = _make_samples(examples, scored.texts)
    return scores


def _evaluate_with_t2t(
    experiment: Experiment,
    checkpoint: Path,
    interface: Interface | None,
    channel: Channel,
    required_metrics: Container[str | None],
) -> Scores:
    """Return T2T's own metrics, with their coverage and their baselines."""
    counter = _BatchCounterHook(channel.heartbeat)
    scores = Scores(metrics=_compute_t2t_metrics(experiment, checkpoint, counter, required_metrics))
    total_examples = count_held_out(experiment)
    scores.partial = _partial_coverage(scores.metrics, counter.num_examples, total_examples)
    if interface and not interface.gives_label_sets:
        limit = counter.num_examples if scores.partial else None
        targets = held_out_targets(experiment, interface, limit)
        baselines = frequency_baselines(targets, has_labels=interface.gives_labels)
        scores.baselines = {name: baselines[name] for name in baselines if name in scores.metrics}
    return scores


def _score_predictions(scored: Scored, scores: Scores) -> dict[str, float]:
    """Return the metrics of the predictions, and add all else that they show to `scores`."""
    measures = dict(scored.measures)
    if scored.gives == "label":
        # T2T has measured this already.
        del measures["accuracy"]
    baselines = trivial_baseline(scored.examples, scored.gives).scores()
    scores.baselines |= {name: baselines[name] for name in measures}
    scores.signatures = {name: m.signature for name, m in measures.items() if m.signature}
    references = [example.reference for example in scored.examples]
    scores.degenerate = describe_degeneracy(scored.predictions, references)
    if scored.gives in ("label", "labels"):
        scores.confusion = build_confusion(scored)
    return {name: measure.value for name, measure in measures.items()}


def _add_scores_before_training(
    scores: Scores,
    graph: ServingGraph,
    model: Model,
    examples: Sequence[EvalExample],
    channel: Channel,
) -> None:
    """Score an embedding model with the weights of step 0, which `graph` then keeps."""
    values = graph.initial_values()
    graph.load(values | read_encoder_weights(values, graph.experiment.hparams, channel))
    for name, measure in score(model, examples).measures.items():
        baseline = scores.baselines[name]
        scores.baselines[name] = baseline.model_copy(update={"before_training": measure.value})


def _make_eval_model(graph: ServingGraph, interface: Interface, heartbeat: Heartbeat) -> Model:
    """Return a model that truncates long inputs, and counts each batch in the heartbeat."""

    def run_and_count(output_names: tuple[str, ...], inputs: Any) -> Any:
        heartbeat.scored_batches += 1
        return graph.run(output_names, inputs)

    # One long example must not fail the evaluation, although `predict` would refuse it.
    truncate_at = max(MAX_SCORED_TOKENS, graph.experiment.hparams.get("max_length") or 0)
    model = model_from_graph(run_and_count, graph.experiment, interface, truncate_at)
    # Of the sentences that a translator is tried on as real text, most reach the engine unchanged.
    return replace(model, engine=CachingEngine(model.engine)) if model.translates else model


def _partial_coverage(
    metrics: Iterable[str], num_evaluated: int | None, total: int
) -> dict[str, Coverage]:
    """Return each metric's coverage if only a part of the data was evaluated, else no entries."""
    if num_evaluated is None or num_evaluated >= total:
        return {}
    return dict.fromkeys(sorted(metrics), Coverage(examples=num_evaluated, total=total))


def _make_samples(examples: Sequence[EvalExample], predicted_texts: Sequence[str]) -> list[Sample]:
    """Return the first few examples with their predictions, shortened for display."""
    return [
        Sample(
            inputs=example.display[:MAX_SHOWN_CHARACTERS],
            answer=text[:MAX_SHOWN_CHARACTERS],
            reference=example.reference[:MAX_SHOWN_CHARACTERS],
        )
        for example, text in zip(examples[:_NUM_SAMPLES], predicted_texts, strict=False)
        if example.display
    ]


class _BatchCounterHook(tf.train.SessionRunHook):
    """Counts the examples of T2T's evaluation, and reports each batch in the heartbeat."""

    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._batch_size: Any = None
        self.num_examples: int | None = None
        """The examples evaluated so far, or None if the graph does not show its batch size."""

    def begin(self) -> None:
        """Find a tensor for the batch size, which varies, in the input pipeline's output."""
        operations = tf.get_default_graph().get_operations()
        features = (t for op in operations if op.type == "IteratorGetNext" for t in op.outputs)
        batched = next((t for t in features if t.dtype != tf.variant and t.shape.rank), None)
        if batched is not None:
            self._batch_size = tf.shape(batched)[0]
            self.num_examples = 0

    def before_run(self, run_context: Any) -> Any:
        """Ask the session to fetch the batch size along with the step."""
        return None if self._batch_size is None else tf.train.SessionRunArgs(self._batch_size)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        """Count the batch that was just evaluated."""
        self._heartbeat.scored_batches += 1
        if self.num_examples is not None:
            self.num_examples += int(run_values.results)


def _compute_t2t_metrics(
    experiment: Experiment,
    checkpoint: Path,
    counter: _BatchCounterHook,
    required: Container[str | None],
) -> dict[str, float]:
    """Run T2T's evaluation, and return its finite scalar metrics by name.

    Raises `RunFailedError` if the loss is not finite.
    """
    spec = experiment.eval_spec
    hooks = [*spec.hooks, counter]
    num_classes = experiment.hparams.problem_hparams.vocab_size.get("targets")
    create_all_metrics = t2t_metrics.create_evaluation_metrics

    def create_metrics(*arguments: Any) -> dict[str, Any]:
        """Return T2T's metrics without those that flatter, which then miss TensorBoard too."""
        return {
            name: function
            for name, function in create_all_metrics(*arguments).items()
            if not is_flattering(name, num_classes)
            or name in required
            or name.rpartition("/")[2] in required
        }

    with patch.object(t2t_metrics, "create_evaluation_metrics", create_metrics):
        results = experiment.estimator.evaluate(
            spec.input_fn, steps=spec.steps, hooks=hooks, checkpoint_path=str(checkpoint)
        )
    del results["global_step"]
    if not math.isfinite(results["loss"]):
        raise RunFailedError(
            f"The evaluation loss of {checkpoint} is {results['loss']}.",
            "Train again with a lower learning rate, and --restart.",
        )

    values = {
        name: float(value)
        for name, value in results.items()
        if isinstance(value, np.number) and math.isfinite(value)
    }
    # T2T calls them `metrics-PROBLEM/FEATURE/NAME`. The last part is enough where it is unique.
    short_name_counts = Counter(name.rpartition("/")[2] for name in values)
    metrics = {}
    for name, value in values.items():
        short_name = name.rpartition("/")[2]
        metrics[short_name if short_name_counts[short_name] == 1 else name] = value
    if "bits_per_character" in required and "neg_log_perplexity" in metrics:
        nats = -metrics["neg_log_perplexity"] * tokens_per_character(experiment)
        metrics["bits_per_character"] = nats / math.log(2)
    return metrics
