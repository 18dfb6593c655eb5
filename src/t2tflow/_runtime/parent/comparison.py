"""Scores a child and its parent on the same examples: the child's own, and the parent's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from t2tflow._config.job import DECODING
from t2tflow._config.requests import CompareWithParent
from t2tflow._data.examples import EvalExample, SeenExamples, StoredExamples
from t2tflow._records.parent import Comparisons, ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.evaluation.gate_scoring import score_in_job
from t2tflow._runtime.evaluation.gate_test_set import draw, hashes_of_training
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.graph import ServingGraph, model_on
from t2tflow._runtime.export.held_out import DECODES_PER_EVAL_STEP, parse_example, records_of
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._runtime.parent.fit import without_data
from t2tflow._runtime.parent.reading import COMPARED_EXAMPLES
from t2tflow._storage import on_disk
from t2tflow._storage.scratch import scratch_directory
from t2tflow.results import ParentComparison


def compare_with_parent(request: CompareWithParent, channel: Channel) -> Comparisons:
    child, kept, recipe = make_experiment(request), ParentDir(request.parent_dir), request.recipe
    if (interface := find_interface(child)) is None or recipe.parent is None:
        return Comparisons()
    channel.heartbeat.activity = "reading the training data"
    trained_on = hashes_of_training(child, interface)
    before = np.load(on_disk(kept.seen)) if kept.seen.is_file() else trained_on[:0]
    by_parent, by_child = SeenExamples(before), SeenExamples(trained_on)
    limit = min(COMPARED_EXAMPLES, recipe.eval_steps * DECODES_PER_EVAL_STEP)
    records = records_of(child, recipe.held_out_split)
    held_out = (parse_example(child, interface, record) for record in records)
    tests = {
        name: draw(examples, by_parent, by_child, (), limit).unseen
        for name, examples in (
            ("new_data", held_out),
            ("parent_data", StoredExamples.load(kept.test)),
        )
    }
    tests = {name: examples for name, examples in tests.items() if examples}
    if not tests:
        return Comparisons()
    channel.heartbeat.activity = DECODING
    ours = _scores(child, on_disk(request.checkpoint), tests, channel)
    as_it_was = {name: getattr(recipe.parent, name) for name in ("model", "hparams_set")}
    as_it_was |= {"adopted_hparams": recipe.parent.hparams, "hparams": "", "fitted_hparams": {}}
    with scratch_directory() as scratch:
        room = request.room_for_answers
        parent = without_data(recipe.model_copy(update=as_it_was), kept, scratch, room)
        theirs = _scores(parent, on_disk(kept.weights.prefix), tests, channel)
    compared = {
        name: ParentComparison(examples=len(examples), parent=theirs[name], child=ours[name])
        for name, examples in tests.items()
    }
    return Comparisons(**compared)


def _scores(
    experiment: Experiment,
    checkpoint: Path,
    tests: Mapping[str, Sequence[EvalExample]],
    channel: Channel,
) -> dict[str, dict[str, float]]:
    """Return a checkpoint's scores on each of the `tests`, as points out of 100."""
    interface = find_interface(experiment)
    assert interface
    model = model_on(ServingGraph(experiment, checkpoint).run, experiment, interface, SCORED_TOKENS)
    metrics = ("accuracy",) if interface.gives_labels else ("chrf", "bleu")
    scores = {}
    for name, examples in tests.items():
        # Inputs of similar lengths need little padding.
        scored = score_in_job(model, sorted(examples, key=lambda e: len(e.input)), channel)
        scores[name] = {metric: scored.points(metric) for metric in metrics}
    return scores
