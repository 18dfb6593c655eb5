"""Builds the gate's test sets, on which a new model is compared with the served one.

One set comes from this run's evaluation data, and one from the examples that the served model was
promoted on. Which examples are sampled does not depend on what the new model was trained on.
"""

import heapq
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2tflow._config.gate import (
    EARLIER_FILE,
    LEAKED_FILE,
    SEEN_FILE,
    TEST_FILE,
    GateTestSetSummary,
    Selection,
)
from t2tflow._config.outputs import Output, labels_in
from t2tflow._config.requests import DECODES_PER_EVAL_STEP, PAIRS_PER_EVAL_STEP, BuildTestSet
from t2tflow._data.examples import EvalExample, SeenExamples, StoredExamples
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.experiment import make_experiment
from t2tflow._runtime.export.held_out import (
    hash_training_examples,
    parse_example,
    read_split,
)
from t2tflow._runtime.export.interface import find_interface
from t2tflow._storage import as_local_path
from t2tflow.errors import InputError

# A text's label is quick to predict, and accuracy needs more examples than chrF does.
_LABELLED_TEXTS_PER_EVAL_STEP = 500


class SelectedExamples(NamedTuple):
    """The examples that were sampled for comparing a new model with the served one."""

    unseen: list[EvalExample]
    """The examples that neither model was trained on."""
    leaked: list[EvalExample]
    """The examples that only the new model was trained on."""
    selection: Selection
    """How many examples were selected, and how many were left out for each reason."""


@dataclass(frozen=True)
class _WithLabel:
    """Contains each reference that is one of some labels, or a set with one of them."""

    labels: frozenset[str]
    gives: Output

    def __contains__(self, reference: object) -> bool:
        return not self.labels.isdisjoint(labels_in(str(reference), self.gives))


def build_test_set(request: BuildTestSet, channel: Channel) -> GateTestSetSummary:
    """Write the test sets and the hashes of the training data to `request.test_set`.

    Raises `InputError` if the model has no text or image interface.
    """
    experiment = make_experiment(request)
    directory = as_local_path(request.test_set)
    interface = find_interface(experiment)
    if interface is None:
        raise InputError(
            "The gate cannot score this problem: its inputs or targets are not lines of text.",
            "Leave out --serving-dir, and serve the export as it is.",
        )
    has_labels = interface.gives_labels
    labels = set[str]()

    def read_held_out() -> Iterator[EvalExample]:
        """Yield the run's evaluation examples, and collect their labels in `labels`."""
        for record in read_split(experiment, request.recipe.held_out_split):
            example = parse_example(experiment, interface, record)
            labels.update(labels_in(example.reference, interface.gives))
            yield example

    def write_examples(file_name: str, examples: list[EvalExample]) -> None:
        StoredExamples.from_examples(examples, has_labels=has_labels).write(directory / file_name)

    channel.heartbeat.activity = "reading the training data"
    new_hashes = hash_training_examples(experiment, interface, request.recipe.own_data)
    if request.seen_by_ancestors:
        new_hashes = np.union1d(new_hashes, np.load(as_local_path(request.seen_by_ancestors)))
    np.save(directory / SEEN_FILE, new_hashes)
    if request.seen_by_served:
        served_hashes = np.load(as_local_path(request.seen_by_served))
    else:
        served_hashes = new_hashes[:0]
    seen_by_served = SeenExamples(served_hashes, matches_loosely=request.loosely)
    seen_by_new = SeenExamples(new_hashes, matches_loosely=request.loosely)
    excluded = _WithLabel(frozenset(request.allowed_lost), interface.gives)

    is_cheap = has_labels and interface.takes == "text"
    per_step = _LABELLED_TEXTS_PER_EVAL_STEP if is_cheap else DECODES_PER_EVAL_STEP
    if interface.retrieval:
        per_step = PAIRS_PER_EVAL_STEP
    limit = request.recipe.eval_steps * per_step
    current = select_test_examples(read_held_out(), seen_by_served, seen_by_new, excluded, limit)
    write_examples(TEST_FILE, current.unseen)
    write_examples(LEAKED_FILE, current.leaked)
    summary = GateTestSetSummary(
        takes=interface.takes, gives=interface.gives, labels=sorted(labels), own=current.selection
    )

    if request.earlier_test:
        stored = StoredExamples.load(request.earlier_test)
        earlier = select_test_examples(stored, seen_by_served, seen_by_new, excluded, len(stored))
        if (earlier.unseen or earlier.leaked) and earlier.unseen != current.unseen:
            summary.earlier = earlier.selection
            if earlier.unseen:
                write_examples(EARLIER_FILE, earlier.unseen)
    return summary


def select_test_examples(
    examples: Iterable[EvalExample],
    seen_by_served: Container[EvalExample],
    seen_by_new: Container[EvalExample],
    excluded_labels: Container[str],
    limit: int,
) -> SelectedExamples:
    """Sample up to `limit` examples, and separate those that the new model was trained on.

    An example is never sampled if the served model was trained on it, or if its label is among
    `excluded_labels`, which are the classes that the new model is allowed to lose.
    """
    left_out = Counter[str]()
    total = 0
    # A model that was trained on one reference of an input has seen the input for all of them.
    served_inputs = set[int]()

    def eligible_examples() -> Iterator[EvalExample]:
        """Yield the examples that may be sampled, and count the others."""
        nonlocal total
        for example in examples:
            total += 1
            if example.reference in excluded_labels:
                left_out["class_allowed_to_be_lost"] += 1
            elif example in seen_by_served:
                left_out["served_model_trained_on"] += 1
                served_inputs.add(example.exact_hash)
            else:
                yield example

    # Sampling goes by hash, because a shard's order changes with the training data, and a shard may
    # be sorted by class.
    sample = heapq.nsmallest(
        limit, eligible_examples(), key=lambda e: (e.exact_hash, e.reference, e.input)
    )
    left_out["over_the_limit"] = total - left_out.total() - len(sample)

    usable = [example for example in sample if example.exact_hash not in served_inputs]
    left_out["served_model_trained_on"] += len(sample) - len(usable)
    leaked_inputs = {example.exact_hash for example in usable if example in seen_by_new}
    unseen = [example for example in usable if example.exact_hash not in leaked_inputs]
    leaked = [example for example in usable if example.exact_hash in leaked_inputs]
    left_out["new_model_trained_on"] = len(leaked)
    selection = Selection(
        examples=len(unseen),
        distinct=len({example.exact_hash for example in unseen}),
        left_out={reason: count for reason, count in left_out.items() if count > 0},
    )
    return SelectedExamples(unseen, leaked, selection)
