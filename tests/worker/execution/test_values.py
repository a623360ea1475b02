"""Awkward values, from the dispatch to the result, the log and `job:show`."""

import json
import math
import re
from decimal import Decimal

import pytest

import forj
from forj import Status
from tests.support.stores import on_durable_stores

KEY = "{a}%s{}'\"\\\r\nFORGED\x1b[2J\x9b\u2028"  # all that an id, a tenant or metadata may hold
TEXT = f"{KEY}\x00"
BROKEN = f"{TEXT}\ud800"
ACTED_ON = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028]|^FORGED", re.MULTILINE)


def values(**changes):
    from lab.models import Values

    fields = {
        "large": 2**200 + 1,
        "exact": Decimal("0.10000000000000000000000000000010"),
        "empty": [[]],
        "endless": math.inf,
        "secret": "hunter2",
        "text": TEXT,
        "data": b"\xff\x00",
        "Renamed": 1,
    }
    return Values(**fields).model_copy(update=changes)


@on_durable_stores
def test_a_payload_is_unchanged_by_a_delay_a_retry_and_an_operators_retry(lab):
    queue = lab.queue()
    handle = lab.jobs.values_echo.dispatch(values(), delay="50ms", id=KEY)
    (dispatched,) = queue.inspector.fetch([KEY], payloads=True)
    lab.worker("-q", "default")
    lab.wait_for_status(handle, Status.Failed)
    lab.open_gate("mended")
    lab.retry(handle)

    assert handle.result(timeout=30) == values()
    assert lab.outcomes(handle) == [(1, "retried"), (2, "failed"), (1, "succeeded")]
    (ended,) = queue.inspector.fetch([KEY], payloads=True)
    assert dispatched.payload == ended.payload == ended.result
    shown = lab.app("job:show", KEY).stdout
    assert (ACTED_ON.search(shown), str(2**200 + 1) in shown) == (None, True)


def test_what_a_store_could_not_bring_back_is_refused_at_dispatch(lab):
    with pytest.raises(forj.InvalidPayload):
        lab.jobs.values_echo.dispatch(values(text=BROKEN))
    for text in ("\x00", "\ud800"):
        for options in ({"id": text}, {"tenant": text}, {"metadata": {"key": text}}):
            with pytest.raises(forj.ForjError, match="NUL or a lone surrogate"):
                lab.jobs.values_echo.dispatch(values(), **options)
    assert lab.counts() == {}


@pytest.mark.parametrize(
    ("store_url", "log_format"), [("sqlite", "text"), ("redis", "json")], indirect=["store_url"]
)
def test_hostile_text_ends_its_job_and_stays_text(lab, log_format):
    jobs = lab.jobs
    raised = jobs.text_raise.dispatch([*map(ord, BROKEN)], id=KEY, tenant=KEY, metadata={KEY: KEY})
    returned, unwritable = jobs.text_return.dispatch_many([*map(ord, t)] for t in (TEXT, BROKEN))
    log = lab.burst("-q", "default", "--log-format", log_format).stderr

    assert returned.result(timeout=0) == TEXT
    assert "cannot be written as JSON" in lab.show(unwritable)["error"]
    assert lab.outcomes(raised) == [(1, "retried"), (2, "failed")]
    shown = json.loads(lab.app("job:show", KEY, "--json").stdout)
    assert (shown["id"], shown["tenant"], shown["metadata"]) == (KEY, KEY, {KEY: KEY})
    assert shown["error"] == f"ValueError: {BROKEN}"
    for text in (log, lab.app("job:show", KEY).stdout):
        assert ("FORGED" in text, ACTED_ON.search(text)) == (True, None)
    assert "Logging error" not in log
    if log_format == "json":
        assert BROKEN in [json.loads(line)["message"] for line in log.splitlines()]
