"""The trivial baseline that every score stands beside."""

import math

import pytest

from t2tflow._cli.printing import _format_leaderboard, _format_run_result
from t2tflow._data.examples import make_example, text_identity
from t2tflow._evaluation.baseline import frequency_baselines, trivial_baseline
from t2tflow._prefect.reporting import summary_markdown, sweep_markdown
from t2tflow._reports.sweep_page import leaderboard_csv
from t2tflow.results import BaselineScore, RunResult, SweepResult, TrialResult


def examples_of(*pairs):
    return [make_example(text, reference, text_identity(text)) for text, reference in pairs]


def test_a_classifiers_baseline_is_the_most_frequent_label():
    examples = examples_of(("a", "ham"), ("b", "spam"), ("c", "spam"), ("d", "spam"))
    baseline = trivial_baseline(examples, "label")
    assert baseline.scored.points("accuracy") == 75
    assert "spam" not in baseline.description


def test_a_tie_between_labels_does_not_depend_on_the_order():
    examples = examples_of(("a", "y"), ("b", "x"))
    for ordered in (examples, examples[::-1]):
        assert trivial_baseline(ordered, "label").scored.texts == ["x", "x"]


def test_a_translators_baseline_copies_the_input():
    examples = examples_of(("one two three four", "one two three four"))
    assert trivial_baseline(examples, "text").scored.points("chrf") == 100


def test_the_baselines_of_t2ts_metrics_know_only_how_frequent_each_token_is():
    baselines = frequency_baselines([[7, 1], [7, 1], [8, 9, 7, 1]], has_labels=False)
    assert {name: baseline.score for name, baseline in baselines.items()} == pytest.approx(
        {
            "accuracy": 3 / 8,
            "accuracy_top5": 1,
            "accuracy_per_sequence": 2 / 3,
            "neg_log_perplexity": (6 * math.log(3 / 8) + 2 * math.log(1 / 8)) / 8,
        }
    )


def test_every_summary_shows_the_baseline():
    baseline = BaselineScore(score=0.625, description="always predicting the most frequent label")
    scores = {"metrics": {"accuracy": 0.75}, "baselines": {"accuracy": baseline}, "left_out": 300}
    run = RunResult(status="succeeded", **scores)
    trial = TrialResult(**dict(run), name="a", hparams_set="s", score=0.75)
    sweep = SweepResult(status="succeeded", rank_by="accuracy", trials=[trial])
    for text in (_format_run_result(run), summary_markdown(run)):
        assert "0.625 by always predicting" in text.replace("\\", "") and "300" in text
    for text in (_format_leaderboard(sweep), sweep_markdown(sweep), leaderboard_csv(sweep, {})):
        assert "0.625" in text.replace("\\", "")
