"""Finds the scores of an export, in the records of the run or the gate that it came from."""

from contextlib import suppress

from pydantic import BaseModel

from t2tflow._config.outputs import display_name, headline_metrics
from t2tflow._records.resolver import find_origin_export, find_promotion
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._storage import Location, parse_location
from t2tflow.errors import T2TFlowError
from t2tflow.results import BaselineScore, RunResult


class ModelScore(BaseModel, frozen=True):
    """One of a model's main scores on its evaluation data."""

    metric: str
    """The metric's name, as it is written for readers."""
    value: float
    """The model's score."""
    baseline: BaselineScore | None = None
    """What a trivial rule scores on the same examples."""


def headline_scores(result: RunResult) -> list[ModelScore]:
    """Return the one or two scores that say how good a run's model is."""
    return [
        ModelScore(
            metric=display_name(metric),
            value=result.metrics[metric],
            baseline=(result.baselines or {}).get(metric),
        )
        for metric in headline_metrics(result.metrics)
    ]


def find_scores(export: Location) -> list[ModelScore]:
    """Return an export's main scores, or an empty list if no record of them is within reach.

    A served version whose run is gone gets the score by which the gate promoted it.
    """
    # An export is self-contained, so unreadable records around it are not an error.
    with suppress(T2TFlowError, OSError):
        if (origin := find_origin_export(export)) and (result := _find_result(origin)):
            return headline_scores(result)
        if (promotion := find_promotion(export)) and promotion.gate.score is not None:
            metric = f"{promotion.gate.metric} at the gate, out of 100"
            return [ModelScore(metric=metric, value=promotion.gate.score)]
    return []


def _find_result(export: Location) -> RunResult | None:
    """Return the latest result of the enclosing run that has both this export and its scores."""
    run = RunDir(export.parent.parent)

    def has_scores(result: RunResult) -> bool:
        # The run may have been moved since, so only the export's number is compared.
        exported = result.export_dir and parse_location(result.export_dir).name
        return exported == export.name and bool(result.metrics)

    if (status := run.read(Status)) and has_scores(status.result):
        return status.result
    results = (invocation.result for invocation in reversed(run.history()))
    return next(filter(has_scores, results), None)
