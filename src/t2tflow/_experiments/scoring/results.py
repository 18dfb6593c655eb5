"""What `score` reports: each model's scores, and how each differs from the first."""

import heapq

from pydantic import BaseModel

from t2tflow._experiments.scoring.answers import Answers
from t2tflow._experiments.scoring.examples import TestSet
from t2tflow._metrics.resampling import paired_test
from t2tflow._storage.staging import with_addresses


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
