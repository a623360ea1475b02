"""A worker refreshes a floating limit with the application's function."""

from forj import Status
from tests.support.stores import on_durable_stores
from tests.support.waiting import wait_until


@on_durable_stores
def test_a_floating_limit_follows_its_function_and_survives_its_failures(depot, order):
    def allow(text):
        (depot.scratch / "next").write_text(text)
        (depot.scratch / "next").replace(depot.scratch / "allowed")

    def running():
        return sum(handle.status() is Status.Running for handle in handles)

    handles = depot.jobs.order_floating.dispatch_many([order(customer=7, gate="go")] * 6)
    worker = depot.worker("-q", "partner")
    worker.wait_for('the floating limit "api:7" stays at 1')
    assert running() == 1
    allow("3")
    depot.wait_for_note("asked api:7 3")
    wait_until(lambda: running() == 3)
    allow("-1")
    worker.wait_for('the floating limit "api:7" stays at 3')

    allow("0")
    depot.wait_for_note("asked api:7 0")
    depot.open_gate("go")
    depot.wait_for_note("end job", times=3)
    depot.wait_for_note("asked api:7 0", times=depot.journal().count("asked api:7 0") + 2)
    assert depot.journal().count("start job") == 3
    allow("1")
    handles[-1].result(timeout=30)
