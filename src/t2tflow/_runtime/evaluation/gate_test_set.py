"""The gate's tests: this run's evaluation data, and what the served model was promoted on.

Which examples are drawn depends on nothing that the new model was trained on.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator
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
from t2tflow._config.requests import BuildTestSet
from t2tflow._data.examples import EvalExample, SeenExamples, StoredExamples
from t2tflow._records.exports import Interface
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.held_out import DECODES_PER_EVAL_STEP, parse_example, records_of
from t2tflow._runtime.export.interface import find_interface
from t2tflow._storage import on_disk
from t2tflow.errors import InputError


def hashes_of_training(experiment: Experiment, interface: Interface) -> np.ndarray:
    """Return the sorted hashes of the training examples, as `SeenExamples` takes them."""
    records = records_of(experiment, "train")
    examples = (parse_example(experiment, interface, record) for record in records)
    pairs = ((example.exact_hash, example.loose_hash) for example in examples)
    return np.unique(np.fromiter(itertools.chain.from_iterable(pairs), np.uint64))


class Drawn(NamedTuple):
    unseen: list[EvalExample]
    leaked: list[EvalExample]
    """Those that only the new model was trained on."""
    selection: Selection


def draw(
    examples: Iterable[EvalExample],
    by_served: Container[EvalExample],
    by_new: Container[EvalExample],
    allowed_lost: Container[str],
    limit: int,
) -> Drawn:
    left_out, total = Counter[str](), 0

    def eligible() -> Iterator[EvalExample]:
        nonlocal total
        for example in examples:
            total += 1
            if example.reference in allowed_lost:
                left_out["class_allowed_to_be_lost"] += 1
            elif example in by_served:
                left_out["served_model_trained_on"] += 1
            else:
                yield example

    # By hash, since the order of a shard changes with the training data, or may be that of classes.
    chosen = heapq.nsmallest(limit, eligible(), key=lambda e: (e.exact_hash, e.reference, e.input))
    left_out["over_the_limit"] = total - left_out.total() - len(chosen)
    unseen = [example for example in chosen if example not in by_new]
    leaked = [example for example in chosen if example in by_new]
    left_out["new_model_trained_on"] = len(leaked)
    distinct = len({example.exact_hash for example in unseen})
    return Drawn(
        unseen, leaked, Selection(examples=len(unseen), distinct=distinct, left_out=+left_out)
    )


def build_test_set(request: BuildTestSet, channel: Channel) -> GateTestSetSummary:
    experiment, directory = make_experiment(request), on_disk(request.test_set)
    interface = find_interface(experiment)
    if interface is None:
        raise InputError(
            "The gate cannot score this problem: its inputs or answers are not lines of text.",
            "Leave out --serving-dir, and serve the export as it is.",
        )
    wants_labels, labels = interface.gives_labels, set[str]()

    def held_out() -> Iterator[EvalExample]:
        for record in records_of(experiment, request.recipe.held_out_split):
            item = parse_example(experiment, interface, record)
            labels.update([item.reference] * wants_labels)
            yield item

    def keep(name: str, examples: list[EvalExample]) -> None:
        StoredExamples.of(examples, has_labels=wants_labels).write(directory / name)

    channel.heartbeat.activity = "reading the training data"
    trained_on = hashes_of_training(experiment, interface)
    if request.seen_by_ancestors:
        trained_on = np.union1d(trained_on, np.load(on_disk(request.seen_by_ancestors)))
    np.save(directory / SEEN_FILE, trained_on)
    before = np.load(on_disk(request.seen_by_served)) if request.seen_by_served else trained_on[:0]
    by_served = SeenExamples(before, matches_loosely=request.loosely)
    by_new = SeenExamples(trained_on, matches_loosely=request.loosely)
    allowed_lost = set(request.allowed_lost) if wants_labels else ()

    limit = request.recipe.eval_steps * DECODES_PER_EVAL_STEP
    own = draw(held_out(), by_served, by_new, allowed_lost, limit)
    keep(TEST_FILE, own.unseen)
    keep(LEAKED_FILE, own.leaked)
    summary = GateTestSetSummary(
        takes=interface.takes, wants_labels=wants_labels, labels=sorted(labels), own=own.selection
    )
    if request.earlier_test:
        kept = StoredExamples.load(request.earlier_test)
        earlier = draw(kept, by_served, by_new, allowed_lost, len(kept))
        if (earlier.unseen or earlier.leaked) and earlier.unseen != own.unseen:
            summary.earlier = earlier.selection
            if earlier.unseen:
                keep(EARLIER_FILE, earlier.unseen)
    return summary
