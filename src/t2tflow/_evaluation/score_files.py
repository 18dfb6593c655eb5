"""What `score` reports: each model's scores, and how each differs from the first.

A test set, read as the training data of a model's task would be.

One model's answers to a test set, and their scores.
"""

import heapq
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import BaseModel
from sacrebleu.metrics.chrf import CHRF

from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.recipe import OwnData
from t2tflow._config.text import Normalization, normalized
from t2tflow._data.examples import (
    EvalExample,
    halves,
    identity_of,
    identity_of_picture,
    make_example,
)
from t2tflow._data.readers import detection
from t2tflow._data.readers.limits import USED_CHARACTERS
from t2tflow._data.readers.reading import Example, Reading
from t2tflow._evaluation.bootstrap import Estimate, Measure, estimate, paired_test
from t2tflow._evaluation.scorer import CHUNK_SIZE, score
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.model import Model, accepted, cut_notice
from t2tflow._storage.staging import with_addresses
from t2tflow.errors import InputError


@dataclass(frozen=True)
class TestSet:
    """The examples in one of the files that `t2tflow score` was given."""

    name: str
    task: NoCodeTask
    rows: list[Example]
    """The examples as they were read."""
    pairs: list[tuple[str, str]]
    """The input and the reference of each row. An image is given by its path."""
    skipped: int
    columns: list[str]
    warnings: list[str]

    def examples(self, normalization: Normalization = "given") -> list[EvalExample]:
        """Return the examples, with the hashes that they have for a model that normalizes so."""
        examples = []
        for row, (text, reference) in zip(self.rows, self.pairs, strict=True):
            seen_as = normalized((row.inputs or row.targets)[:USED_CHARACTERS], normalization)
            identity = identity_of_picture(row.digest) or identity_of(seen_as)
            example = make_example(row.picture or text, reference, identity)
            examples.append(replace(example, input=text))
        return examples


def read_test_set(own: OwnData, trained_on: dict[str, str], spelling: Normalization) -> TestSet:
    """`trained_on` names the columns to take where the file has them, and no option says."""
    assert own.kind
    is_told, own = own.input_column or own.target_column, _with_columns(own, trained_on)
    doubts = []
    is_known = is_told or own.input_column == trained_on.get("input_column")
    if own.input_column and own.kind and own.kind.takes == own.kind.gives and not is_known:
        doubts.append(
            f"Nothing says that the model translates from {own.input_column!r} to "
            f"{own.target_column!r}. If it does not, give --input-column and --target-column."
        )
    own = own.model_copy(update={"eval_data": own.train_data, "eval_targets": own.train_targets})
    reading = Reading(own, training=False)
    with detection.naming_addresses():
        examples = list(reading)
    assert own.kind
    if not own.kind.takes:
        pairs = [halves(example.targets) for example in examples]
    elif own.has_labels:
        pairs = [(example.inputs, example.targets) for example in examples]
    else:
        pairs = [(example.inputs, normalized(example.targets, spelling)) for example in examples]
    return TestSet(
        name=str(own.train_data[0]),
        task=own.kind,
        rows=examples,
        pairs=pairs,
        skipped=reading.tally.skipped,
        columns=[name for name in (own.input_column, own.target_column) if name],
        warnings=[*doubts, *map(with_addresses, reading.tally.warnings())],
    )


def _with_columns(own: OwnData, trained_on: dict[str, str]) -> OwnData:
    if not (own.input_column or own.target_column or own.train_targets):
        for names in (trained_on, *({option: name} for option, name in trained_on.items())):
            with suppress(InputError):
                return detection.settle(own.model_copy(update=names))
    return detection.settle(own)


@dataclass
class Answers:
    texts: list[str]
    merit: Callable[[int], float]
    """How well the example at that place was answered."""
    measures: dict[str, Measure]
    warnings: list[str]
    estimates: dict[str, Estimate] = field(init=False)

    def __post_init__(self) -> None:
        self.estimates = {k: estimate(v) for k, v in self.measures.items()}


def answer_all(model: Model, test: TestSet, advance: Callable[[int], None]) -> Answers:
    """An example that the model refuses has an empty answer, and so is wrong."""
    if not test.task.takes:
        return _likelihoods(model, test, advance)
    gives_labels = test.task.gives == "label"
    scored = score(model, test.examples(), with_probabilities=gives_labels, on_progress=advance)
    best, texts, warnings = scored.predictions, scored.texts, []
    references = [reference for _, reference in test.pairs]
    if refusal := scored.first_refusal("Example"):
        if len(scored.refusals) == len(texts):
            raise refusal
        count = len(scored.refusals)
        warnings.append(f"It refuses {count:,} examples, which count as wrong. {refusal.cause}")
    if cut := sum(found.cut for found in best):
        warnings.append(cut_notice(f"{cut:,} of its answers"))
    labels = model.codec.encoders["targets"]
    if isinstance(labels, LabelEncoder) and (unknown := set(references) - set(labels.labels)):
        count = sum(reference in unknown for reference in references)
        warnings.append(
            f"{count:,} examples have a label that it cannot give, such as {min(unknown)!r}. "
            f"Its own are such as {', '.join(map(repr, labels.labels[:3]))}."
        )

    def merit(place: int) -> float:
        if gives_labels:
            is_right = texts[place] == references[place]
            return (1 + math.exp(best[place].score)) * (1 if is_right else -1)
        return float(CHRF().sentence_score(texts[place], [references[place]]).score)

    return Answers(texts, merit, scored.measures, warnings)


def _likelihoods(model: Model, test: TestSet, advance: Callable[[int], None]) -> Answers:
    """Of the second half of each text. By the character, so that vocabularies may differ."""
    outcomes = []
    for start in range(0, len(test.pairs), CHUNK_SIZE):
        chunk = test.pairs[start : start + CHUNK_SIZE]
        outcomes += model.score(chunk)
        advance(len(chunk))
    # No likelihood could stand in for a text that it refuses.
    bits = -np.array(accepted(outcomes, f"In {test.name}, example")) / math.log(2)
    letters = np.array([len(reference) + 1 for _, reference in test.pairs])
    each = bits / letters
    return Answers(
        [f"{value:.2f} bits a character" for value in each],
        lambda place: -float(each[place]),
        {
            "bits_per_character": Measure(
                lambda weights: float(weights @ bits / (weights @ letters)), len(bits)
            )
        },
        [],
    )


class Score(BaseModel):
    model: str
    export_dir: str
    data: str
    examples: int
    skipped: int
    """Faulty rows, which the scores do not cover."""
    trained_on: int | None
    """None where the training data is not at hand."""
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    signatures: dict[str, str]


class Difference(BaseModel):
    inputs: str
    reference: str
    baseline: str
    model: str
    model_is_better: bool


class Comparison(BaseModel):
    baseline: str
    model: str
    data: str
    changes: dict[str, float]
    p_values: dict[str, float]
    differing: int
    examples: list[Difference]


class Scoring(BaseModel):
    scores: list[Score] = []
    comparisons: list[Comparison] = []
    warnings: list[str] = []


def score_of(
    model: str, export: str, test: TestSet, answers: Answers, trained_on: int | None
) -> Score:
    found = answers.estimates.items()
    return Score(
        model=model,
        export_dir=export,
        data=test.name,
        examples=len(test.rows),
        skipped=test.skipped,
        trained_on=trained_on,
        metrics={name: each.value for name, each in found},
        intervals={name: each.interval for name, each in found},
        signatures={name: each.signature for name, each in found if each.signature},
    )


def compare(
    names: tuple[str, str], test: TestSet, first: Answers, other: Answers, shown: int
) -> Comparison:
    places = [n for n, text in enumerate(first.texts) if text != other.texts[n]]
    gains = {place: other.merit(place) - first.merit(place) for place in places}
    if test.task.gives == "label":
        # Two wrong labels say nothing of which model is better.
        right = {n for n in places if test.pairs[n][1] in (first.texts[n], other.texts[n])}
        gains = {place: gains[place] for place in sorted(right)}
    tests = {}
    for name, old in first.estimates.items():
        new = other.estimates[name]
        tests[name] = paired_test((old.value, old.resampled), (new.value, new.resampled))
    return Comparison(
        baseline=names[0],
        model=names[1],
        data=test.name,
        changes={name: paired.change for name, paired in tests.items()},
        p_values={name: paired.p_value for name, paired in tests.items()},
        differing=len(places),
        examples=[
            Difference(
                inputs=with_addresses(test.pairs[place][0]),
                reference=test.pairs[place][1],
                baseline=first.texts[place],
                model=other.texts[place],
                model_is_better=gains[place] > 0,
            )
            for place in heapq.nlargest(shown, gains, key=lambda place: abs(gains[place]))
            if gains[place]
        ],
    )
