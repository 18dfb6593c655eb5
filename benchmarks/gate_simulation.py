"""How often the gate promotes simulated classifiers whose true accuracy is known.

A model is which test examples it gets right. The rules and the bootstrap are the gate's own.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.cli import Command
from benchmarks.measuring import print_header, print_row
from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Points, Selection
from t2tflow._evaluation.bootstrap import Measure, resample
from t2tflow._evaluation.gate_rules import Judgement, Rival, Rules, judge

TOLERANCE = 0.5
SIZES = (30, 100, 300, 1000, 5000)
ACCURACY = 0.9
RARE_CLASS_EXAMPLES = 20
SWEEP_TRIALS = 20
NIGHTS = 30
# The net loss of each night, the share of inputs that it gains, and whether it is warm-started.
NIGHTLY_CHANGES = ((0.004, 0, False), (0.004, 0.02, False), (0.001, 0, False), (0.004, 0, True))
MAX_WRONGLY_PROMOTED = 0.05
MIN_RIGHTLY_PROMOTED = 0.8


class Simulation:
    """Test sets of one size, with one class of 20 examples and some larger ones."""

    def __init__(self, size: int, large_classes: int = 1, seed: int = 0) -> None:
        self.size = size
        self._random = np.random.default_rng(seed)
        self._labels = 1 + np.arange(size) % large_classes
        self._labels[:RARE_CLASS_EXAMPLES] = 0
        # Every model gets the same resamples, so they are drawn only once.
        times_drawn: Callable[[np.ndarray], Any] = np.copy
        self._weights = resample(Measure(times_drawn, size)) / size
        selection = Selection(examples=size, distinct=size)
        self._test_set = GateTestSetSummary(takes="text", gives="label", labels=[], own=selection)

    def draw(self, probability: float) -> np.ndarray:
        """Return a mask that holds each example with the given probability."""
        return self._random.random(self.size) < probability

    def changed(
        self, right: np.ndarray, lost: float, gained: float, accuracy: float = ACCURACY
    ) -> np.ndarray:
        """Return a model that loses and gains the given shares of all possible inputs."""
        return np.where(right, ~self.draw(lost / accuracy), self.draw(gained / (1 - accuracy)))

    def without_half_a_class(self, right: np.ndarray) -> np.ndarray:
        """Return a model that loses half of the rare class, and is clearly better elsewhere."""
        return np.where(self._labels == 0, right & self.draw(0.5), True)

    def best_of_worse_trials(self, right: np.ndarray) -> np.ndarray:
        """Return the winner of a sweep in which every trial is really one point worse."""
        return max((self.changed(right, 0.03, 0.02) for _ in range(SWEEP_TRIALS)), key=np.sum)

    def judge(self, new: np.ndarray, old: np.ndarray, candidates: int = 1) -> Judgement:
        """Return the gate's decision on one model following another."""
        rival = Rival("the old model", self._scores(old))
        rules = Rules(TOLERANCE, candidates=candidates)
        return judge(self._test_set, self._scores(new), rival, rules)

    def share_promoted(
        self, change: Callable[[np.ndarray], np.ndarray], trials: int, candidates: int = 1
    ) -> float:
        """Return how often a changed model is promoted, on a new test set each time."""
        models = (self.draw(ACCURACY) for _ in range(trials))
        return sum(self.judge(change(old), old, candidates).passes for old in models) / trials

    def loss_after_nights(self, nightly_loss: float, gained: float, *, is_warm: bool) -> float:
        """Return the served model's true loss in points, when each night's is a little worse.

        All nights share one test set. A model derives from the previous night's or, with
        `is_warm`, from the one being served.
        """
        best = served = latest = (self.draw(ACCURACY), ACCURACY)
        for _ in range(NIGHTS):
            parent, accuracy = served if is_warm else latest
            right = self.changed(parent, nightly_loss + gained, gained, accuracy)
            latest = right, accuracy - nightly_loss
            if self.judge(right, served[0]).passes:
                judgement = self.judge(right, best[0])
                if judgement.passes:
                    served = latest
                if judgement.is_clearly_better:
                    best = latest
        return round(100 * (ACCURACY - served[1]), 6)

    def _scores(self, right: np.ndarray) -> ExportScore:
        """Return a model's scores in the form that the gate's scoring job gives them."""
        marks = right.astype(np.uint8) + ord("0")
        own = GateScores(
            score=Points(
                value=100 * right.mean(), resampled=(self._weights @ (100.0 * right)).tolist()
            ),
            distinct=self.size,
            right={
                str(label): marks[self._labels == label].tobytes().decode()
                for label in np.unique(self._labels)
            },
        )
        return ExportScore(own=own, baseline=own, baseline_description="", num_inputs=self.size)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=1000, help="test sets for each figure")


def report_nights(simulations: list[Simulation], trials: int) -> list[float]:
    """Print how thirty nights of small losses end, and return how often that is too far down.

    Warm starts have no target: the gate itself then picks the parents that suit its test set.
    """
    print(
        f"\nMean true loss after {NIGHTS} nights, and how often it is over twice the tolerance:\n"
    )
    print_header("each night loses", *(f"{size:,} examples" for size in SIZES))
    errors = []
    for loss, gained, is_warm in NIGHTLY_CHANGES:
        cells = []
        for test in simulations:
            ends = np.array(
                [test.loss_after_nights(loss, gained, is_warm=is_warm) for _ in range(trials)]
            )
            too_far = float(np.mean(ends > 2 * TOLERANCE))
            cells.append(f"{ends.mean():.2f}, {too_far:.0%}")
            if not is_warm:
                errors.append(too_far)
        name = f"{100 * loss:g} points, differing on {loss + 2 * gained:.1%}"
        print_row(f"{name}, with --warm-start" if is_warm else name, *cells)
    return errors


def run_simulation(arguments: Namespace) -> bool:
    """Count how often the gate promotes worse, equal and better models."""
    trials = arguments.trials
    simulations = [Simulation(size) for size in SIZES]
    print_header("new model", *(f"{size:,} examples" for size in SIZES))

    def report(name: str, figures: list[float]) -> list[float]:
        print_row(name, *(f"{figure:.1%}" for figure in figures))
        return figures

    def promoted(name: str, lost: float, gained: float) -> list[float]:
        shares = [
            test.share_promoted(partial(test.changed, lost=lost, gained=gained), trials)
            for test in simulations
        ]
        return report(f"{name}, differing on {lost + gained:.0%}", shares)

    errors = []
    for gained in (0, 0.005, 0.02, 0.07):
        errors += promoted("1 point worse", 0.01 + gained, gained)
    errors += promoted("5 points worse", 0.06, 0.01)
    halved = [test.share_promoted(test.without_half_a_class, trials) for test in simulations]
    swept = [
        test.share_promoted(test.best_of_worse_trials, trials, SWEEP_TRIALS) for test in simulations
    ]
    errors += report(f"1 point worse, the best of {SWEEP_TRIALS} trials", swept)
    errors += report("half of a class of 20 lost", halved)
    equal = promoted("as good", 0.025, 0.025)
    better = promoted("5 points better", 0.01, 0.06)
    many = Simulation(SIZES[-1], large_classes=249)
    with_many = many.share_promoted(lambda old: many.changed(old, 0.025, 0.025), trials // 5)
    print(f"\nAs good, differing on 5%, with 250 classes of 20 examples: {with_many:.1%}")
    errors += report_nights(simulations, trials // 10)
    return (
        max(errors) <= MAX_WRONGLY_PROMOTED
        and min(equal[-1], with_many, better[SIZES.index(300)]) >= MIN_RIGHTLY_PROMOTED
    )


SIMULATION = Command(add_arguments, run_simulation)
