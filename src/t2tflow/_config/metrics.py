"""Whether a higher or a lower value of a metric is better.

A user's own metric is written `min:NAME` or `max:NAME`, unless its name ends in a known one.

Says so where a score covers only a part of its set.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

from t2tflow._diagnostics.explanations import unknown_name
from t2tflow.errors import InputError
from t2tflow.results import Coverage

_LOWER = """
    loss edit_distance image_rmse log_poisson mean_absolute_error rmse unpadded_mse
    sigmoid_cross_entropy_one_hot softmax_cross_entropy_one_hot word_error_rate
"""
_HIGHER = """
    accuracy accuracy_multilabel_match3 accuracy_per_sequence accuracy_top5 approx_bleu_score
    approx_sari_score bleu chrf disc_mol_neg_log_perplexity macro_f1 masked_neg_log_perplexity
    neg_log_perplexity pearson prefix_accuracy r_squared roc_auc rouge_2_fscore rouge_L_fscore
    set_precision set_recall sigmoid_accuracy sigmoid_accuracy_one_hot sigmoid_precision_one_hot
    sigmoid_recall_one_hot two_class_accuracy two_class_log_likelihood
"""
DIRECTIONS = dict.fromkeys(_LOWER.split(), "min") | dict.fromkeys(_HIGHER.split(), "max")
_ENDINGS = DIRECTIONS | dict.fromkeys(("error", "distance", "entropy", "perplexity"), "min")
# How a run that has an unknown metric on record was ranked, and goes on being ranked.
_GUESSED_A_COST = re.compile(r"(?!.*neg_).*(loss|error|rmse|distance|perplexity|entropy)")


def metric_name(metric: str) -> str:
    return re.sub(r"^(min|max):", "", metric)


def direction(metric: str) -> str | None:
    if metric != metric_name(metric):
        return metric[:3]
    name = metric.rpartition("/")[2]
    ending = max((e for e in _ENDINGS if f"_{name}".endswith(f"_{e}")), key=len, default="")
    return None if "neg" in name.removesuffix(ending) else _ENDINGS.get(ending)


def cost(metric: str, value: float) -> float:
    """Lower is better, whichever way `metric` runs."""
    guess = "min" if _GUESSED_A_COST.match(metric.rpartition("/")[2]) else "max"
    return value if (direction(metric) or guess) == "min" else -value


def check_direction(metric: str) -> None:
    if direction(metric) is None:
        remedy = f"If it is your own, write max:{metric} or min:{metric}."
        raise InputError(
            f"It is not known whether a higher or a lower {metric} is better.",
            unknown_name("metric", metric, DIRECTIONS, remedy).remedy,
        )


_MOST_NAMED = 3


def part_in_words(partial: Mapping[str, Coverage] | None, metric: str) -> str:
    """Empty for a score on the whole set."""
    part = (partial or {}).get(metric)
    return f"on {part.examples:,} of {part.total:,} examples" if part else ""


def parts_in_words(partial: Mapping[str, Coverage] | None) -> str:
    metrics: defaultdict[str, list[str]] = defaultdict(list)
    for name in partial or ():
        metrics[part_in_words(partial, name)].append(name)
    parts = "; ".join(
        ", ".join(names[:_MOST_NAMED]) + " and others" * (len(names) > _MOST_NAMED) + f" {part}"
        for part, names in metrics.items()
    )
    remedy = "Raise --eval-steps, or use `t2tflow score`."
    return parts and f"Scored on a part of the evaluation data: {parts}. {remedy}"
