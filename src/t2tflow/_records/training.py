"""The records of a run's training: its loss curve, checkpoint scores and temperatures.

A classifier's calibration temperatures are fitted once for each checkpoint, by the first evaluation
or export. So a later evaluation, on any data, measures the probabilities that are served.
"""

from collections.abc import Container
from typing import NamedTuple, Self

from t2tflow._config.metrics import metric_cost, metric_name
from t2tflow._config.statistics import Temperatures
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import RunDir, RunRecord

_MAX_POINTS = 1000


class CurvePoint(NamedTuple):
    """One point of the loss curve."""

    step: int
    loss: float
    steps_per_second: float | None
    """The speed since the previous point, or None after a pause."""


class LossCurve(RunRecord):
    """The training loss that the flow has seen, thinned out to a bounded number of points."""

    file_name = "curve.json"
    points: list[CurvePoint] = []
    spacing: int = 1
    """The minimum number of steps between points. It doubles as the run grows."""

    def needs_point(self, step: int) -> bool:
        """Return True if `step` is at least `spacing` past the last point, or lies before it."""
        if not self.points:
            return True
        distance = step - self.points[-1].step
        return distance < 0 or distance >= self.spacing

    def add(self, point: CurvePoint) -> None:
        """Append a point. It replaces those at the same or later steps, which are being redone."""
        while self.points and self.points[-1].step >= point.step:
            self.points.pop()
        self.points.append(point)
        if len(self.points) > _MAX_POINTS:
            self.points = self.points[::2]
            self.spacing = (point.step - self.points[0].step) // len(self.points)


class CheckpointScores(RunRecord):
    """The evaluator's metrics for each checkpoint, by step."""

    file_name = "scores.json"
    fingerprint: str = ""
    """A digest of the evaluation data and number of batches, which comparable scores share."""
    by_step: dict[int, dict[str, float]] = {}

    @classmethod
    def current(cls, directory: RunDir, fingerprint: str) -> Self:
        """Return the run's stored scores if they have this fingerprint, or else an empty record."""
        stored = directory.read(cls)
        if stored and stored.fingerprint == fingerprint:
            return stored
        return cls(fingerprint=fingerprint)

    def last_step(self) -> int:
        """Return the highest step that has been scored, or 0."""
        return max(self.by_step, default=0)

    def best_step(self, metric: str, among: Container[int] | None = None) -> int | None:
        """Return the earliest step with the best value of `metric`, or None if none has a value.

        If `among` is given, only those steps are considered.
        """
        name = metric_name(metric)
        ranked = [
            (metric_cost(metric, metrics[name]), step)
            for step, metrics in self.by_step.items()
            if name in metrics and (among is None or step in among)
        ]
        return min(ranked)[1] if ranked else None

    def scores_since_best(self, metric: str, after: int) -> int:
        """Count the scored checkpoints that come after both the best one and the step `after`."""
        best = self.best_step(metric)
        return 0 if best is None else sum(step > max(best, after) for step in self.by_step)


class FittedTemperatures(RunRecord):
    """The calibration temperatures of a classifier's checkpoints."""

    file_name = "temperatures.json"
    format_version: int = 2
    by_checkpoint: dict[str, Temperatures] = {}
    """Maps a checkpoint's digest to its temperatures."""


def read_temperatures(directory: RunDir, checkpoint: CheckpointFiles) -> Temperatures | None:
    """Return the temperatures that were fitted to `checkpoint`, or None."""
    fitted = directory.read(FittedTemperatures)
    return fitted.by_checkpoint.get(checkpoint.digest()) if fitted else None


def store_temperatures(
    directory: RunDir, checkpoint: CheckpointFiles, temperatures: Temperatures | None
) -> None:
    """Store the temperatures of `checkpoint` in the run, unless they are None."""
    if temperatures:
        fitted = directory.read(FittedTemperatures) or FittedTemperatures()
        fitted.by_checkpoint[checkpoint.digest()] = temperatures
        directory.write(fitted)
