"""How the gate decides whether a new model may replace the served one.

One comparison does the work. The new model's *loss* against an earlier model must be within the
tolerance, and the paired test must rule out twice the tolerance. That is asked of the overall
score, of BLEU, and of the recall of each class. Where a text may have several labels, none of them
may lose its precision either. A first model must beat the trivial baseline.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from t2tflow._config.gate import ExportScore, GateScores, GateTestSetSummary, Points
from t2tflow._config.outputs import display_name, main_metric
from t2tflow._evaluation.bootstrap import TAIL_PROBABILITY, Loss

# BLEU shows faults that chrF ignores, such as missing spaces. It also varies several times as much
# between two sound models.
_BLEU_TOLERANCE_FACTOR = 10
# A class's tolerance is a quarter of its recall, so that the test rules out the loss of half.
_CLASS_TOLERANCE_SHARE = 0.25
# A class that is often missed anyway varies by nearly this much between two sound models.
_MIN_CLASS_TOLERANCE = 20
# The class tolerances hold up to this overall tolerance, and grow in proportion above it.
_BASE_TOLERANCE = 0.5
# On fewer examples of a class, a sound model would too often fail to rule out a loss.
_MIN_CLASS_EXAMPLES = 20
_MAX_LISTED_LABELS = 8
_ROUNDING_ERROR = 1e-9
_EXCLUSION_REASONS = {
    "served_model_trained_on": "that the served model was trained on",
    "new_model_trained_on": "that this model was trained on",
    "class_allowed_to_be_lost": "of classes that may be lost",
    "over_the_limit": "over the limit, which a higher --eval-steps raises",
}


@dataclass(frozen=True)
class Rules:
    """The gate's settings for one decision. Scores are points out of 100."""

    tolerance: float
    """How much lower than an earlier model's score the new model's may be."""
    floor: float | None = None
    """The lowest score that passes. With 0, a first model need not beat the baseline."""
    must_be_better: bool = False
    """Set for a model that was served before and has been replaced."""
    is_held_out: bool = False
    """Set if the run's examples come from its training files, and so share any damage to them."""
    candidates: int = 1
    """The number of trials of the sweep that the model has won, on the same examples."""


class Rival(NamedTuple):
    """A model that was served earlier, with its scores on the gate's tests."""

    name: str
    scores: ExportScore
    missing_labels: Sequence[str] = ()
    """The labels of this model that the new model lacks."""


class Judgement(NamedTuple):
    """The gate's decision on a new model."""

    passes: bool
    reason: str
    lost_classes: Sequence[str] = ()
    is_clearly_better: bool = False
    """Whether the model passes, and the examples show that it is better than its rival."""
    loss: float = 0
    """For a model that passes, its largest measured loss of score on any of the tests."""


class _Objection(NamedTuple):
    """A reason to refuse the new model."""

    text: str
    is_inconclusive: bool = False
    """Set if the model may be sound, and the examples are too few to show that."""
    lost_classes: Sequence[str] = ()


def judge(
    test_set: GateTestSetSummary, new: ExportScore, rival: Rival | None, rules: Rules
) -> Judgement:
    """Decide whether a new model may follow `rival`, or be the first model if that is None."""
    others = f"{new.baseline.score.value:.2f} for {new.baseline_description}"
    if rival:
        others = f"{rival.scores.own.score.value:.2f} for {rival.name} and {others}"
    summary = (
        f"Its {gate_metric_name(test_set)} on {test_set.own.examples:,} unseen examples is "
        f"{new.own.score.value:.2f}, against {others}."
    )
    if rules.floor is not None and new.own.score.value < rules.floor:
        return Judgement(False, f"{summary} That is below the floor of {rules.floor:g}.")
    if rival is None:
        objection = _baseline_objection(new, rules) if rules.floor != 0 else None
        return Judgement(not objection, f"{summary} {objection or 'No model was being served.'}")

    objections = list(_objections(test_set, new, rival, rules))
    is_better = _is_clearly_better(new, rival.scores, rules)
    if rules.must_be_better and not is_better:
        text = "It has been replaced before, so it would have to be clearly better."
        objections.append(_Objection(text))
    if not objections:
        caveat = _describe_small_classes(_decisive_scores(new, rules))
        tests = ((new.own, rival.scores.own), (new.earlier, rival.scores.earlier))
        loss = max(old.score.value - now.score.value for now, old in tests if now and old)
        return Judgement(True, f"{summary} {caveat}".rstrip(), (), is_better, loss)

    # A loss that was measured explains more than one that cannot be ruled out.
    first = min(objections, key=lambda objection: objection.is_inconclusive)
    lost = sorted({label for objection in objections for label in objection.lost_classes})
    return Judgement(False, f"{summary} {first.text}", lost)


def _decisive_scores(scores: ExportScore, rules: Rules) -> GateScores:
    """Return the scores on the test that has to rule out a loss."""
    if rules.is_held_out and scores.earlier:
        return scores.earlier
    return scores.with_leaked or scores.own


def _loss(new: Points, old: Points, examples: int, rules: Rules) -> Loss:
    """Return the new model's loss against the old one."""
    resampled = np.subtract(old.resampled, new.resampled)
    return Loss(old.value - new.value, resampled, examples, rules.candidates)


def _is_clearly_better(new: ExportScore, old: ExportScore, rules: Rules) -> bool:
    """Return True if the new model has a significant gain, and no loss on the earlier examples."""
    if new.earlier and old.earlier and new.earlier.score.value < old.earlier.score.value:
        return False
    return _loss(new.own.score, old.own.score, new.own.distinct, rules).upper_bound < 0


def _baseline_objection(new: ExportScore, rules: Rules) -> str | None:
    """Return why a first model is refused, or None if it clearly beats the trivial baseline."""
    loss = _loss(new.own.score, new.baseline.score, new.own.distinct, rules)
    if loss.upper_bound < 0:
        return None
    if loss.measured < 0 and (needed := loss.examples_needed(loss.measured, 0)):
        cause = (
            "These examples are too few to show that it is better than that. If its lead is real, "
            f"about {needed:,} would do: give them as --eval-data."
        )
    else:
        cause = "A first model has to be better than that. Check the data, or train for longer."
    return f"{cause} --gate-floor 0 serves it regardless."


def _objections(
    test_set: GateTestSetSummary, new: ExportScore, rival: Rival, rules: Rules
) -> Iterator[_Objection]:
    """Yield the reasons why the new model may not follow `rival`.

    It has to be within the tolerance on every test, but only the decisive one has to be large
    enough to rule out a loss.
    """
    old = rival.scores
    if rival.missing_labels:
        text = describe_lost_classes(rival.missing_labels)
        yield _Objection(text, lost_classes=rival.missing_labels)

    def compare(new_scores: GateScores, old_scores: GateScores) -> Iterator[_Objection]:
        is_decisive = new_scores is _decisive_scores(new, rules)
        return _compare(new_scores, old_scores, rival.name, rules, is_decisive=is_decisive)

    yield from compare(new.own, old.own)
    if new.with_leaked and old.with_leaked:
        for found in compare(new.with_leaked, old.with_leaked):
            text = (
                f"It alone was trained on {test_set.own.leaked:,} more evaluation examples, which "
                "may hide its mistakes and so count as wrong: take them out of the training data. "
                f"{found.text}"
            )
            yield _Objection(text, found.is_inconclusive)

    if new.earlier and old.earlier:
        for found in compare(new.earlier, old.earlier):
            text = (
                f"On {new.earlier.distinct:,} examples that {rival.name} was promoted on, it has "
                f"{new.earlier.score.value:.2f} against {old.earlier.score.value:.2f}. "
                f"{found.text} If those examples no longer hold, --gate-new-test sets them aside."
            )
            yield found._replace(text=text)
    elif test_set.earlier and rules.is_held_out:
        yield _Objection(
            f"It was trained on all examples that {rival.name} was promoted on, so none can show a "
            "loss. Take them out of the training data, or set them aside with --gate-new-test."
        )


def _compare(
    new: GateScores, old: GateScores, rival: str, rules: Rules, *, is_decisive: bool
) -> Iterator[_Objection]:
    """Yield the objections from one test: to the overall score, to BLEU, and to the classes."""
    overall = [("score", new.score, old.score, rules.tolerance)]
    if new.bleu and old.bleu:
        overall.append(("BLEU", new.bleu, old.bleu, _BLEU_TOLERANCE_FACTOR * rules.tolerance))
    for name, new_points, old_points, tolerance in overall:
        loss = _loss(new_points, old_points, new.distinct, rules)
        yield from _test_loss(loss, tolerance, f"Its {name}", rival, is_decisive=is_decisive)

    counts = {label: _count_changes(new.right[label], right) for label, right in old.right.items()}
    if labels := _provably_lost_classes(counts):
        yield _Objection(describe_lost_classes(labels), lost_classes=labels)

    for label, count in counts.items():
        if count.examples < _MIN_CLASS_EXAMPLES:
            continue
        tolerance = _class_tolerance(100 * count.right_before / count.examples, rules)
        loss = Loss.from_counts(count.lost, count.gained, count.examples)
        subject = f"Its recall of the class {label!r}, on {count.examples:,} examples,"
        for found in _test_loss(
            loss, tolerance, subject, rival, is_decisive=is_decisive, unit="examples of that class"
        ):
            text = f"{found.text} {_allow_lost_option(label)} leaves that class out of the test."
            yield _Objection(text, found.is_inconclusive, () if found.is_inconclusive else [label])
    yield from _precision_objections(new, old, rival, rules)


def _precision_objections(
    new: GateScores, old: GateScores, rival: str, rules: Rules
) -> Iterator[_Objection]:
    """Yield an objection for each label that the new model clearly gives to too many texts.

    Where labels are independent, such a label takes nothing from any other's recall.
    """
    # Imported here, since SciPy would slow the start of every flow.
    from scipy.special import bdtrc

    labels = sorted(new.false_alarms.keys() & old.right.keys())
    for label in labels:
        now, before = _precision(new, label), _precision(old, label)
        new_alarms, old_alarms = set(new.false_alarms[label]), set(old.false_alarms.get(label, ()))
        added, changed = len(new_alarms - old_alarms), len(new_alarms ^ old_alarms)
        # This is a sign test. Among many labels one always looks bad by chance.
        is_significant = bdtrc(added - 1, changed, 0.5) <= TAIL_PROBABILITY / len(labels)
        if is_significant and before - now > _class_tolerance(before, rules):
            yield _Objection(
                f"Its precision of the label {label!r} is {now:.2f}, and that of {rival} "
                f"{before:.2f}. {_allow_lost_option(label)} leaves that label out of the test.",
                lost_classes=[label],
            )


def _precision(scores: GateScores, label: str) -> float:
    """Return a label's precision in points, which is 0 if the model never gives it."""
    right = scores.right[label].count("1")
    return 100 * right / max(right + len(scores.false_alarms.get(label, ())), 1)


def _class_tolerance(points: float, rules: Rules) -> float:
    """Return by how many points a class's recall or precision may fall from `points`."""
    tolerance = max(_CLASS_TOLERANCE_SHARE * points, _MIN_CLASS_TOLERANCE)
    return tolerance * max(rules.tolerance / _BASE_TOLERANCE, 1)


def _test_loss(
    loss: Loss,
    tolerance: float,
    subject: str,
    rival: str,
    *,
    is_decisive: bool,
    unit: str = "different examples",
) -> Iterator[_Objection]:
    """Yield an objection if a loss is over the tolerance, or may be over twice the tolerance."""
    margin = 2 * tolerance
    if loss.measured > tolerance + _ROUNDING_ERROR:
        text = (
            f"{subject} is {loss.measured:.2f} points below that of {rival}, and the tolerance is "
            f"{tolerance:.3g}."
        )
        needed = None if loss.is_significant else loss.examples_needed(0, margin)
        if needed and needed > loss.examples:
            text += (
                f" That may be chance: an equally good model needs about {needed:,} {unit}, or a "
                "higher --gate-tolerance."
            )
        yield _Objection(text)
    elif is_decisive and loss.upper_bound > margin:
        remedy = "Raise --gate-tolerance."
        if needed := loss.examples_needed(loss.measured, margin):
            remedy = f"Give about {needed:,} {unit} as --eval-data, or raise --gate-tolerance."
        text = (
            f"The examples are too few to tell. {subject} may be {loss.upper_bound:.2f} points "
            f"below that of {rival}, and a loss of {margin:.3g} has to be ruled out. {remedy}"
        )
        yield _Objection(text, is_inconclusive=True)


class _ClassChanges(NamedTuple):
    """How two models do on the examples of one class."""

    examples: int
    right_before: int
    lost: int
    gained: int


def _count_changes(new_right: str, old_right: str) -> _ClassChanges:
    """Compare two models on one class, given their entries in `GateScores.right`."""
    pairs = Counter(zip(old_right, new_right, strict=True))
    return _ClassChanges(len(old_right), old_right.count("1"), pairs["1", "0"], pairs["0", "1"])


def _provably_lost_classes(counts: Mapping[str, _ClassChanges]) -> list[str]:
    """Return the classes whose examples prove that over a quarter of their recall is gone.

    This protects classes that are too rare, or too often missed, for a loss to be ruled out. Among
    many classes one always looks bad by chance, so each then needs stronger evidence.
    """
    # Imported here, since SciPy would slow the start of every flow.
    from scipy.special import bdtrc

    worse = {label: count for label, count in counts.items() if count.lost > count.gained}
    return sorted(
        label
        for label, count in worse.items()
        # The chance of so large a net loss, if just the tolerated share were being lost.
        if bdtrc(count.lost - count.gained - 1, count.right_before, _CLASS_TOLERANCE_SHARE)
        <= TAIL_PROBABILITY / len(worse)
    )


def gate_metric_name(test_set: GateTestSetSummary) -> str:
    """Return the display name of the metric by which the gate compares models."""
    return display_name(main_metric(test_set.gives))


def min_examples_for_equal_models(tolerance: float) -> int | None:
    """Return how many examples it takes to promote a model that predicts as the served one does."""
    return Loss.from_counts(0, 0, 1).examples_needed(0, 2 * tolerance)


def describe_excluded(left_out: Mapping[str, int]) -> str:
    """Return a sentence that counts the excluded examples by reason, or "" if there are none."""
    parts = [f"{count:,} {_EXCLUSION_REASONS[reason]}" for reason, count in left_out.items()]
    return f"Evaluation examples left out: {', '.join(parts)}." if parts else ""


def _describe_small_classes(scores: GateScores) -> str:
    """Return a sentence that counts the classes that are too rare for the guarantee, or ""."""
    count = sum(len(examples) < _MIN_CLASS_EXAMPLES for examples in scores.right.values())
    if not count:
        return ""
    return (
        f"{count:,} of the {len(scores.right):,} classes {'has' if count == 1 else 'have'} under "
        f"{_MIN_CLASS_EXAMPLES} examples, which is too few to rule out a loss there."
    )


def _allow_lost_option(label: str) -> str:
    """Return the option that allows the loss of a class, as it is typed in a shell."""
    return f"--gate-allow-lost={shlex.quote(label)}"


def describe_lost_classes(labels: Sequence[str]) -> str:
    """Return a message that names the lost classes and the options that would allow the loss."""
    named = labels[:_MAX_LISTED_LABELS]
    listed = ", ".join(map(repr, named))
    options = " ".join(map(_allow_lost_option, named))
    if len(labels) > len(named):
        listed += f" and {len(labels) - len(named):,} more"
        options += " and so on"
    noun = "classes" if len(labels) > 1 else "class"
    return (
        f"It has lost the {noun} {listed}, which an earlier model knows. Check the training data, "
        f"or allow that with {options}."
    )
