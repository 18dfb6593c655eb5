"""The course of training, as the flow saw it.

The evaluator's scores, and which checkpoint they make the best.

The temperatures of a classifier's checkpoints.

Each is fitted once, by the first evaluation or export. So a later evaluation, on whatever data,
measures the probabilities that are served.
"""

from collections.abc import Container
from typing import NamedTuple, Self

from t2tflow._config.metrics import cost, metric_name
from t2tflow._config.statistics import Temperatures
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import RunDir, RunRecord

_MOST_POINTS = 1000


class Point(NamedTuple):
    step: int
    loss: float
    steps_per_second: float | None
    """Since the point before. None after a pause."""


class Curve(RunRecord):
    file_name = "curve.json"
    points: list[Point] = []
    spacing: int = 1
    """The fewest steps between points. It doubles as the run grows."""

    def wants(self, step: int) -> bool:
        return not self.points or not 0 <= step - self.points[-1].step < self.spacing

    def add(self, point: Point) -> None:
        """Steps that are being redone lose their earlier points."""
        while self.points and self.points[-1].step >= point.step:
            self.points.pop()
        self.points.append(point)
        if len(self.points) > _MOST_POINTS:
            self.points = self.points[::2]
            self.spacing = (point.step - self.points[0].step) // len(self.points)


class CheckpointScores(RunRecord):
    file_name = "scores.json"
    fingerprint: str = ""
    """Scores on other data, or on another number of batches, cannot be compared with these."""
    by_step: dict[int, dict[str, float]] = {}

    @classmethod
    def current(cls, directory: RunDir, fingerprint: str) -> Self:
        stored = directory.read(cls)
        return (
            stored if stored and stored.fingerprint == fingerprint else cls(fingerprint=fingerprint)
        )

    def last_step(self) -> int:
        return max(self.by_step, default=0)

    def best_step(self, metric: str, among: Container[int] | None = None) -> int | None:
        """The earliest step with the best value of `metric`."""
        name = metric_name(metric)
        ranked = [
            (cost(metric, metrics[name]), step)
            for step, metrics in self.by_step.items()
            if name in metrics and (among is None or step in among)
        ]
        return min(ranked)[1] if ranked else None

    def scores_since_best(self, metric: str, after: int) -> int:
        """How many checkpoints past the step `after` have failed to improve on the best."""
        best = self.best_step(metric)
        return 0 if best is None else sum(step > max(best, after) for step in self.by_step)


class FittedTemperatures(RunRecord):
    file_name = "temperatures.json"
    by_checkpoint: dict[str, Temperatures] = {}
    """By its digest."""


def temperatures_of(directory: RunDir, checkpoint: CheckpointFiles) -> Temperatures | None:
    fitted = directory.read(FittedTemperatures)
    return fitted.by_checkpoint.get(checkpoint.digest()) if fitted else None


def keep_temperatures(
    directory: RunDir, checkpoint: CheckpointFiles, temperatures: Temperatures | None
) -> None:
    if temperatures:
        fitted = directory.read(FittedTemperatures) or FittedTemperatures()
        fitted.by_checkpoint[checkpoint.digest()] = temperatures
        directory.write(fitted)
