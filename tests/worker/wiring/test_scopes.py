"""A job-scoped provider commits only the work of an attempt that counts."""

import pytest

from forj import Status
from tests.support.waiting import wait_until

pytestmark = pytest.mark.parametrize("kind", ["commit_sync", "commit_async"])

STOPPED = ["start", "rollback: AttemptStopped"]


def test_an_attempt_that_times_out_rolls_back(lab, kind):
    handle = getattr(lab.jobs, kind).dispatch("wait", timeout="200ms", retries=2)
    lab.burst("-q", "default")
    assert (handle.status(), lab.journal()) == (Status.Failed, STOPPED * 3)
    assert "TimeoutError" in lab.show(handle)["error"]


def test_an_attempt_that_is_cancelled_or_handed_back_rolls_back(lab, kind):
    cancelled, interrupted = getattr(lab.jobs, kind).dispatch_many(["wait"] * 2)
    worker = lab.worker("-q", "default", "-c", "1", env={"QUEUE_SHUTDOWN_TIMEOUT": "0"})
    lab.wait_for_note("start")
    cancelled.cancel()
    lab.wait_for_note("start", times=2)
    assert (worker.stop(), lab.journal()) == (0, STOPPED * 2)
    assert (cancelled.status(), interrupted.status()) == (Status.Cancelled, Status.Waiting)


@pytest.mark.parametrize("result", ["large", "wrong"])
def test_a_result_that_is_refused_rolls_back(lab, kind, result):
    handle = getattr(lab.jobs, kind).dispatch(result, retries=2)
    lab.burst("-q", "default")
    assert (handle.status(), lab.journal()) == (Status.Failed, ["start", "rollback: Permanent"])
    assert lab.show(handle)["error"].startswith("InvalidPayload")


def test_a_worker_that_thaws_without_its_lease_rolls_back(lab, kind, use, redis_server, connect):
    use(redis_server.url)
    handle = getattr(lab.jobs, kind).dispatch("wait")
    worker = lab.worker("-q", "default", env={"QUEUE_LEASE": "1s"})
    lab.wait_for_note("start")
    worker.freeze()
    assert wait_until(connect(redis_server.url, "lab.default").claim) == [handle.id]
    lab.open_gate("go")
    worker.thaw()
    wait_until(lambda: len(lab.journal()) > 1)
    assert lab.journal() == STOPPED


def test_a_commit_that_the_deadline_overtakes_counts(lab, kind):
    lab.open_gate("slow commit")
    handle = getattr(lab.jobs, kind).dispatch("done", timeout="500ms", retries=1)
    lab.worker("-q", "default")
    lab.wait_for_note("committing")
    queue = lab.queue()
    began = queue.kv.now()
    wait_until(lambda: queue.kv.now() > began + 700)
    lab.open_gate("commit")
    assert handle.result(timeout=30) == "done"
    assert lab.journal() == ["start", "committing", "commit"]
