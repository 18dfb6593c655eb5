"""The limit on an answer's length follows the data."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.recipe import Description, Recipe
from t2tflow._config.statistics import Profile
from t2tflow._run.planning.defaults import min_decode_extra_length

PAIRS = st.lists(st.tuples(st.integers(1, 400), st.integers(1, 400)), min_size=1)


def room(pairs, problem="p", *, max_length=256, **hparams):
    growth = {}
    for inputs, targets in pairs:
        growth[max(inputs, targets)] = max(targets - inputs, growth.get(max(inputs, targets), 0))
    lengths = {"inputs": {}, "targets": {}, "longer": dict.fromkeys(growth, 1)}
    profile = Profile(lengths=lengths, growth=growth)
    about = {"problem_is_users": True, "shard_patterns": {}, "hparams": hparams}
    description = Description(base_problem="p", max_length=max_length, **about)
    return min_decode_extra_length(
        Recipe(problem=problem, data_dir="d", tmp_dir="t"), description, profile
    )


@given(PAIRS)
def test_every_answer_that_training_sees_has_room_in_both_directions(pairs):
    forth, back = (room(pairs, name) for name in ("p", "p_rev"))
    for inputs, targets in pairs:
        if max(inputs, targets) <= 256:
            assert targets <= inputs + forth and inputs <= targets + back


@pytest.mark.parametrize(
    ("pairs", "settings", "expected"),
    [
        ([(200, 208), (3, 9000)], {}, 10),
        ([(3, 9000)], {"max_length": None, "max_target_seq_length": 400}, 500),
        ([(3, 90_000)], {"max_length": None}, 5120),
    ],
)
def test_what_training_drops_or_cuts_gives_no_room(pairs, settings, expected):
    assert room(pairs, **settings) == expected
