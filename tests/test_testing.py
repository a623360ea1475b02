from datetime import UTC, datetime, timedelta

import pytest

import forj
from forj.testing import context


def test_the_default_is_a_first_and_last_attempt():
    ctx = context()
    assert isinstance(ctx, forj.Context)
    assert (ctx.attempt, ctx.retries, ctx.deadline, ctx.cancelled) == (1, 0, None, False)
    assert context(attempt=3).retries == 2


def test_it_carries_what_it_is_given(caplog):
    given = {"id": "7", "name": "a:b", "queue": "q", "attempt": 2, "retries": 5, "tenant": "acme"}
    given |= {"metadata": {"k": "v"}, "cancelled": True}
    ctx = context(**given, timeout="1h")
    assert {name: getattr(ctx, name) for name in given} == given
    assert timedelta(minutes=50) < ctx.deadline - datetime.now(UTC) <= timedelta(hours=1)
    ctx.log.warning("hello")
    assert caplog.records[-1].job_id == "7"


@pytest.mark.parametrize("given", [{"attempt": 0}, {"metadata": {"k": 1}}, {"timeout": "soon"}])
def test_it_refuses_what_no_worker_could_give(given):
    with pytest.raises(forj.ForjError, match=next(iter(given))):
        context(**given)
