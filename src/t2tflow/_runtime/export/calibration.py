"""Fits a classifier's temperature to held-out examples, and measures the error that is left."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from t2tflow._config.statistics import Calibration, Temperatures
from t2tflow._data.examples import EvalExample
from t2tflow._evaluation import calibration
from t2tflow._inference.model import Candidate, Model, accepted
from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.held_out import parse_example, records_of, scored_count

_FOLDS, _MOST_EXAMPLES, _MOST_SCORES = 5, 5000, 1_000_000


def sample_size(experiment: Experiment, interface: Interface) -> int:
    classes = int(experiment.hparams.problem_hparams.vocab_size["targets"])
    return min(scored_count(experiment, interface), _MOST_EXAMPLES, _MOST_SCORES // classes)


def fitted_to_evaluation_data(
    model: Model, experiment: Experiment, interface: Interface
) -> Temperatures:
    records = itertools.islice(records_of(experiment, "eval"), sample_size(experiment, interface))
    return RankedLabels(model, [parse_example(experiment, interface, r) for r in records]).fit()


class RankedLabels:
    """All labels of each example, as a model without a temperature scores them."""

    def __init__(self, model: Model, items: Sequence[EvalExample]) -> None:
        questions = [item.input for item in items]
        ranked = accepted(model.answer(questions, None), "Evaluation example")
        self._best = [labels[0] for labels in ranked]
        # A blank text gets an empty answer, and no probabilities.
        self._asked = [n for n, labels in enumerate(ranked) if len(labels) > 1]
        scores, ranks = [], []
        for n in self._asked:
            texts = [label.text for label in ranked[n]]
            scores.append([label.score for label in ranked[n]])
            ranks.append(texts.index(items[n].reference) if items[n].reference in texts else -1)
        self._logits = np.array(scores) if scores else np.zeros((0, 1))
        self._ranks = np.array(ranks, int)
        # By the input, so that it is in the same fold of any later evaluation data.
        self._folds = np.array([zlib.crc32(items[n].identity) % _FOLDS for n in self._asked], int)

    def fit(self) -> Temperatures:
        known = self._ranks >= 0

        def fit_to(chosen: np.ndarray) -> float:
            return calibration.fit_temperature(self._logits[chosen], self._ranks[chosen])

        return Temperatures(
            served=fit_to(known),
            without_fold=[fit_to(known & (self._folds != fold)) for fold in range(_FOLDS)],
            examples=int(known.sum()),
        )

    def answers(self, temperatures: Temperatures | None) -> list[Candidate]:
        """As the export gives them."""
        answers = list(self._best)
        if temperatures:
            scores = calibration.scaled(self._logits, temperatures.served)[:, 0]
            for n, score in zip(self._asked, scores.tolist(), strict=True):
                answers[n] = answers[n]._replace(score=score)
        return answers

    def measure(self, temperatures: Temperatures | None) -> Calibration | None:
        """No example is scored with a temperature that was fitted to it."""
        if not self._asked:
            return None
        unseen = np.array(temperatures.without_fold)[self._folds] if temperatures else 1.0
        before, after = (np.exp(calibration.scaled(self._logits, t)[:, 0]) for t in (1.0, unseen))
        bins = calibration.bins_of(after, are_right := self._ranks == 0)
        return Calibration(
            error=calibration.calibration_error(bins),
            error_before=calibration.calibration_error(calibration.bins_of(before, are_right)),
            error_by_chance=calibration.error_by_chance(after),
            bins=list(bins),
        )
