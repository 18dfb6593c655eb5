"""Tests of a sweep's ranges, and of how it draws from them."""

import math
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.search_space import Interval, Range, parse_search
from t2tflow._run.sweep.sampling import draw_sample
from t2tflow.errors import InputError
from t2tflow.params import SweepParams

numbers = st.integers(-(10**6), 10**6) | st.floats(-1e6, 1e6)


def draw(space, count, seed=1, cost=None):
    """Return `count` samples or all that there are. Without a `cost`, none ever gets a score."""
    samples = []
    while len(samples) < count:
        ranked, unscored = (sorted(samples, key=cost), []) if cost else ([], samples)
        if (sample := draw_sample(space, ranked, unscored, seed)) is None:
            break
        samples.append(sample)
    return samples


@given(st.lists(numbers, min_size=2, max_size=2, unique=True).map(sorted), st.booleans())
def test_a_range_keeps_its_bounds_and_is_whole_if_both_are(bounds, is_logarithmic):
    low, high = bounds
    is_logarithmic &= low > 0
    intervals = parse_search([f" x = {low} : {high}" + (":LOG" if is_logarithmic else "")])
    is_whole = isinstance(low, int) and isinstance(high, int)
    assert intervals == {
        "x": Interval(low=low, high=high, integer=is_whole, logarithmic=is_logarithmic)
    }
    space = Range(intervals=intervals)
    assert all(map(space.contains, space.ends()))


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("x", "write NAME=LOW:HIGH"),
        ("x=1", "write NAME=LOW:HIGH"),
        ("x=0.1,0.5", "write NAME=LOW:HIGH"),
        ("x=1:2,y=3:4", "give it again for another name"),
        ("x=1:2:0.5", "write NAME=LOW:HIGH"),
        ("x=2:1", "below HIGH"),
        ("x=0:inf", "below HIGH"),
        ("x=0:1:log", "begin above 0"),
        (["x=0:1", "x=1:2"], "each name once"),
        ("y=1:2", "in both --grid and --search"),
    ],
)
def test_a_bad_range_is_refused(search, message):
    with pytest.raises(InputError, match=message):
        SweepParams(search=search, grid="y=1,2")


def test_a_settings_file_takes_ranges_as_a_mapping(tmp_path):
    (tmp_path / "a.yaml").write_text("search:\n  dropout: 0.1:0.5\n  layers: 1:30\n")
    params = SweepParams(config=tmp_path / "a.yaml", search=["dropout=0.2:0.3"])
    assert params.search == ["dropout=0.2:0.3", "layers=1:30"]


def test_samples_stay_in_range_on_their_scale_and_follow_the_seed():
    rate = Interval(low=0.001, high=1, logarithmic=True)
    space = Range(
        choices={"norm": ["layer", "batch"]},
        intervals={
            "rate": rate,
            "beta": rate.model_copy(update={"mirrored": True}),
            "layers": Interval(low=1, high=3, integer=True),
        },
    )
    samples = draw(space, 60)
    assert samples[:5] == draw(space, 5) != draw(space, 5, seed=2)
    assert all(map(space.contains, samples)) and {s["layers"] for s in samples} == {"1", "2", "3"}
    rates, betas = ([float(sample[name]) for sample in samples] for name in ("rate", "beta"))
    assert median(rates) < 0.2 < 0.8 < median(betas)


def test_a_small_space_is_drawn_once_and_then_runs_out():
    space = Range(intervals=parse_search(["layers=1:6"]))
    samples = draw(space, 20, cost=lambda sample: int(sample["layers"]))
    assert sorted(sample["layers"] for sample in samples) == list("123456")


def test_later_samples_gather_where_the_earlier_ones_did_well():
    space = Range(intervals=parse_search(["rate=1e-5:1:log", "dropout=0.0:1.0"]))

    def cost(sample):
        return math.hypot(
            math.log10(float(sample["rate"])) / 5 + 0.2, float(sample["dropout"]) - 0.2
        )

    def late_cost(**options):
        late = (sample for seed in range(4) for sample in draw(space, 24, seed, **options)[12:])
        return median(map(cost, late))

    assert late_cost(cost=cost) < 0.6 * late_cost()
