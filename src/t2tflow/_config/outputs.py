"""The kinds of prediction that a model can give, and the metrics by which each kind is scored.

Wherever an example or a prediction is one text, a set of labels is written as a row of CSV, such as
`billing,login`. The empty text is then the empty set.
"""

import csv
import re
from collections.abc import Collection, Iterable
from typing import Literal

Output = Literal["text", "label", "labels", "vector"]
# An embedding model encodes a text either as a query or as a document to be found.
PairSide = Literal["query", "document"]
Similarity = Literal["cosine", "dot"]

# The metrics that t2tflow computes from each kind of prediction. The gate goes by the first one.
METRICS_BY_OUTPUT: dict[Output, tuple[str, ...]] = {
    "text": ("chrf", "bleu"),
    "label": ("accuracy", "macro_f1"),
    "labels": ("micro_f1", "macro_f1", "accuracy"),
    "vector": ("mrr", "recall_at_10"),
}
# A run is summed up by the first of these groups whose metrics it has.
_HEADLINES = (
    ("bleu", "chrf"),
    ("mrr", "recall_at_10"),
    ("micro_f1", "macro_f1"),
    ("accuracy", "macro_f1"),
    ("accuracy", "loss"),
    ("loss",),
)
_DISPLAY_NAMES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "macro_f1": "macro F1",
    "micro_f1": "micro F1",
    "mrr": "MRR",
    "recall_at_10": "recall@10",
}


def main_metric(gives: Output) -> str:
    """Return the metric by which the gate compares two models that give this kind of prediction."""
    return METRICS_BY_OUTPUT[gives][0]


def compared_metrics(gives: Output) -> tuple[str, ...]:
    """Return the metrics that a comparison of two models shows."""
    return METRICS_BY_OUTPUT[gives] if gives in ("text", "vector") else (main_metric(gives),)


def headline_metrics(metrics: Collection[str]) -> tuple[str, ...]:
    """Return those of a run's metrics that a summary of it shows."""
    return next((group for group in _HEADLINES if set(group) <= set(metrics)), ())


def display_name(metric: str) -> str:
    """Return a metric's name as it is written in a sentence."""
    return _DISPLAY_NAMES.get(metric, metric)


def quote_label(label: str) -> str:
    """Return a label as it stands in the text of a set of labels."""
    return '"' + label.replace('"', '""') + '"' if re.search('[,"]', label) else label


def join_labels(labels: Iterable[str]) -> str:
    """Return the text of a set of labels. Equal sets get equal texts."""
    return ",".join(map(quote_label, sorted(set(labels))))


def split_labels(text: str) -> list[str]:
    """Return the labels that `join_labels` has made `text` from."""
    return next(csv.reader([text]), [])


def labels_in(text: str, gives: Output) -> list[str]:
    """Return the labels in a reference or a prediction, which are none unless it is a label's."""
    if gives == "labels":
        return split_labels(text)
    return [text] if gives == "label" else []
