"""The lines of `ctx.log` that are stored with an attempt."""

from datetime import datetime

import pytest

from forj import Context
from forj.core.bounds import MAX_LOG_BYTES, MAX_LOG_LINES
from forj.core.context import captured_lines
from forj.core.records import Header, compact_json
from tests.support.stores import on_durable_stores


def new_context():
    return Context("id", "a:b", "default", 1, Header("a:b"))


@on_durable_stores
def test_every_outcome_keeps_its_lines_whatever_the_log_level(herald, speech):
    say, hostile = herald.jobs.say_async, '100% "a"\n\x1b[31m\u2028\x00]'
    handles = [
        say.dispatch(speech("one", hostile)),
        say.dispatch(speech("two", ending="raise"), retries=1),
        say.dispatch(speech("three", ending="snooze")),
        say.dispatch(speech("four", ending="hang"), timeout="50ms"),
        say.dispatch(speech()),
        herald.jobs.say_sync.dispatch(),
    ]
    assert "say:async" not in herald.burst("--log-level", "critical").stderr

    attempts = [attempt for handle in handles for attempt in herald.show(handle)["attempts"]]
    assert [(a["outcome"], [line["message"] for line in a["logs"]]) for a in attempts[:-1]] == [
        ("succeeded", ["one", hostile]),
        ("retried", ["two"]),
        ("failed", ["two"]),
        ("snoozed", ["three"]),
        ("failed", ["four"]),
        ("succeeded", []),
    ]
    counted, malformed, caught = attempts[-1]["logs"]
    assert (counted["level"], counted["message"]) == ("info", "1 of 2")
    assert malformed["message"].startswith("%d apples (not formatted: TypeError")
    assert (caught["level"], caught["message"]) == ("error", "looked for it (KeyError: 'gone')")
    assert datetime.fromisoformat(caught["time"]).tzinfo is not None


@pytest.mark.parametrize("filler", ["", "x" * 300, "\U0001f600" * 100_000], ids=len)
def test_the_last_lines_are_kept_within_bounds_and_the_rest_are_counted(filler):
    context = new_context()
    for number in range(1, 2_001):
        context.log.info("%s %d", filler, number)

    notice, *kept = lines = captured_lines(context)
    assert 1 <= len(kept) <= MAX_LOG_LINES
    assert len(compact_json(lines)) <= MAX_LOG_BYTES
    assert notice[2] == f"[{2_000 - len(kept):,} earlier line(s) were not kept]"
    assert [int(line[2].split()[-1]) for line in kept] == list(range(2_001 - len(kept), 2_001))


def test_a_record_names_the_handler_as_its_origin(caplog):
    new_context().log.warning("here")
    assert [record.pathname for record in caplog.records] == [__file__]
