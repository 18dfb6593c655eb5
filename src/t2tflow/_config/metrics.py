"""The direction of each metric, and descriptions of scores that cover only part of the data.

A metric's direction is "min" if lower values are better, and "max" if higher ones are. A user's own
metric is written `min:NAME` or `max:NAME`, unless its name ends in that of a known metric.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow.errors import InputError
from t2tflow.results import (
    BaselineScore,
    Coverage,
    IndexResult,
    ModelComparison,
    ModelFigures,
    SweepResult,
    TrialResult,
)

_LOWER_IS_BETTER = """
    bits_per_character loss edit_distance image_rmse log_poisson mean_absolute_error rmse
    unpadded_mse sigmoid_cross_entropy_one_hot softmax_cross_entropy_one_hot word_error_rate
"""
_HIGHER_IS_BETTER = """
    accuracy accuracy_multilabel_match3 accuracy_per_sequence accuracy_top5 approx_bleu_score
    approx_sari_score bleu chrf disc_mol_neg_log_perplexity macro_f1 masked_neg_log_perplexity
    micro_f1 mrr neg_log_perplexity pearson prefix_accuracy r_squared recall_at_10 roc_auc
    rouge_2_fscore rouge_L_fscore set_precision set_recall sigmoid_accuracy sigmoid_accuracy_one_hot
    sigmoid_precision_one_hot sigmoid_recall_one_hot two_class_accuracy two_class_log_likelihood
"""
DIRECTIONS = dict.fromkeys(_LOWER_IS_BETTER.split(), "min") | dict.fromkeys(
    _HIGHER_IS_BETTER.split(), "max"
)
_SUFFIX_DIRECTIONS = DIRECTIONS | dict.fromkeys(
    ("error", "distance", "entropy", "perplexity"), "min"
)
# A run may have stored a metric of unknown direction. It is then minimized if its name matches.
_PROBABLY_MINIMIZED = re.compile(r"(?!.*neg_).*(loss|error|rmse|distance|perplexity|entropy)")
# T2T computes these on padded ids, from predictions that were given the reference so far. Even an
# untrained model scores well.
_FLATTERING = ("approx_bleu_score", "approx_sari_score", "rouge_2_fscore", "rouge_L_fscore")
# A message about partial scores names at most this many metrics of the same coverage.
_MAX_LISTED_METRICS = 3


def metric_name(metric: str) -> str:
    """Return the name of a metric without its `min:` or `max:` prefix."""
    return re.sub(r"^(min|max):", "", metric)


def is_flattering(metric: str, num_classes: int | None = None) -> bool:
    """Return True for a metric of T2T's that is not shown, since a useless model scores well.

    `num_classes` is the number of labels or tokens that the model chooses from, if that is known.
    """
    name = metric.rpartition("/")[2]
    if name == "accuracy_top5":
        return num_classes is not None and num_classes <= 5
    return name in _FLATTERING


def describe_baseline(baselines: Mapping[str, BaselineScore] | None, metric: str) -> str:
    """Return the score and the rule of a metric's trivial baseline, or "" if it has none."""
    baseline = (baselines or {}).get(metric)
    if not baseline:
        return ""
    text = f"{baseline.score:.4g} by {baseline.description}"
    if baseline.before_training is not None:
        text += f", {baseline.before_training:.4g} before training"
    return text


def sweep_baseline(sweep: SweepResult) -> BaselineScore | None:
    """Return the trivial baseline of the metric that ranks a sweep, once a trial has it."""
    found = ((trial.baselines or {}).get(str(sweep.rank_by)) for trial in sweep.trials)
    return next(filter(None, found), None)


def describe_sweep_baseline(sweep: SweepResult) -> str:
    """Return the score and the rule of a sweep's baseline, or "" if it has none."""
    baseline = sweep_baseline(sweep)
    return f"{baseline.score:.4g} by {baseline.description}" if baseline else ""


def describe_gap(trial: TrialResult) -> str:
    """Return how far a trial was behind the best one at the same step, or "" if that is unknown."""
    if trial.behind_best is None:
        return ""
    return f"{trial.behind_best:.3g}" + (", tied" if trial.tied_with_best else "")


def describe_ties(sweep: SweepResult) -> str:
    """Return what a sweep's scores say about its best trial, or "" if there is no comparison."""
    compared = [trial for trial in sweep.trials if trial.tied_with_best is not None]
    if not (compared and sweep.noise):
        return ""
    tied = sum(bool(trial.tied_with_best) for trial in compared)
    text = "The winner leads every other by more than the noise between seeds."
    if tied:
        text = f"Other trials that are tied with the winner: {tied:,} of {len(compared):,}."
    margin = f"At step {sweep.noise.step:,}, a gap of up to {sweep.noise.margin:.2g} is a tie"
    if sweep.noise.is_measured:
        return f"{text} {margin}, as this sweep's seeds show."
    return f"{text} {margin}, by a rule of thumb. --grid seed=1,2,3 measures it."


def describe_effects(sweep: SweepResult) -> str:
    """Return which of a sweep's settings have changed the score, or "" if none was compared."""
    if not sweep.effects:
        return ""
    clauses = [
        f"{effect.name} (best at {effect.best}, by {effect.effect:.2g})"
        for effect in sweep.effects
        if effect.matters
    ]
    if not clauses and any(effect.matters is None for effect in sweep.effects):
        return "too few trials to tell"
    return (
        f"{', '.join(clauses) or 'no setting beyond the noise'}, at step {sweep.effects[0].step:,}"
    )


def describe_comparison(comparison: ModelComparison | None) -> dict[str, str]:
    """Return lines on the scores, size and speed of two compared models, keyed by a label."""
    if not comparison:
        return {}

    def describe(model: ModelFigures) -> str:
        scores = ", ".join(f"{name} {value:.2f}" for name, value in model.metrics.items())
        speed = f"{model.inputs_per_second:,.0f} inputs a second"
        if "bleu" in model.metrics:
            speed += f" with a beam of {model.beam_size}"
        return f"{scores}, {model.size_bytes / 1e6:,.1f} MB, {speed}"

    return {
        "compared with": f"{comparison.other.path}, on {comparison.examples:,} examples",
        "that model": describe(comparison.other),
        "this model": describe(comparison.model),
    }


def describe_index(index: IndexResult | None) -> str:
    """Return an index's path and size, or "" without one."""
    if not index:
        return ""
    return f"{index.path}, with {index.rows:,} rows, of which {index.embedded:,} were embedded now"


def describe_left_out(count: int | None) -> str:
    """Return a sentence on the evaluation examples that were not scored, or "" if all were."""
    if not count:
        return ""
    examples = "1 example" if count == 1 else f"{count:,} examples"
    return f"The scores leave out {examples} that the model or an ancestor was trained on."


def metric_direction(metric: str) -> str | None:
    """Return "min" if lower values are better, "max" if higher ones are, or None if unknown."""
    if metric != metric_name(metric):
        return metric[:3]

    name = metric.rpartition("/")[2]
    suffixes = (suffix for suffix in _SUFFIX_DIRECTIONS if f"_{name}".endswith(f"_{suffix}"))
    longest = max(suffixes, key=len, default="")
    if "neg" in name.removesuffix(longest):
        return None
    return _SUFFIX_DIRECTIONS.get(longest)


def metric_cost(metric: str, value: float) -> float:
    """Return a metric's `value` with the sign that makes lower better, for ranking."""
    guess = "min" if _PROBABLY_MINIMIZED.match(metric.rpartition("/")[2]) else "max"
    return value if (metric_direction(metric) or guess) == "min" else -value


def check_direction(metric: str) -> None:
    """Raise InputError if it is not known whether `metric` is to be minimized or maximized."""
    if metric_direction(metric) is None:
        remedy = f"If it is your own, write max:{metric} or min:{metric}."
        raise InputError(
            f"It is not known whether a higher or a lower {metric} is better.",
            unknown_name_error("metric", metric, DIRECTIONS, remedy).remedy,
        )


def describe_coverage(partial: Mapping[str, Coverage] | None, metric: str) -> str:
    """Return "on N of M examples" for `metric`, or "" if it was computed on all of them."""
    coverage = (partial or {}).get(metric)
    return f"on {coverage.examples:,} of {coverage.total:,} examples" if coverage else ""


def describe_partial_scores(partial: Mapping[str, Coverage] | None) -> str:
    """Return a message on the metrics that cover only part of the data, or "" if none do."""
    if not partial:
        return ""
    names_by_coverage: defaultdict[str, list[str]] = defaultdict(list)
    for name in partial:
        names_by_coverage[describe_coverage(partial, name)].append(name)

    clauses = []
    for coverage, names in names_by_coverage.items():
        listed = ", ".join(names[:_MAX_LISTED_METRICS])
        if len(names) > _MAX_LISTED_METRICS:
            listed += " and others"
        clauses.append(f"{listed} {coverage}")
    remedy = "Raise --eval-steps, or use `t2tflow score`."
    return f"Scored on a part of the evaluation data: {'; '.join(clauses)}. {remedy}"
