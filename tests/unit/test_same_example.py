"""The hold-out split, --drop and the scores agree on what the same example is."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.filters import IN_EVALUATION
from t2tflow._config.metrics import is_flattering
from t2tflow._data.examples import (
    hash_rows,
    make_example,
    seen_hashes,
    text_identity,
    trained_on_mask,
)
from t2tflow._data.readers.reading import Example
from t2tflow._data.readers.selection import Filters, is_held_out, near_duplicates_to_move

PLAIN = [Example(f"it is text {number}", "yes") for number in range(300)]
_variants = st.sampled_from(
    [
        lambda text: f"{text}.",
        lambda text: f"«{text.upper()}» !",
        lambda text: text.replace(" ", ", "),
        lambda text: text.replace("t", "\uff54") + " ?",
    ]
)


def hashes(examples):
    return hash_rows(make_example(e.inputs, e.targets, text_identity(e.inputs)) for e in examples)


def trained_on(test, training, **options):
    return trained_on_mask(hashes(test), np.sort(seen_hashes(hashes(training), **options))).tolist()


@given(st.lists(_variants, min_size=1, max_size=2), st.integers(0, 299))
def test_near_duplicates_join_the_side_of_their_original_in_any_order(variants, cut):
    copies = [Example(change(e.inputs), e.targets) for change in variants for e in PLAIN]
    examples = copies[cut:] + PLAIN + copies[:cut]
    moved = near_duplicates_to_move(examples, 0.1)
    sides = [is_held_out(example, 0.1, moved) for example in PLAIN + copies]
    assert sides == [is_held_out(example, 0.1) for example in PLAIN] * (1 + len(variants))
    held_out = [example for example in examples if is_held_out(example, 0.1, moved)]
    assert not any(trained_on(held_out, set(examples) - set(held_out)))


def test_data_without_near_duplicates_is_split_alike_under_both_rules():
    assert not near_duplicates_to_move(PLAIN * 2, 0.1)


def test_no_side_is_emptied():
    assert not near_duplicates_to_move([Example("a" + "!" * n, "b") for n in range(50)], 0.5)


def test_punctuation_that_changes_the_answer_makes_another_example():
    training = [Example("1+2", "3"), Example("A dog.", "Ein Hund."), Example("same", "x")]
    test = [Example("1-2", "-1"), Example("a dog", "ein hund"), Example("same", "y")]
    assert trained_on(test, training) == [False, True, True]
    assert trained_on([Example("a dog", "Köter"), test[1]], training) == [True, True]
    assert trained_on([], training) == []

    for matches_loosely, kept in ((True, training[:1]), (False, training[:2])):
        filters = Filters([IN_EVALUATION], list, lambda: test, matches_loosely=matches_loosely)
        assert list(filter(filters.keeps, training)) == kept


def test_the_target_of_a_synthetic_pair_gives_a_reference_away():
    training = [Example("A hound runs.", "Ein Hund rennt."), Example("?", "!")]
    test = [
        Example("A dog runs", "ein Hund rennt"),
        Example("Ein Hund rennt.", "x"),
        Example("a", "…"),
    ]
    assert trained_on(test, training, is_synthetic=True) == [True, False, False]
    assert not any(trained_on(test, training))


def test_top_five_accuracy_flatters_only_with_five_classes_or_fewer():
    assert [is_flattering("accuracy_top5", n) for n in (5, 6, None)] == [True, False, False]
    assert is_flattering("metrics-p/targets/rouge_L_fscore") and not is_flattering("bleu")
