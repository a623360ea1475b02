from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forj import InvalidOption
from forj.core.durations import format_duration, to_millis, to_seconds


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (2, 2),
        (0.5, 0.5),
        ("30", 30),
        ("250ms", 0.25),
        ("1.5s", 1.5),
        ("5m", 300),
        ("1h30m", 5_400),
        (" 1h 30m ", 5_400),
        ("2d", 172_800),
        (timedelta(minutes=2), 120),
    ],
)
def test_durations(value, seconds):
    assert to_seconds(value, "delay") == seconds


@pytest.mark.parametrize(
    "value", ["", "soon", "5x", "5 minutes", "-1s", "1e9", -1, True, None, float("nan"), 10**400]
)
def test_a_bad_duration_is_named(value):
    with pytest.raises(InvalidOption, match=r"^delay must be"):
        to_seconds(value, "delay")


@given(st.integers(0, 10**12))
def test_a_written_duration_reads_back(millis):
    assert round(to_seconds(format_duration(millis / 1_000), "it") * 1_000) == millis


def test_milliseconds_round_up_but_not_for_float_noise():
    assert [to_millis(seconds) for seconds in (0, 0.0001, 0.1 + 0.2)] == [0, 1, 300]
