"""The F1 of `--task multi-label`, against one logistic regression for each label."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import prepare_work_dir, run_json
from benchmarks.measuring import print_header, print_row
from benchmarks.pretrained import MINILM
from benchmarks.search import read_json_lines

# The micro F1 of logistic regression on NLU++'s banking messages, as the target states it.
TARGET_F1 = 0.868
MAX_SHORTFALL = 0.01


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="has {train,test}.jsonl.gz, with text and labels")
    add_work_argument(parser)


def run(arguments: Namespace) -> bool:
    """Train on texts with several labels, without `--task`, and score the exports on the test set.

    scikit-learn computes the scores. Other options go to `t2tflow run`.
    """
    work = prepare_work_dir(arguments.work)
    from t2tflow.serving import Predictor

    training, test = (read_json_lines(arguments.data / f"{n}.jsonl.gz") for n in ("train", "test"))
    texts = [row["text"] for row in test]
    binarizer = MultiLabelBinarizer().fit(row["labels"] for row in training + test)

    def report(name: str, predicted: Sequence[Sequence[str]], began: float) -> float:
        sides = [binarizer.transform(s) for s in ([row["labels"] for row in test], predicted)]
        micro, macro = (f1_score(*sides, average=a, zero_division=0) for a in ("micro", "macro"))
        print_row(name, f"{micro:.3f}", f"{macro:.3f}", f"{time.monotonic() - began:.0f} s")
        return float(micro)

    print_header("model", "micro F1", "macro F1", "time")
    began = time.monotonic()
    regression = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    baseline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), OneVsRestClassifier(regression))
    labels = binarizer.transform(row["labels"] for row in training)
    baseline.fit([row["text"] for row in training], labels)
    report("logistic regression", binarizer.inverse_transform(baseline.predict(texts)), began)

    scores = {}
    for name, options in {"default": (), "pretrained": (f"--pretrained={MINILM}",)}.items():
        began = time.monotonic()
        result = run_json(
            "run",
            f"--train-data={arguments.data / 'train.jsonl.gz'}",
            f"--data-dir={work}/data-{name}",
            f"--output-dir={work}/out-{name}",
            *options,
            *arguments.t2tflow_options,
        )
        scores[name] = report(name, Predictor(result["export_dir"]).labels(texts), began)
    return scores["default"] >= TARGET_F1 - MAX_SHORTFALL and scores["pretrained"] > TARGET_F1


MULTI_LABEL = Command(add_arguments, run, forwards_options=True)
