"""Intervals and paired tests, against sacreBLEU's and scikit-learn's."""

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
def test_the_paired_test_is_sacrebleus(words, gap, tokenizer):
    draw = random.Random(0)
    truths = [draw.choices(words, k=9) for _ in range(61)]
    references, *systems = (
        [gap.join(draw.choice(words) if draw.random() < p else w for w in s) for s in truths]
        for p in (0, 0.3, 0.33)
    )
    metrics = {"bleu": BLEU(tokenize=tokenizer), "chrf": CHRF()}
    _, theirs = PairedTest(list(zip("ab", systems, strict=True)), metrics, [references], "bs")()
    for name, shown in (("bleu", "BLEU"), ("chrf", "chrF2")):
        first, second = (estimate(METRICS[name].measure(s, references)) for s in systems)
        result = theirs[shown][1]
        assert second.value == pytest.approx(result.score)
        assert np.ptp(second.interval) / 2 == pytest.approx(result.ci, abs=1e-3)
        test = paired_test(first[:2], second[:2])
        assert 0.002 < test.p_value == pytest.approx(result.p_value)


def test_thirty_right_answers_leave_room_for_mistakes():
    assert estimate(accuracy(["a"] * 30, ["a"] * 30)).interval == pytest.approx(
        (0.8865, 1), abs=1e-4
    )


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.sampled_from("abc")] * 2, st.integers(1, 3)), min_size=1))
def test_a_weight_counts_an_example_so_many_times(rows):
    answers, references, weights = zip(*rows, strict=True)
    measures = {name: metric.measure(answers, references) for name, metric in METRICS.items()}
    given_, true = (np.repeat(side, weights) for side in (answers, references))
    assert measures["accuracy"].compute(np.array(weights)) == pytest.approx(np.mean(given_ == true))
    expected = f1_score(true, given_, average="macro")
    assert measures["macro_f1"].compute(np.array(weights)) == pytest.approx(expected)
