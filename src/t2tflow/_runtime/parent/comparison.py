"""Scores a child and its parent on the same examples, from the evaluation data of each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from t2tflow._config.job import DECODING
from t2tflow._config.outputs import compared_metrics
from t2tflow._config.requests import DECODES_PER_EVAL_STEP, MAX_COMPARED_EXAMPLES, CompareWithParent
from t2tflow._data.examples import EvalExample, SeenExamples, StoredExamples
from t2tflow._evaluation.baseline import trivial_baseline
from t2tflow._records.exports import Interface
from t2tflow._records.parent import Comparisons, ParentDir
from t2tflow._records.text_profile import TextProfile
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.evaluation.gate_scoring import score_with_heartbeat
from t2tflow._runtime.evaluation.gate_test_set import select_test_examples
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.graph import ServingGraph, model_from_graph
from t2tflow._runtime.export.held_out import (
    hash_training_examples,
    parse_example,
    read_split,
)
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.export.text_handling import text_profile
from t2tflow._runtime.features import MAX_SCORED_TOKENS
from t2tflow._runtime.parent.fit import make_experiment_without_data
from t2tflow._storage import as_local_path
from t2tflow._storage.scratch import scratch_directory
from t2tflow.results import BaselineScore, ParentComparison


def compare_with_parent(request: CompareWithParent, channel: Channel) -> Comparisons:
    """Return the scores of both models, on the child's evaluation data and on the parent's.

    Only examples that neither model is known to have been trained on are used. A comparison for
    which there are no such examples is left out.
    """
    child = make_experiment(request)
    parent_dir = ParentDir(request.parent_dir)
    recipe = request.recipe
    interface = find_interface(child)
    if interface is None or recipe.parent is None:
        return Comparisons()

    channel.heartbeat.activity = "reading the training data"
    test_sets = _select_test_sets(request, child, interface, parent_dir)
    if not test_sets:
        return Comparisons()

    channel.heartbeat.activity = DECODING
    child_scores = _score_checkpoint(child, as_local_path(request.checkpoint), test_sets, channel)

    parent_settings = {
        "model": recipe.parent.model,
        "hparams_set": recipe.parent.hparams_set,
        "adopted_hparams": recipe.parent.hparams,
        "hparams": "",
        "fitted_hparams": {},
    }
    with scratch_directory() as scratch:
        parent = make_experiment_without_data(
            recipe.model_copy(update=parent_settings),
            parent_dir,
            scratch,
            request.min_decode_extra_length,
        )
        # A parent that was stored without a profile would get one like the child's on export.
        if profile := parent_dir.profile() or text_profile(child):
            profile.write(scratch / TextProfile.file_name)
        parent_checkpoint = as_local_path(parent_dir.weights.prefix)
        parent_scores = _score_checkpoint(parent, parent_checkpoint, test_sets, channel)

    comparisons = {}
    for name, examples in test_sets.items():
        description, trivial = trivial_baseline(examples, interface.gives)
        comparisons[name] = ParentComparison(
            examples=len(examples),
            parent=parent_scores[name],
            child=child_scores[name],
            baselines={
                metric: BaselineScore(score=trivial.points(metric), description=description)
                for metric in child_scores[name]
            },
        )
    return Comparisons(**comparisons)


def _select_test_sets(
    request: CompareWithParent, child: Experiment, interface: Interface, parent_dir: ParentDir
) -> dict[str, list[EvalExample]]:
    """Return the non-empty sets of examples that neither model has seen, by `Comparisons` field."""
    child_hashes = hash_training_examples(child, interface, request.recipe.own_data)
    if parent_dir.seen.is_file():
        parent_hashes = np.load(as_local_path(parent_dir.seen))
    else:
        parent_hashes = child_hashes[:0]
    seen_by_parent = SeenExamples(parent_hashes)
    seen_by_child = SeenExamples(child_hashes)

    limit = min(MAX_COMPARED_EXAMPLES, request.recipe.eval_steps * DECODES_PER_EVAL_STEP)
    records = read_split(child, request.recipe.held_out_split)
    new_data = (parse_example(child, interface, record) for record in records)
    parent_data = StoredExamples.load(parent_dir.test)
    test_sets = {
        name: select_test_examples(examples, seen_by_parent, seen_by_child, (), limit).unseen
        for name, examples in (("new_data", new_data), ("parent_data", parent_data))
    }
    return {name: examples for name, examples in test_sets.items() if examples}


def _score_checkpoint(
    experiment: Experiment,
    checkpoint: Path,
    test_sets: Mapping[str, Sequence[EvalExample]],
    channel: Channel,
) -> dict[str, dict[str, float]]:
    """Return a checkpoint's scores on each of the `test_sets`, as points out of 100."""
    interface = find_interface(experiment)
    assert interface
    graph = ServingGraph(experiment, checkpoint)
    model = model_from_graph(graph.run, experiment, interface, MAX_SCORED_TOKENS)
    metrics = compared_metrics(interface.gives)

    scores = {}
    for name, examples in test_sets.items():
        # Inputs of similar lengths need little padding.
        by_length = sorted(examples, key=lambda example: len(example.input))
        scored = score_with_heartbeat(model, by_length, channel)
        scores[name] = {metric: scored.points(metric) for metric in metrics}
    return scores
