"""The output length limit is derived from the lengths in the training data."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.statistics import Profile
from t2tflow._run.planning.defaults import min_decode_extra_length

PAIRS = st.lists(st.tuples(st.integers(1, 400), st.integers(1, 400)), min_size=1)


def extra_length_for(pairs, problem="p", *, max_length=256, **hparams):
    growth = {}
    for inputs, targets in pairs:
        growth[max(inputs, targets)] = max(targets - inputs, growth.get(max(inputs, targets), 0))
    lengths = {"inputs": {}, "targets": {}, "longer": dict.fromkeys(growth, 1)}
    profile = Profile(lengths=lengths, growth=growth)
    fields = {"problem_is_users": True, "shard_patterns": {}, "hparams": hparams}
    description = Description(base_problem="p", max_length=max_length, **fields)
    return min_decode_extra_length(
        Recipe(problem=problem, data_dir="d", tmp_dir="t"), description, profile
    )


@given(PAIRS)
def test_length_limit_fits_every_training_target_in_both_directions(pairs):
    forward, reverse = (extra_length_for(pairs, name) for name in ("p", "p_rev"))
    for inputs, targets in pairs:
        if max(inputs, targets) <= 256:
            assert targets <= inputs + forward and inputs <= targets + reverse


@pytest.mark.parametrize(
    ("pairs", "settings", "expected"),
    [
        ([(200, 208), (3, 9000)], {}, 10),
        ([(3, 9000)], {"max_length": None, "max_target_seq_length": 400}, 500),
        ([(3, 90_000)], {"max_length": None}, 5120),
    ],
)
def test_dropped_or_truncated_examples_do_not_raise_the_length_limit(pairs, settings, expected):
    assert extra_length_for(pairs, **settings) == expected
