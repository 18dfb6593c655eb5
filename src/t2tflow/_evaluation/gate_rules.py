"""The gate's rules. Whatever is in doubt counts for the model that is being served."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from t2tflow._config.gate import ExportScore, GateTestSetSummary, Marks, Selection

_FEWEST_EXAMPLES = 30
# One-sided, for 90%. More would refuse most sound models on a test of a thousand examples.
_STANDARD_ERRORS = 1.3
# One time in ten, n examples all miss a fault that strikes 230 in n percent.
_MAY_GO_UNSEEN = 230
# BLEU moves several times as far as chrF between two sound models.
_BLEU_TOLERANCES = 10
# Fewer right answers do not show that the served model knows a class.
_KNOWS_A_CLASS, _KEPT_SHARE = 3, 0.25
_MOST_NAMED = 8
_ROUNDING = 1e-9
_LEFT_OUT = {
    "served_model_trained_on": "that the served model was trained on",
    "new_model_trained_on": "that this model was trained on",
    "class_allowed_to_be_lost": "of classes that may be lost",
    "over_the_limit": "over the limit that --eval-steps sets",
}


@dataclass(frozen=True)
class Rules:
    tolerance: float
    floor: float | None = None
    must_be_better: bool = False
    """For a model that has been served and replaced."""

    @property
    def fewest_examples(self) -> int:
        """If n examples show no fault, it strikes under 300 in n percent, by the rule of three."""
        enough = 300 / (2 * self.tolerance) if self.tolerance else math.inf
        return math.ceil(min(_FEWEST_EXAMPLES, enough))


def metric_of(test_set: GateTestSetSummary) -> str:
    return "accuracy" if test_set.wants_labels else "chrF"


def left_out_in_words(left_out: Mapping[str, int]) -> str:
    parts = [f"{count:,} {_LEFT_OUT[why]}" for why, count in left_out.items()]
    return f"Evaluation examples left out: {', '.join(parts)}." if parts else ""


def too_few(selection: Selection, rules: Rules) -> str | None:
    if selection.distinct >= rules.fewest_examples:
        return None
    return (
        f"Too few usable evaluation examples to tell two models apart: {selection.distinct:,} "
        f"different ones, where the gate needs {rules.fewest_examples}. Give --eval-data with "
        "more examples that neither model was trained on."
    )


def lost_in_words(labels: Sequence[str]) -> str:
    named = labels[:_MOST_NAMED]
    more = f" and {len(labels) - len(named):,} more" * (len(labels) > len(named))
    options = " ".join(f"--gate-allow-lost={shlex.quote(label)}" for label in named)
    return (
        f"It has lost the {'classes' if labels[1:] else 'class'} {', '.join(map(repr, named))}"
        f"{more}, which the served model knows. Check the training data, or allow that with "
        f"{options}{' and so on' * bool(more)}."
    )


def forgotten(new: ExportScore, served: ExportScore) -> set[str]:
    """Classes that are still among the new model's labels, but that it hardly gets right."""
    pairs = (
        (new.with_leaked or new.own, served.with_leaked or served.own),
        (new.earlier, served.earlier),
    )
    return {
        label
        for ours, theirs in pairs
        if ours and theirs
        for label, right in theirs.right.items()
        if right >= _KNOWS_A_CLASS and ours.right.get(label, 0) < _KEPT_SHARE * right
    }


def judge(
    test_set: GateTestSetSummary,
    new: ExportScore,
    served: ExportScore | None,
    lost: Sequence[str],
    rules: Rules,
) -> tuple[bool, str]:
    """Whether the new model passes, and why."""
    metric, examples, score = metric_of(test_set), test_set.own.examples, new.own.score
    scores = f"Its {metric} on {examples:,} unseen examples is {score:.2f}"
    if rules.floor is not None and score < rules.floor:
        return False, f"{scores}, below the floor of {rules.floor:g}."
    if served is None:
        return True, f"{scores}, and no model was being served."
    scores += f", against {served.own.score:.2f} for the model that was being served."
    objection = next(_objections(test_set, new, served, lost, rules), None)
    if objection:
        return False, f"{scores} {objection}"
    unseen = _MAY_GO_UNSEEN / test_set.own.distinct
    is_coarse = _exceeds(unseen, 2 * rules.tolerance)
    return True, scores + f" On so few, a loss of {unseen:.1f} points could go unseen." * is_coarse


def _objections(
    test_set: GateTestSetSummary,
    new: ExportScore,
    served: ExportScore,
    lost: Sequence[str],
    rules: Rules,
) -> Iterator[str]:
    """The one that says most about the cause comes first."""
    if few := too_few(test_set.own, rules):
        yield few
    if new.with_leaked and served.with_leaked:
        ours, theirs = new.with_leaked.score, served.with_leaked.score
        is_cause = not _worse(new.own, served.own, rules)
        if is_cause and _exceeds(theirs - ours, 2 * rules.tolerance):
            yield (
                f"It alone was trained on {test_set.own.leaked:,} more evaluation examples, which "
                f"may hide its mistakes. With those counted as wrong it has {ours:.2f} against "
                f"{theirs:.2f}. Take them out of the training data, or give other --eval-data."
            )
    worse, earlier = _worse(new.own, served.own, rules), _on_earlier(test_set, new, served, rules)
    if lost:
        # Where only the earlier examples show the loss, they may be what is out of date.
        yield lost_in_words(lost) + f" {earlier}" * bool(earlier and not worse)
    yield from filter(None, (worse, earlier))
    if rules.must_be_better and new.own.score <= served.own.score:
        yield "It has been replaced before, so it would have to be better."
    if doubt := _in_doubt(new.own, served.own, rules):
        yield doubt


def _on_earlier(
    test_set: GateTestSetSummary, new: ExportScore, served: ExportScore, rules: Rules
) -> str | None:
    if test_set.earlier and test_set.earlier.leaked > test_set.earlier.examples:
        return (
            f"It was trained on {test_set.earlier.leaked:,} of the examples that the served model "
            f"was promoted on, which leaves {test_set.earlier.examples:,} to show a loss. Take "
            "them out of the training data, or give --gate-new-test to set them aside."
        )
    if not (test_set.earlier and new.earlier and served.earlier):
        return None
    marks = new.earlier, served.earlier
    words = _worse(*marks, rules) or _in_doubt(*marks, rules)
    return words and (
        f"On {test_set.earlier.examples:,} examples that the served model was promoted on, it has "
        f"{new.earlier.score:.2f} against {served.earlier.score:.2f}. {words} If those examples "
        "no longer hold, --gate-new-test sets them aside."
    )


def _exceeds(loss: float, allowed: float) -> bool:
    return loss > allowed + _ROUNDING


def _worse(new: Marks, served: Marks, rules: Rules) -> str | None:
    if _exceeds(served.score - new.score, rules.tolerance):
        return f"The tolerance is {rules.tolerance:g}."
    if new.bleu is None or served.bleu is None:
        return None
    if _exceeds(served.bleu - new.bleu, _BLEU_TOLERANCES * rules.tolerance):
        return (
            f"Its BLEU is {new.bleu:.2f} against {served.bleu:.2f}, so it is worse in what chrF "
            "passes over, such as the spaces between words."
        )
    return None


def _in_doubt(new: Marks, served: Marks, rules: Rules) -> str | None:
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
