"""Tests for how the gate selects and scores its test examples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._data.examples import EvalExample, StoredExamples, make_example, text_identity
from t2tflow._evaluation.scorer import Scored
from t2tflow._inference.predictions import BLANK_CANDIDATE, Candidate
from t2tflow._runtime.evaluation.gate_scoring import gate_scores
from t2tflow._runtime.evaluation.gate_test_set import select_test_examples

_numbers = st.integers(0, 40)


def example(number, reference=None):
    reference = reference or "abc"[number % 3]
    return EvalExample(str(number), reference, exact_hash=number, loose_hash=number)


@given(st.lists(_numbers), st.sets(_numbers), st.sets(_numbers), st.integers(1, 30), st.randoms())
def test_new_training_data_does_not_change_the_selection(numbers, served, new, limit, random):
    def selected(seen):
        shuffled = map(example, random.sample(numbers, len(numbers)))
        return select_test_examples(
            shuffled, set(map(example, served)), set(map(example, seen)), {"c"}, limit
        )

    unseen, leaked, selection = selected(new)
    assert sorted(unseen + leaked, key=lambda e: e.exact_hash) == selected(set()).unseen
    assert (
        not {e.exact_hash for e in unseen} & (served | new)
        and {e.exact_hash for e in leaked} <= new
    )
    assert selection.examples + sum(selection.left_out.values()) == len(numbers)
    assert (selection.distinct, selection.leaked) == (len(set(unseen)), len(leaked))


@pytest.mark.parametrize(
    ("one", "other", "is_copy"),
    [
        (("It's a dog.", "Ein Hund!"), ("it 's a dog .", "ein hund !"), True),
        (("狗在跑。", "A dog runs."), ("狗 在 跑", "a dog runs"), True),
        (("1+2", "3"), ("1-2", "-1"), False),
        ((":)", "smiley"), (":(", "smiley"), False),
        (("काल", "x"), ("कुल", "x"), False),
    ],
)
def test_duplicates_are_detected_across_case_spacing_and_punctuation(one, other, is_copy):
    first, second = (make_example(*pair, text_identity(pair[0])) for pair in (one, other))
    assert first.exact_hash != second.exact_hash
    assert (first.loose_hash == second.loose_hash) is is_copy


def test_blank_prediction_is_wrong_and_duplicates_are_resampled_together():
    examples = [example(0)] * 6 + [example(1), example(2)]
    scores = gate_scores(Scored(examples, [Candidate("a", 0)] * 7 + [BLANK_CANDIDATE], "label"))
    assert (scores.score.value, scores.distinct) == (75, 3)
    assert scores.right == {"a": "1", "b": "0", "c": "0"}
    # Three inputs are drawn, so about (2/3)**3 of the resamples lack the one that is right.
    resampled = scores.score.resampled
    assert resampled.count(0) / len(resampled) == pytest.approx(8 / 27, abs=0.05)


@pytest.mark.parametrize("text", ["A brown dog runs home.", "一只棕色的狗跑回家。"])
def test_exact_predictions_score_100_in_any_script(text):
    scores = gate_scores(Scored([example(0, text)], [Candidate(text, 0)], "text"))
    assert (scores.score.value, scores.bleu.value) == pytest.approx((100, 100))


def test_subword_markers_are_mistakes_unless_the_references_have_them():
    split = Candidate("A kit@@ ten runs home.", 0)
    found = [
        gate_scores(Scored([example(0, reference)], [split], "text")).score.value
        for reference in ("A kitten runs home.", "A ki@@ tten runs home.")
    ]
    assert found[0] < 90 and found[1] == pytest.approx(100)


def test_all_references_of_a_trained_on_input_are_left_out():
    rows = [example(1, "hallo"), example(1, "guten tag"), example(2)]
    assert select_test_examples(rows, rows[:1], (), (), 9).unseen == rows[2:]
    assert select_test_examples(rows, (), rows[:1], (), 9).unseen == rows[2:]


def test_stored_image_example_round_trips(tmp_path):
    image = EvalExample(bytes(range(256)), "a", exact_hash=2**64 - 1, loose_hash=0)
    StoredExamples.from_examples([image], has_labels=True).write(tmp_path / "test.json")
    assert StoredExamples.load(tmp_path / "test.json") == [image]
