"""Fits the scaling of a classifier's logits on held-out examples, and measures its calibration."""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from t2tflow._config.outputs import split_labels
from t2tflow._config.statistics import Calibration, Temperatures
from t2tflow._data.examples import EvalExample
from t2tflow._evaluation import calibration
from t2tflow._inference.model import Model, require_results
from t2tflow._inference.predictions import Candidate
from t2tflow._records.exports import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.held_out import max_scored_examples, parse_example, read_split

_NUM_FOLDS = 5
_MAX_EXAMPLES = 5000
# This limits the number of examples times the number of classes.
_MAX_LOGITS = 1_000_000
# The calibration of a multi-label classifier is measured on the probabilities from this one up.
_MIN_MEASURED_PROBABILITY = 0.1


def calibration_sample_size(experiment: Experiment, interface: Interface) -> int:
    """Return the maximum number of evaluation examples that calibration uses."""
    num_classes = int(experiment.hparams.problem_hparams.vocab_size["targets"])
    scored = max_scored_examples(experiment, interface)
    return min(scored, _MAX_EXAMPLES, _MAX_LOGITS // num_classes)


def fit_temperatures_on_eval_data(
    model: Model, experiment: Experiment, interface: Interface
) -> Temperatures:
    """Fit an uncalibrated model's temperatures on the first examples of the evaluation split."""
    records = read_split(experiment, "eval")
    sample = itertools.islice(records, calibration_sample_size(experiment, interface))
    examples = [parse_example(experiment, interface, record) for record in sample]
    return make_calibrator(model, examples).fit_temperatures()


def make_calibrator(
    model: Model, examples: Sequence[EvalExample]
) -> "Calibrator | LabelSetCalibrator":
    """Run an uncalibrated classifier on `examples`, and return the calibrator of its kind."""
    kind = LabelSetCalibrator if model.codec.interface.gives_label_sets else Calibrator
    return kind(model, examples)


def _fold_of(example: EvalExample) -> int:
    """Return an example's fold. Its input decides, so it is the same in any later evaluation."""
    return zlib.crc32(example.identity) % _NUM_FOLDS


def _describe_calibration(
    confidence_before: np.ndarray,
    is_right_before: np.ndarray,
    confidence: np.ndarray,
    is_right: np.ndarray,
) -> Calibration:
    """Return the calibration errors of some predictions, before and after scaling."""
    bins = calibration.confidence_bins(confidence, is_right)
    return Calibration(
        error=calibration.calibration_error(bins),
        error_before=calibration.calibration_error(
            calibration.confidence_bins(confidence_before, is_right_before)
        ),
        error_by_chance=calibration.error_by_chance(confidence),
        bins=list(bins),
    )


class Calibrator:
    """Holds an uncalibrated classifier's scores for every label of some examples.

    Creating one runs the model once. The methods then work on the stored scores.
    """

    def __init__(self, model: Model, examples: Sequence[EvalExample]) -> None:
        inputs = [example.input for example in examples]
        rankings = require_results(model.predict(inputs, None), "Evaluation example")
        self._top_predictions = [ranking[0] for ranking in rankings]
        # A blank text gets one empty prediction, and no probabilities.
        self._scored_indices = [n for n, ranking in enumerate(rankings) if len(ranking) > 1]

        scores = []
        true_ranks = []
        for index in self._scored_indices:
            labels = [candidate.text for candidate in rankings[index]]
            reference = examples[index].reference
            scores.append([candidate.score for candidate in rankings[index]])
            true_ranks.append(labels.index(reference) if reference in labels else -1)
        self._logits = np.array(scores) if scores else np.zeros((0, 1))
        """A row for each scored example, with the best label's score first."""
        self._true_ranks = np.array(true_ranks, int)
        """The column of each row's true label, or -1 if the model does not know that label."""

        self._folds = np.array([_fold_of(examples[n]) for n in self._scored_indices], int)

    def fit_temperatures(self) -> Temperatures:
        """Fit the temperature to serve with, and one more for each cross-validation fold."""
        is_known = self._true_ranks >= 0

        def fit_on(mask: np.ndarray) -> float:
            return calibration.fit_temperature(self._logits[mask], self._true_ranks[mask])

        return Temperatures(
            served=fit_on(is_known),
            without_fold=[fit_on(is_known & (self._folds != fold)) for fold in range(_NUM_FOLDS)],
            examples=int(is_known.sum()),
        )

    def top_predictions(self, temperatures: Temperatures | None) -> list[Candidate]:
        """Return each example's best label, with the score that the export would give it."""
        predictions = list(self._top_predictions)
        if temperatures:
            scores = calibration.scaled_log_probabilities(self._logits, temperatures.served)[:, 0]
            for index, score in zip(self._scored_indices, scores.tolist(), strict=True):
                predictions[index] = predictions[index]._replace(score=score)
        return predictions

    def measure_calibration(self, temperatures: Temperatures | None) -> Calibration | None:
        """Return the calibration error before and after scaling, or None without any scores.

        The error is cross-validated: no example is scored with a temperature that was fitted to it.
        """
        if not self._scored_indices:
            return None

        per_example = np.array(temperatures.without_fold)[self._folds] if temperatures else 1.0
        confidence_before = np.exp(calibration.scaled_log_probabilities(self._logits, 1.0)[:, 0])
        confidence_after = np.exp(
            calibration.scaled_log_probabilities(self._logits, per_example)[:, 0]
        )
        is_correct = self._true_ranks == 0
        return _describe_calibration(confidence_before, is_correct, confidence_after, is_correct)


class LabelSetCalibrator:
    """Holds an uncalibrated multi-label classifier's logit for every label of some examples."""

    def __init__(self, model: Model, examples: Sequence[EvalExample]) -> None:
        inputs = [example.input for example in examples]
        outcomes = require_results(model.predict(inputs, None), "Evaluation example")
        scores, applies, folds = [], [], []
        for example, outcome in zip(examples, outcomes, strict=True):
            true = set(split_labels(example.reference))
            for label, score in model.ranking(outcome):
                scores.append(score)
                applies.append(label in true)
                folds.append(_fold_of(example))
        # In single precision, a probability near 1 is rounded to 1.
        log_probabilities = np.minimum(scores, -1e-7)
        self._logits = log_probabilities - np.log(-np.expm1(log_probabilities))
        self._applies, self._folds = np.array(applies, bool), np.array(folds, int)
        self._num_examples = len(examples)

    def fit_temperatures(self) -> Temperatures:
        """Fit the scaling to serve with, and one more for each cross-validation fold."""
        # No example is in the last of these folds, so the last fit has all of them.
        masks = (self._folds != fold for fold in range(_NUM_FOLDS + 1))
        *by_fold, served = (
            calibration.fit_platt_scaling(self._logits[mask], self._applies[mask]) for mask in masks
        )
        return Temperatures(
            served=served[0],
            offset=served[1],
            without_fold=[temperature for temperature, _ in by_fold],
            offsets_without_fold=[offset for _, offset in by_fold],
            examples=self._num_examples,
        )

    def top_predictions(self, _temperatures: Temperatures | None) -> list[Candidate]:
        """Return no predictions, since the scaling changes which labels a text gets."""
        return []

    def measure_calibration(self, temperatures: Temperatures | None) -> Calibration | None:
        """Return the cross-validated calibration error of the labels that are not ruled out.

        Most labels clearly do not apply to a text, and counting those would hide any error.
        """
        logits = self._logits
        if temperatures:
            logits = logits / np.array(temperatures.without_fold)[self._folds]
            logits += np.array(temperatures.offsets_without_fold)[self._folds]
        measured = []
        for probabilities in map(calibration.sigmoid, (self._logits, logits)):
            is_open = probabilities >= _MIN_MEASURED_PROBABILITY
            if not is_open.any():
                return None
            measured += [probabilities[is_open], self._applies[is_open]]
        return _describe_calibration(*measured)
