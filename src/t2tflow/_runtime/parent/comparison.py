"""Scores a child and its parent on the same examples: the child's own, and the parent's."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from t2tflow._inference.codec import Question, RefusalError
from t2tflow._records.gate_test import GateExample, GateExamples
from t2tflow._records.parent import Comparisons, ParentDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.evaluation.gate_test_set import among, as_example, draw, hashes_of_training
from t2tflow._runtime.evaluation.scoring import marks_of
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.graph import ServingGraph, model_on
from t2tflow._runtime.export.held_out import DECODES_PER_EVAL_STEP, as_item, records_of
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._runtime.parent.fit import without_data
from t2tflow._runtime.parent.reading import COMPARED_EXAMPLES
from t2tflow._spec.events import DECODING
from t2tflow._spec.requests import CompareWithParent
from t2tflow._storage import on_disk
from t2tflow._storage.scratch import scratch_directory
from t2tflow.results import ParentComparison

_LINES_AT_ONCE = 128


def compare_with_parent(request: CompareWithParent, channel: Channel) -> Comparisons:
    child, kept, recipe = make_experiment(request), ParentDir(request.parent_dir), request.recipe
    if (interface := find_interface(child)) is None or recipe.parent is None:
        return Comparisons()
    channel.heartbeat.activity = "reading the training data"
    trained_on = hashes_of_training(child, interface)
    before = np.load(on_disk(kept.seen)) if kept.seen.is_file() else trained_on[:0]
    by_parent, by_child = (among(seen, loosely=True) for seen in (before, trained_on))
    limit = min(COMPARED_EXAMPLES, recipe.eval_steps * DECODES_PER_EVAL_STEP)
    records, test = records_of(child, recipe.held_out_split), GateExamples.read(kept.test)
    held_out = (as_example(as_item(child, interface, record)) for record in records)
    tests = {
        name: draw(examples, by_parent, by_child, (), limit).unseen
        for name, examples in (
            ("new_data", held_out),
            ("parent_data", test.examples if test else ()),
        )
    }
    questions = list(dict.fromkeys(e.question for e in itertools.chain(*tests.values())))
    if not questions:
        return Comparisons()
    channel.heartbeat.activity = DECODING
    ours = _answers(child, on_disk(request.checkpoint), questions, channel)
    as_it_was = {name: getattr(recipe.parent, name) for name in ("model", "hparams_set")}
    as_it_was |= {"adopted_hparams": recipe.parent.hparams, "hparams": "", "fitted_hparams": {}}
    with scratch_directory() as scratch:
        room = request.room_for_answers
        parent = without_data(recipe.model_copy(update=as_it_was), kept, scratch, room)
        theirs = _answers(parent, on_disk(kept.weights.prefix), questions, channel)
    compared = {
        name: ParentComparison(
            examples=len(examples),
            parent=_scores(examples, theirs, wants_labels=interface.gives_labels),
            child=_scores(examples, ours, wants_labels=interface.gives_labels),
        )
        for name, examples in tests.items()
        if examples
    }
    return Comparisons(**compared)


def _answers(
    experiment: Experiment, checkpoint: Path, questions: Sequence[Question], channel: Channel
) -> dict[Question, str]:
    interface, answers = find_interface(experiment), {}
    assert interface
    model = model_on(ServingGraph(experiment, checkpoint).run, experiment, interface, SCORED_TOKENS)
    by_length = sorted(questions, key=len)
    for start in range(0, len(by_length), _LINES_AT_ONCE):
        asked = by_length[start : start + _LINES_AT_ONCE]
        for question, outcome in zip(asked, model.answer(asked), strict=True):
            if not isinstance(outcome, RefusalError):
                answers[question] = outcome[0].text
        channel.heartbeat.scored_batches += 1
    return answers


def _scores(
    examples: Sequence[GateExample], answers: Mapping[Question, str], *, wants_labels: bool
) -> dict[str, float]:
    marks = marks_of(examples, answers, wants_labels=wants_labels)
    if marks.bleu is None:
        return {"accuracy": marks.score}
    return {"chrf": marks.score, "bleu": marks.bleu}
