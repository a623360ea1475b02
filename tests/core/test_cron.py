import re
from datetime import UTC, datetime
from itertools import takewhile

import pytest

import forj
from forj.core.schedules import to_schedule

START, END = (datetime(year, 1, 1, tzinfo=UTC).timestamp() * 1_000 for year in (2027, 2028))


def ticks(expression):
    """Those of 2027."""
    found = to_schedule(forj.Cron(expression)).ticks_after(int(START) - 1)
    return [datetime.fromtimestamp(tick / 1_000, UTC) for tick in takewhile(END.__gt__, found)]


def refusal(expression):
    with pytest.raises(forj.InvalidOption) as caught:
        to_schedule(forj.Cron(expression))
    return str(caught.value)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 9 * * sat-sun", "0 9 * * 0,6"),
        ("0 9 * * 6-0", "0 9 * * 0,6"),
        ("0 9 * * MON-SUN", "0 9 * * *"),
        ("0 9 * * fri-mon,wed", "0 9 * * 0,1,3,5,6"),
        ("0 9 * * 7-1", "0 9 * * 0,1"),
        ("0 9 * * fri-tue/2", "0 9 * * 5,0,2"),
        ("0 9 * * monday,Tues,thurs", "0 9 * * 1,2,4"),
        ("0 9 * * friday#2", "0 9 * * 5#2"),
        ("0 9 1 nov-february *", "0 9 1 1,2,11,12 *"),
        ("0 22-4/2 1 * *", "0 0,2,4,22 1 * *"),
        ("58-1 0 1 * *", "0,1,58,59 0 1 * *"),
        ("0 0 30-2 * *", "0 0 1,2,30,31 * *"),
        ("*/60 */24 1 */12 *", "0 0 1 1 *"),
        ("*/25 0 1 * *", "0,25,50 0 1 * *"),
        ("10-50/40 0 1 * *", "10,50 0 1 * *"),
        ("0 9 */1 * MON", "0 9 * * 1"),
        ("@annually", "0 0 1 1 *"),
        ("@midnight", "0 0 * * *"),
    ],
)
def test_spellings(written, plain):
    assert ticks(written) == ticks(plain) != []


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("*/90 * * * *", 'minute 0; write 0, or for an even interval use forj.Every("90m")'),
        ("*/45 * * * *", 'write 0,45, or for an even interval use forj.Every("45m")'),
        ("0-59/120 * * * *", 'forj.Every("120m")'),
        ("5,10-20/30 * * * *", "10-20/30 means only the minute 10"),
        ("0 */36 * * *", 'forj.Every("36h")'),
        ("0 0 */30 * *", "write 1,31"),
        ("0 0 */31 * *", 'forj.Every("31d")'),
        ("0 0 1 */18 *", "the month 1; write 1"),
        ("0 0 * * */14", 'forj.Every("14d")'),
        ("0 0 * * MON/14", "the day-of-week 1"),
        ("0 0 L/2 * *", "the last day takes no step"),
        ("*/0 * * * *", "bad minute"),
        ("0 0 * * 8-1", "bad day-of-week"),
        ("0 0 * * mondays", "bad day-of-week"),
        ("0 0 13 * FRI", 'write "0 0 13 * *", and return early'),
        ("0 0 */2 * MON", "restricts both"),
        ("0 0 L * 1-5", "restricts both"),
    ],
)
def test_what_would_mislead_is_refused(expression, advice):
    assert advice in refusal(expression)


@pytest.mark.parametrize(
    ("expression", "days", "weekdays"),
    [("0 9 1-7 * MON", range(1, 8), {0}), ("0 9 15-21 * sat-sun", range(15, 22), {5, 6})],
)
def test_each_meaning_of_two_day_fields_can_be_written_as_shown(expression, days, weekdays):
    both, by_day, by_weekday = re.findall('"(.*?)"', refusal(expression))
    daily = ticks("0 9 * * *")
    assert ticks(both) == [t for t in daily if t.day in days and t.weekday() in weekdays]
    either = {t for t in daily if t.day in days or t.weekday() in weekdays}
    assert {*ticks(by_day), *ticks(by_weekday)} == either
