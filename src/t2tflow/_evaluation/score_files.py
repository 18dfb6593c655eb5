"""The work behind `t2tflow score`: read test sets, score models on them, and compare models.

A test set is read in the same way as training data for the models' task.
"""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import BaseModel
from sacrebleu.metrics.chrf import CHRF

from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.outputs import labels_in, split_labels
from t2tflow._config.recipe import UserData
from t2tflow._config.text import Normalization, normalize_text
from t2tflow._data.examples import (
    EvalExample,
    image_identity,
    make_example,
    split_in_half,
    text_identity,
)
from t2tflow._data.readers import detection
from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._data.readers.reading import Example, ExampleReader
from t2tflow._evaluation.baseline import frequency_log_probability, trivial_baseline
from t2tflow._evaluation.bootstrap import Estimate, Measure, estimate, paired_test
from t2tflow._evaluation.references import join_subwords
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.model import CHUNK_SIZE, Model, require_results
from t2tflow._inference.predictions import count_flags
from t2tflow._storage.staging import restore_bucket_addresses
from t2tflow.errors import InputError
from t2tflow.results import BaselineScore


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
    left_out: int = 0
    """The number of examples that are missing from `rows`, since a model was trained on them."""

    def without(self, is_trained_on: np.ndarray) -> "TestSet":
        """Return the test set without the marked examples, or raise `InputError` if all are."""
        if is_trained_on.all():
            raise InputError(
                f"All {len(self.rows):,} examples of {self.name} were trained on, by a model or "
                "one of its ancestors, so none can be scored.",
                "Give --eval-data that was kept out of training.",
            )
        return replace(
            self,
            rows=list(itertools.compress(self.rows, ~is_trained_on)),
            pairs=list(itertools.compress(self.pairs, ~is_trained_on)),
            left_out=int(is_trained_on.sum()),
        )

    @cached_property
    def baselines(self) -> dict[str, BaselineScore]:
        """The trivial baseline of each metric that models get on this test set."""
        if self.task.takes:
            return trivial_baseline(self.examples(), self.task.gives).scores()
        # The line break stands for the end of a text, which a model has to predict too.
        characters = Counter("".join(f"{reference}\n" for _, reference in self.pairs))
        bits = -frequency_log_probability(characters.values()) / math.log(2)
        description = "predicting how frequent each character is"
        return {"bits_per_character": BaselineScore(score=bits, description=description)}

    def examples(self, normalization: Normalization = "given") -> list[EvalExample]:
        """Return the examples, hashed as they would be for a model with this normalization."""
        examples = []
        for row, (text, reference) in zip(self.rows, self.pairs, strict=True):
            seen_as = normalize_text(
                (row.inputs or row.targets)[:MAX_EXAMPLE_CHARACTERS], normalization
            )
            identity = image_identity(row.digest) or text_identity(seen_as)
            example = make_example(row.image or text, reference, identity)
            examples.append(replace(example, input=text))
        return examples


def read_test_set(
    user_data: UserData, trained_on: dict[str, str], normalization: Normalization
) -> TestSet:
    """Read the test set that `user_data` names as its training files.

    `trained_on` maps column options to the columns that the model was trained on. Those are used if
    the file has them and no option names others.
    """
    assert user_data.no_code_task
    user_data = user_data.model_copy(
        update={"eval_data": user_data.train_data, "eval_targets": user_data.train_targets}
    )
    has_column_option = user_data.input_column or user_data.target_column
    user_data = _resolve_columns(user_data, trained_on)
    warnings = []
    is_known = has_column_option or user_data.input_column == trained_on.get("input_column")
    if (
        user_data.input_column
        and user_data.no_code_task
        and user_data.no_code_task.takes == user_data.no_code_task.gives
        and not is_known
    ):
        warnings.append(
            f"Nothing says that the model translates from {user_data.input_column!r} to "
            f"{user_data.target_column!r}. If it does not, give --input-column and --target-column."
        )

    reader = ExampleReader(user_data, training=False)
    with detection.errors_with_bucket_urls():
        examples = list(reader)
    assert user_data.no_code_task
    if not user_data.no_code_task.takes:
        pairs = [split_in_half(example.targets) for example in examples]
    elif user_data.gives != "text":
        pairs = [(example.inputs, example.targets) for example in examples]
    else:
        pairs = [
            (example.inputs, normalize_text(example.targets, normalization)) for example in examples
        ]
    return TestSet(
        name=str(user_data.train_data[0]),
        task=user_data.no_code_task,
        rows=examples,
        pairs=pairs,
        skipped=reader.tally.skipped,
        columns=[name for name in (user_data.input_column, user_data.target_column) if name],
        warnings=[*warnings, *map(restore_bucket_addresses, reader.tally.warnings())],
    )


def _resolve_columns(user_data: UserData, trained_on: dict[str, str]) -> UserData:
    """Return the options with columns filled in, preferring those the model was trained on."""
    if not (user_data.input_column or user_data.target_column or user_data.train_targets):
        for names in (trained_on, *({option: name} for option, name in trained_on.items())):
            with suppress(InputError):
                return detection.infer_task_and_columns(user_data.model_copy(update=names))
    return detection.infer_task_and_columns(user_data)


@dataclass
class ScoredPredictions:
    """One model's predictions for a test set, with their scores and confidence intervals."""

    texts: list[str]
    quality: Callable[[int], float]
    """Returns how good the prediction for the example at an index is. Higher is better."""
    measures: dict[str, Measure]
    warnings: list[str]
    estimates: dict[str, Estimate] = field(init=False)

    def __post_init__(self) -> None:
        self.estimates = {name: estimate(measure) for name, measure in self.measures.items()}


def predict_test_set(
    model: Model, test: TestSet, on_progress: Callable[[int], None]
) -> ScoredPredictions:
    """Predict and score every example. `on_progress` receives the size of each finished chunk.

    An example that the model refuses gets an empty prediction, and so counts as wrong. If the model
    refuses all of them, `InputError` is raised.
    """
    if not test.task.takes:
        return _score_likelihoods(model, test, on_progress)
    gives = test.task.gives
    scored = score(
        model, test.examples(), with_probabilities=gives == "label", on_progress=on_progress
    )

    warnings = []
    if refusal := scored.first_refusal("Example"):
        if len(scored.refusals) == len(scored.examples):
            raise refusal
        count = len(scored.refusals)
        warnings.append(f"It refuses {count:,} examples, which count as wrong. {refusal.cause}")
    for flag, count in count_flags(scored.predictions).items():
        warnings.append(flag.describe(f"{count:,} of its predictions"))
    if isinstance(labels := model.codec.encoders.get("targets"), LabelEncoder):
        known = set(labels.labels)
        unknown = [set(labels_in(reference, gives)) - known for _, reference in test.pairs]
        if count := sum(map(bool, unknown)):
            warnings.append(
                f"{count:,} examples have a label that it cannot give, such as "
                f"{min(set[str]().union(*unknown))!r}. "
                f"Its own labels include {', '.join(map(repr, labels.labels[:3]))}."
            )

    texts = scored.texts
    if gives == "vector":
        texts = [f"the document is at rank {rank:,.0f}" for rank in scored.ranks]
    return ScoredPredictions(texts, _quality_function(scored), scored.measures, warnings)


def _quality_function(scored: Scored) -> Callable[[int], float]:
    """Return a function that says how good the prediction at an index is. Higher is better."""
    texts, examples = scored.texts, scored.examples
    references = [example.reference for example in examples]
    if scored.gives == "vector":
        return lambda index: 1 / scored.ranks[index]
    if scored.gives == "labels":
        return lambda n: -len({*split_labels(texts[n])} ^ {*split_labels(references[n])})
    if scored.gives == "label":
        return lambda n: (
            (1 + math.exp(scored.predictions[n].score)) * (1 if texts[n] == references[n] else -1)
        )

    joined_texts, joined_references = join_subwords(texts, references)
    by_input: dict[str | bytes, list[str]] = {}
    for example, reference in zip(examples, joined_references, strict=True):
        by_input.setdefault(example.input, []).append(reference)
    return lambda n: float(
        CHRF().sentence_score(joined_texts[n], by_input[examples[n].input]).score
    )


def _score_likelihoods(
    model: Model, test: TestSet, on_progress: Callable[[int], None]
) -> ScoredPredictions:
    """Score a language model by its likelihood of the second half of each text.

    The unit is bits per character, so that models with different vocabularies can be compared.
    """
    outcomes = []
    for start in range(0, len(test.pairs), CHUNK_SIZE):
        chunk = test.pairs[start : start + CHUNK_SIZE]
        outcomes += model.score(chunk)
        on_progress(len(chunk))
    # No likelihood could stand in for a text that the model refuses.
    bits = -np.array(require_results(outcomes, f"In {test.name}, example")) / math.log(2)
    characters = np.array([len(reference) + 1 for _, reference in test.pairs])
    per_character = bits / characters
    return ScoredPredictions(
        [f"{value:.2f} bits a character" for value in per_character],
        lambda index: -float(per_character[index]),
        {
            "bits_per_character": Measure(
                lambda weights: float(weights @ bits / (weights @ characters)), len(bits)
            )
        },
        [],
    )


class Score(BaseModel):
    """One model's scores on one test set."""

    model: str
    export_dir: str
    data: str
    examples: int
    """The number of examples that were scored."""
    skipped: int
    """The number of malformed rows, which the scores do not cover."""
    left_out: int
    """The number of examples that were not scored, since one of the models was trained on them."""
    trained_on: int | None
    """How many of those this model was trained on, or None without its training data."""
    metrics: dict[str, float]
    baselines: dict[str, BaselineScore]
    intervals: dict[str, tuple[float, float]]
    signatures: dict[str, str]


class Difference(BaseModel):
    """An example for which a model's prediction differs from the baseline's."""

    inputs: str
    reference: str
    baseline: str
    model: str
    model_is_better: bool


class Comparison(BaseModel):
    """How a model differs from the baseline, which is the first model, on one test set."""

    baseline: str
    model: str
    data: str
    changes: dict[str, float]
    p_values: dict[str, float]
    differing: int
    """The number of examples for which the two predictions differ."""
    examples: list[Difference]


class Scoring(BaseModel):
    """Everything that `t2tflow score` reports."""

    scores: list[Score] = []
    comparisons: list[Comparison] = []
    warnings: list[str] = []


def summarize_scores(
    model: str, export: str, test: TestSet, predictions: ScoredPredictions, trained_on: int | None
) -> Score:
    """Return the report entry for one model's predictions on a test set."""
    estimates = predictions.estimates.items()
    return Score(
        model=model,
        export_dir=export,
        data=test.name,
        examples=len(test.rows),
        skipped=test.skipped,
        left_out=test.left_out,
        trained_on=trained_on,
        metrics={name: each.value for name, each in estimates},
        baselines=test.baselines,
        intervals={name: each.interval for name, each in estimates},
        signatures={name: each.signature for name, each in estimates if each.signature},
    )


def compare(
    names: tuple[str, str],
    test: TestSet,
    baseline: ScoredPredictions,
    other: ScoredPredictions,
    max_examples: int,
) -> Comparison:
    """Compare two models on a test set, with a paired test for each metric.

    `names` holds the baseline's name and the other model's. The result lists at most `max_examples`
    examples: those where the quality of the two predictions differs most.
    """
    differing = [n for n, text in enumerate(baseline.texts) if text != other.texts[n]]
    if test.task.takes == test.task.gives:
        # An input with several references has one prediction.
        differing = sorted({test.pairs[n][0]: n for n in reversed(differing)}.values())
    gains = {index: other.quality(index) - baseline.quality(index) for index in differing}
    if test.task.gives == "label":
        # Two wrong labels say nothing of which model is better.
        right = {n for n in differing if test.pairs[n][1] in (baseline.texts[n], other.texts[n])}
        gains = {index: gains[index] for index in sorted(right)}
    tests = {}
    for name, old in baseline.estimates.items():
        new = other.estimates[name]
        tests[name] = paired_test((old.value, old.resampled), (new.value, new.resampled))
    return Comparison(
        baseline=names[0],
        model=names[1],
        data=test.name,
        changes={name: paired.change for name, paired in tests.items()},
        p_values={name: paired.p_value for name, paired in tests.items()},
        differing=len(differing),
        examples=[
            Difference(
                inputs=restore_bucket_addresses(test.pairs[index][0]),
                reference=test.pairs[index][1],
                baseline=baseline.texts[index],
                model=other.texts[index],
                model_is_better=gains[index] > 0,
            )
            for index in heapq.nlargest(max_examples, gains, key=lambda index: abs(gains[index]))
            if gains[index]
        ],
    )
