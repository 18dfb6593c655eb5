"""The rules by which the gate decides whether a new model may replace the served one.

An inconclusive comparison counts in favour of the served model.
"""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Selection

_MIN_EXAMPLES = 30
# A one-sided 90% bound. A stricter one would reject most sound models on a thousand examples.
_STANDARD_ERRORS = 1.3
# One time in ten, n examples all miss a defect that affects 230 / n percent of the inputs.
_UNDETECTED_LOSS_FACTOR = 230
# BLEU varies several times as much as chrF between two sound models.
_BLEU_TOLERANCE_FACTOR = 10
# Fewer correct predictions than this do not show that the served model knows a class.
_MIN_CORRECT_PER_CLASS = 3
# A class is forgotten if the new model keeps less than this share of its correct predictions.
_MIN_KEPT_SHARE = 0.25
_MAX_LISTED_LABELS = 8
_ROUNDING_ERROR = 1e-9
_EXCLUSION_REASONS = {
    "served_model_trained_on": "that the served model was trained on",
    "new_model_trained_on": "that this model was trained on",
    "class_allowed_to_be_lost": "of classes that may be lost",
    "over_the_limit": "over the limit that --eval-steps sets",
}


@dataclass(frozen=True)
class Rules:
    """The gate's thresholds, in points out of 100."""

    tolerance: float
    """How much lower than the served model's score the new model's may be."""
    floor: float | None = None
    """The lowest score that passes, whether or not a model is being served."""
    must_be_better: bool = False
    """Set for a model that was served before and has been replaced."""

    @property
    def min_examples(self) -> int:
        """The number of distinct examples that the gate needs.

        By the rule of three, a defect that n examples do not show affects under 300 / n percent of
        the inputs.
        """
        enough = 300 / (2 * self.tolerance) if self.tolerance else math.inf
        return math.ceil(min(_MIN_EXAMPLES, enough))


def gate_metric_name(test_set: GateTestSetSummary) -> str:
    """Return the display name of the metric by which the gate compares models."""
    return "accuracy" if test_set.wants_labels else "chrF"


def describe_excluded(left_out: Mapping[str, int]) -> str:
    """Return a sentence that counts the excluded examples by reason, or "" if there are none."""
    parts = [f"{count:,} {_EXCLUSION_REASONS[reason]}" for reason, count in left_out.items()]
    return f"Evaluation examples left out: {', '.join(parts)}." if parts else ""


def too_few_examples_reason(selection: Selection, rules: Rules) -> str | None:
    """Return the reason for rejection if there are too few distinct examples, or else None."""
    if selection.distinct >= rules.min_examples:
        return None
    return (
        f"Too few usable evaluation examples to tell two models apart: {selection.distinct:,} "
        f"different ones, where the gate needs {rules.min_examples}. Give --eval-data with "
        "more examples that neither model was trained on."
    )


def describe_lost_classes(labels: Sequence[str]) -> str:
    """Return a message that names the lost classes and the options that would allow the loss."""
    named = labels[:_MAX_LISTED_LABELS]
    listed = ", ".join(map(repr, named))
    options = " ".join(f"--gate-allow-lost={shlex.quote(label)}" for label in named)
    if len(labels) > len(named):
        listed += f" and {len(labels) - len(named):,} more"
        options += " and so on"
    noun = "classes" if len(labels) > 1 else "class"
    return (
        f"It has lost the {noun} {listed}, which the served model knows. Check the training data, "
        f"or allow that with {options}."
    )


def forgotten_classes(new: ExportScore, served: ExportScore) -> set[str]:
    """Return the classes that the served model gets right and the new model rarely does.

    These classes are still among the new model's labels.
    """
    pairs = (
        (new.with_leaked or new.own, served.with_leaked or served.own),
        (new.earlier, served.earlier),
    )
    return {
        label
        for new_score, served_score in pairs
        if new_score and served_score
        for label, right in served_score.right.items()
        if right >= _MIN_CORRECT_PER_CLASS
        and new_score.right.get(label, 0) < _MIN_KEPT_SHARE * right
    }


def judge(
    test_set: GateTestSetSummary,
    new: ExportScore,
    served: ExportScore | None,
    lost: Sequence[str],
    rules: Rules,
) -> tuple[bool, str]:
    """Return whether the new model passes the gate, and the reason in words.

    `served` is None if no model is being served. `lost` lists the classes that the new model has
    lost.
    """
    metric = gate_metric_name(test_set)
    examples = test_set.own.examples
    score = new.own.score
    summary = f"Its {metric} on {examples:,} unseen examples is {score:.2f}"
    if rules.floor is not None and score < rules.floor:
        return False, f"{summary}, below the floor of {rules.floor:g}."
    if served is None:
        return True, f"{summary}, and no model was being served."

    summary += f", against {served.own.score:.2f} for the model that was being served."
    objection = next(_objections(test_set, new, served, lost, rules), None)
    if objection:
        return False, f"{summary} {objection}"
    undetected_loss = _UNDETECTED_LOSS_FACTOR / test_set.own.distinct
    if _exceeds(undetected_loss, 2 * rules.tolerance):
        summary += f" On so few, a loss of {undetected_loss:.1f} points could go unseen."
    return True, summary


def _objections(
    test_set: GateTestSetSummary,
    new: ExportScore,
    served: ExportScore,
    lost: Sequence[str],
    rules: Rules,
) -> Iterator[str]:
    """Yield the reasons to reject the new model, the one that best explains the cause first."""
    if too_few_reason := too_few_examples_reason(test_set.own, rules):
        yield too_few_reason
    if new.with_leaked and served.with_leaked:
        new_score, served_score = new.with_leaked.score, served.with_leaked.score
        passes_otherwise = not _regression_objection(new.own, served.own, rules)
        if passes_otherwise and _exceeds(served_score - new_score, 2 * rules.tolerance):
            yield (
                f"It alone was trained on {test_set.own.leaked:,} more evaluation examples, which "
                f"may hide its mistakes. With those counted as wrong it has {new_score:.2f} "
                f"against {served_score:.2f}. Take them out of the training data, or give other "
                "--eval-data."
            )

    worse = _regression_objection(new.own, served.own, rules)
    earlier = _earlier_test_objection(test_set, new, served, rules)
    if lost:
        message = describe_lost_classes(lost)
        # Where only the earlier examples show the loss, they may be what is out of date.
        if earlier and not worse:
            message += f" {earlier}"
        yield message
    yield from filter(None, (worse, earlier))
    if rules.must_be_better and new.own.score <= served.own.score:
        yield "It has been replaced before, so it would have to be better."
    if inconclusive := _inconclusive_objection(new.own, served.own, rules):
        yield inconclusive


def _earlier_test_objection(
    test_set: GateTestSetSummary, new: ExportScore, served: ExportScore, rules: Rules
) -> str | None:
    """Return an objection based on the examples that the served model was promoted on, or None."""
    if test_set.earlier and test_set.earlier.leaked > test_set.earlier.examples:
        return (
            f"It was trained on {test_set.earlier.leaked:,} of the examples that the served model "
            f"was promoted on, which leaves {test_set.earlier.examples:,} to show a loss. Take "
            "them out of the training data, or give --gate-new-test to set them aside."
        )
    if not (test_set.earlier and new.earlier and served.earlier):
        return None
    score_pair = new.earlier, served.earlier
    objection = _regression_objection(*score_pair, rules) or _inconclusive_objection(
        *score_pair, rules
    )
    if not objection:
        return None
    return (
        f"On {test_set.earlier.examples:,} examples that the served model was promoted on, it has "
        f"{new.earlier.score:.2f} against {served.earlier.score:.2f}. {objection} If those "
        "examples no longer hold, --gate-new-test sets them aside."
    )


def _exceeds(loss: float, allowed: float) -> bool:
    """Return True if the loss is larger than allowed by more than a rounding error."""
    return loss > allowed + _ROUNDING_ERROR


def _regression_objection(new: GateScores, served: GateScores, rules: Rules) -> str | None:
    """Return an objection if the new score, or BLEU, is worse beyond the tolerance, or None."""
    if _exceeds(served.score - new.score, rules.tolerance):
        return f"The tolerance is {rules.tolerance:g}."
    if new.bleu is None or served.bleu is None:
        return None
    if _exceeds(served.bleu - new.bleu, _BLEU_TOLERANCE_FACTOR * rules.tolerance):
        return (
            f"Its BLEU is {new.bleu:.2f} against {served.bleu:.2f}, so it is worse in what chrF "
            "ignores, such as the spaces between words."
        )
    return None


def _inconclusive_objection(new: GateScores, served: GateScores, rules: Rules) -> str | None:
    """Return an objection if the paired test cannot rule out twice the tolerated loss, or None."""
    # Imported here, since NumPy would slow the start of every flow.
    from t2tflow._evaluation.bootstrap import paired_test

    test = paired_test((served.score, served.resampled), (new.score, new.resampled))
    at_worst = _STANDARD_ERRORS * test.standard_error - test.change
    if not _exceeds(at_worst, 2 * rules.tolerance):
        return None
    return (
        f"These are too few examples to tell the models apart: it may be {at_worst:.2f} points "
        f"worse, which is over twice the tolerance of {rules.tolerance:g}. Give --eval-data with "
        "more examples, or raise --gate-tolerance."
    )
