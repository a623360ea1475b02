import json

import pytest

import forj


@pytest.fixture
def test(depot):
    from depot.wiring.testing import harness

    with harness() as opened:
        yield opened


def test_middleware_runs_in_order_and_its_context_reaches_a_sync_handler(test):
    handle = test.sync_jobs.work_trail.dispatch()
    test.drain()
    assert handle.result() == ("outer", "inner")  # though the outer one returns nothing


def test_middleware_sees_the_handlers_exception(test, depot, order):
    test.sync_jobs.order_plain.dispatch(order(fails_until="never"))
    with pytest.raises(ValueError, match="job broke"):
        test.drain()
    assert depot.journal()[-1] == "middleware saw job broke"


def test_middleware_may_end_an_attempt_before_the_handler(test, depot, order):
    test.sync_jobs.order_plain.dispatch(order(), tenant="banned", retries=3)
    with pytest.raises(forj.Permanent, match="banned"):
        test.drain()
    assert depot.journal() == []


def test_a_middleware_that_stops_waiting_does_not_leave_the_handlers_thread_behind(test):
    handle = test.sync_jobs.work_report.dispatch(tenant="impatient")
    with pytest.raises(TimeoutError):
        test.drain()
    assert handle.progress() == (3, 3)


def test_a_swallowed_exception_cannot_stand_in_for_a_result(test, order):
    test.sync_jobs.order_plain.dispatch(order(fails_until="never"), tenant="forgiving")
    with pytest.raises(forj.Permanent, match="the handler had given no result"):
        test.drain()


def test_a_call_that_middleware_repeats_after_its_own_timeout_counts(shop):
    source = """
        import asyncio, time
        import forj

        calls = []

        @forj.middleware
        async def twice(call_next: forj.Next) -> None:
            try:
                await asyncio.wait_for(call_next(), 0.05)
            except TimeoutError:
                await call_next()

        @forj.job("count:calls")
        def count(ctx: forj.Context) -> list[bool]:
            while not calls and not ctx.cancelled:
                time.sleep(0.005)
            calls.append(ctx.cancelled)
            return calls
    """
    shop.write({"shop/jobs.py": source}).generate()
    job_id = shop.app("job:dispatch", "count:calls").stdout.strip()
    shop.app("worker", "--burst")
    assert json.loads(shop.app("job:show", job_id, "--json").stdout)["result"] == [True, False]
