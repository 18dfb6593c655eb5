"""Tests for the training data filters that `--drop` selects."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.filters import FILTERS
from t2tflow._data.readers.reading import Example
from t2tflow._data.readers.selection import Filters
from t2tflow.errors import InputError
from t2tflow.params import Params


def filtered(names, pairs, evaluation=()):
    training, held_out = ([Example(*pair) for pair in part] for part in (pairs, evaluation))
    filters = Filters(names, lambda: training, lambda: held_out)
    return [example[:2] for example in training if filters.keeps(example)], filters.dropped


def test_each_filter_drops_and_counts_the_examples_it_matches():
    good = [("a dog runs", "ein Hund rennt"), ("a dog runs", "ein Hund läuft"), ("Yes", "Jawohl!")]
    good.append(("The meeting has been moved to Tuesday.", "会议改到星期二了。"))
    bad = [("A dog  runs", "Ein Hund rennt"), ("Home", "HOME"), ("the cat", "die Katze")]
    bad.append(("Click here", "Klicken Sie hier, um die Bedingungen zu lesen"))
    kept, counts = filtered(list(FILTERS), good + bad, [("The cat", "eine Katze")])
    assert kept == good and counts == dict.fromkeys(FILTERS, 1)
    assert filtered(["length-ratio=3"], good + bad)[0] == good + bad


@given(
    st.lists(st.tuples(*[st.text("ab", min_size=1, max_size=2)] * 2)),
    st.sets(st.sampled_from(list(FILTERS))),
)
def test_every_example_is_kept_or_counted_and_the_first_duplicate_is_kept(pairs, names):
    kept, counts = filtered(list(names), pairs, [("a", "b")])
    assert len(kept) + counts.total() == len(pairs) and counts.keys() == names
    others = filtered(list(names - {"duplicates"}), pairs, [("a", "b")])[0]
    assert kept == (list(dict.fromkeys(others)) if "duplicates" in names else others)


def test_a_ratio_is_not_rounded():
    ratio = ["length-ratio=1.0000001"]
    assert Params(train_data=["a"], drop=ratio).drop == ratio


def test_equivalent_filter_lists_normalize_to_the_same_value():
    normalized = Params(drop=["Length_Ratio, duplicates"]).drop
    assert normalized == Params(drop=["duplicates", "length-ratio=2.0"]).drop


@pytest.mark.parametrize("text", ["dupes", "copies=2", "length-ratio=0.5", "length-ratio=nan"])
def test_invalid_filter_is_named_in_the_error(text):
    with pytest.raises(InputError, match=text):
        Params(drop=text)
