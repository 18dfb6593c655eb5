"""Tests of how --time-budget is read and written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._config.durations import describe_duration, format_duration, parse_duration
from t2tflow.errors import InputError
from t2tflow.params import Params


@given(st.integers(1, 10**8))
def test_a_written_duration_is_read_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text("0123456789.hmsin -e", max_size=12))
def test_any_text_is_a_positive_duration_or_is_refused(text):
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        assert "1s" in str(error) or "20m" in str(error)
    else:
        assert seconds >= 1


@pytest.mark.parametrize(
    ("typed", "stored"),
    [("20m", "20m"), ("90s", "1m30s"), ("1.5h", "1h30m"), (" 2 Hours ", "2h"), ("1h 5min", "1h5m")],
)
def test_equal_budgets_are_stored_alike(typed, stored):
    assert Params(time_budget=typed).time_budget == stored


@pytest.mark.parametrize("typed", [20, "20", "1:30", "-5m", "0s", "2d", "1,5h", "20ms", ""])
def test_an_ambiguous_budget_is_refused(typed):
    with pytest.raises(InputError, match="--time-budget"):
        Params(time_budget=typed)


def test_an_estimate_is_rounded():
    described = [describe_duration(seconds) for seconds in (1, 43, 1390, 9000, 300_000)]
    assert described == ["5 seconds", "45 seconds", "23 minutes", "2.5 hours", "3 days"]
