"""Confidence intervals and paired tests are checked against sacreBLEU and scikit-learn."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest
from sklearn.metrics import f1_score

from t2tflow._evaluation.bootstrap import estimate, paired_test
from t2tflow._evaluation.metrics import METRICS, accuracy

GERMAN = [
    "ein",
    "Hund",
    "läuft",
    "über",
    "die",
    "grüne",
    "Wiese,",
    "und",
    "zwei",
    "Männer",
    "sehen",
    "zu.",
]
CHINESE = list("一只狗在草地上跑两个人看着。")


@pytest.mark.parametrize(("words", "gap", "tokenizer"), [(GERMAN, " ", "13a"), (CHINESE, "", "zh")])
def test_paired_bootstrap_matches_sacrebleu(words, gap, tokenizer):
    rng = random.Random(0)
    truths = [rng.choices(words, k=9) for _ in range(61)]
    references, *systems = (
        [gap.join(rng.choice(words) if rng.random() < p else w for w in s) for s in truths]
        for p in (0, 0.3, 0.33)
    )
    metrics = {"bleu": BLEU(tokenize=tokenizer), "chrf": CHRF()}
    _, theirs = PairedTest(list(zip("ab", systems, strict=True)), metrics, [references], "bs")()
    for name, shown in (("bleu", "BLEU"), ("chrf", "chrF2")):
        first, second = (estimate(METRICS["text"][name](s, references)) for s in systems)
        result = theirs[shown][1]
        assert second.value == pytest.approx(result.score)
        assert np.ptp(second.interval) / 2 == pytest.approx(result.ci, abs=1e-3)
        test = paired_test(first[:2], second[:2])
        assert 0.002 < test.p_value == pytest.approx(result.p_value)


def test_accuracy_interval_has_width_when_all_predictions_are_correct():
    assert estimate(accuracy(["a"] * 30, ["a"] * 30)).interval == pytest.approx(
        (0.8865, 1), abs=1e-4
    )


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2, st.integers(1, 3)), min_size=1))
def test_example_weight_is_equivalent_to_repeating_the_example(rows):
    predictions, references, weights = zip(*rows, strict=True)
    measures = {name: metric(predictions, references) for name, metric in METRICS["label"].items()}
    predicted, true = (np.repeat(side, weights) for side in (predictions, references))
    assert measures["accuracy"].compute(np.array(weights)) == pytest.approx(
        np.mean(predicted == true)
    )
    expected = f1_score(true, predicted, average="macro")
    assert measures["macro_f1"].compute(np.array(weights)) == pytest.approx(expected)
