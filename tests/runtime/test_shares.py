"""Tests for how a bucket's shards are assigned to trainers."""

from hypothesis import given
from hypothesis import strategies as st

from t2tflow._runtime.training.inputs import assign_shards


def shares(sizes, trainers):
    named = {f"shard-{number:03}": size for number, size in enumerate(sizes)}
    return [
        [named[name] for name in assign_shards(named, index, trainers)] for index in range(trainers)
    ]


def test_equal_shards_are_split_evenly():
    assert shares([10] * 9, 2) == [[10] * 5, [10] * 4]


@given(st.lists(st.sampled_from([0, 9, 10, 100]), min_size=1, max_size=30), st.integers(2, 4))
def test_shard_assignment_is_balanced_by_size(sizes, trainers):
    totals = list(map(sum, shares([10, *sizes], trainers)))
    assert 0 < max(totals) <= 4 / 3 * min(totals)
