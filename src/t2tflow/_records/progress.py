"""The records that decide when training ends: the validation curve, and the time budget."""

import math
from collections.abc import Container
from typing import Self

from pydantic import BaseModel

from t2tflow._records.run_dir import RunDir, RunRecord

# A smaller fall of the validation loss, in nats, is not an improvement.
_MIN_LOSS_GAIN = 0.002
# Nor is a smaller rise of the accuracy, in standard errors.
_MIN_ACCURACY_GAIN = 0.5
# Training has stopped improving once this many validations in a row have set no record.
_PATIENCE_VALIDATIONS = 3
# They must also span this fraction of the steps so far.
_PATIENCE_FRACTION = 0.25
_BUDGET_TOLERANCE = 0.1


def _standard_error(accuracy: float, count: int) -> float:
    return math.sqrt(accuracy * (1 - accuracy) / count)


class ValidationPoint(BaseModel, frozen=True):
    """The scores on the validation sample at one step. Each token or label counts once."""

    step: int
    loss: float
    """The cross-entropy in nats, without label smoothing."""
    accuracy: float
    count: int
    """The number of tokens or labels that were scored."""
    ends_training: bool = False
    """Whether training ended here. Any later point is from a request to train on."""

    def is_clearly_better(self, other: Self) -> bool:
        """Return True if this accuracy exceeds the other one by more than its standard error.

        Accuracy decides, because a model's predictions still improve for long after its growing
        confidence has made the loss rise.
        """
        mean = (self.accuracy + other.accuracy) / 2
        return self.accuracy - other.accuracy > _standard_error(mean, self.count)


class ValidationCurve(RunRecord):
    """The scores that the leader has measured while training, in the order of their steps."""

    file_name = "validation.json"
    fingerprint: str = ""
    """A digest of the evaluation data that the scores are for."""
    points: list[ValidationPoint] = []

    @classmethod
    def resumed_at(cls, directory: RunDir, fingerprint: str, step: int) -> Self:
        """Return the run's curve up to `step`, or an empty one if it is for other data."""
        stored = directory.read(cls)
        points = stored.points if stored and stored.fingerprint == fingerprint else []
        return cls(fingerprint=fingerprint, points=[p for p in points if p.step <= step])

    def most_accurate(self, among: Container[int]) -> ValidationPoint | None:
        """Return the latest point with the highest accuracy, of those whose step is in `among`."""
        candidates = (point for point in reversed(self.points) if point.step in among)
        return max(candidates, key=lambda point: point.accuracy, default=None)

    def best_step(self, among: Container[int]) -> int | None:
        """Return the best of the steps in `among`, or None if none of them was validated.

        That is the latest one, unless an earlier one is clearly better.
        """
        if not (best := self.most_accurate(among)):
            return None
        latest = next(point for point in reversed(self.points) if point.step in among)
        return best.step if best.is_clearly_better(latest) else latest.step

    def plateau_step(self, earliest: int = 0) -> int | None:
        """Return the step at which the training in progress was seen to stop improving, or None.

        That is no step before `earliest`. Scores from before a request to train on do not count,
        since the learning rate rises again.
        """
        restarts = [index + 1 for index, p in enumerate(self.points) if p.ends_training]
        best_loss, best_accuracy = math.inf, -math.inf
        improved_at = since_improved = 0
        for point in self.points[max(restarts, default=0) :]:
            since_improved += 1
            min_accuracy_gain = _MIN_ACCURACY_GAIN * _standard_error(point.accuracy, point.count)
            is_more_accurate = point.accuracy > best_accuracy + min_accuracy_gain
            if is_more_accurate or point.loss < best_loss - _MIN_LOSS_GAIN:
                best_loss = min(best_loss, point.loss)
                best_accuracy = max(best_accuracy, point.accuracy)
                improved_at = point.step
                since_improved = 0
            has_waited = point.step - improved_at >= _PATIENCE_FRACTION * point.step
            if since_improved >= _PATIENCE_VALIDATIONS and has_waited and point.step >= earliest:
                return point.step
        return None


class TimeBudget(RunRecord):
    """How much of its `--time-budget` a run has used, and what it must leave for later stages."""

    file_name = "budget.json"
    seconds: int
    """The budget under which the latest training job was started."""
    spent: float = 0
    """The seconds that all of the run's invocations have taken."""
    deadline: float
    """The Unix time by which the run has to end."""
    later_seconds: float = 0
    """The time that the stages after training need on any machine, such as to start their jobs."""
    later_graphs: float = 0
    """The work that they have in building graphs, as a multiple of the training graph's."""
    later_steps: float = 0
    """The work that they have in running the model, as a number of training steps."""

    @property
    def is_overrun(self) -> bool:
        """Whether the time spent exceeds the budget by more than a tenth."""
        return self.spent > (1 + _BUDGET_TOLERANCE) * self.seconds

    def spent_at(self, now: float) -> float:
        """Return the seconds of the budget that are used up at the Unix time `now`."""
        return self.seconds - (self.deadline - now)
