"""A chain or a batch goes on exactly once, wherever a worker dies."""

import forj
from forj import BatchCounts, Status
from forj.client.workflows.follow_ups import send_once
from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.tasks import Continuation, Reminder, TaskDone
from forj.ops.workflow_lists import list_batches, list_chains
from forj.worker.maintenance.continuations import check_records, continue_workflows
from tests.drivers.queue import HOUR, QueueUnderTest
from tests.support.stores import on_durable_stores


@on_durable_stores
def test_a_chain_is_cancelled_even_between_two_steps(depot, order):
    jobs = depot.jobs
    waiting, between = (
        jobs.chain(jobs.order_plain.step(order(label))).then(jobs.order_other).dispatch()
        for label in ("waiting", "between")
    )
    assert waiting.cancel()
    run_without_continuing(depot)
    assert (between.status(), between.cancel()) == (Status.Waiting, True)
    depot.burst()
    assert [handle.status() for handle in (waiting, between)] == [Status.Cancelled] * 2
    assert (depot.journal(), between.cancel()) == ([], False)


def run_without_continuing(depot):
    """As a worker would that died just after settling."""
    queue = depot.queue("default")
    worker = QueueUnderTest(queue.store.driver, queue.physical_name)
    for job in worker.exchange(limit=100).claimed:
        worker.settle(job.id, "succeeded", result=job.payload)
    return worker


@on_durable_stores
def test_a_continuation_that_is_repeated_after_a_crash_adds_nothing(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order("link"))).then(jobs.order_other).dispatch()
    batch = jobs.batch(
        [jobs.order_plain.step(order())] * 3, then=jobs.order_other.step(order("then"))
    )
    batch = batch.dispatch()
    worker = run_without_continuing(depot)
    kinds = {job.name: job._kind for job in (jobs.order_plain, jobs.order_other)}
    for _ in range(2):  # each time, it dies before it can finish the maintenance tasks
        taken = worker.jobs.take_tasks([], 100, lease=0).taken
        assert len(taken) == 4
        failures, _ = continue_workflows(taken, jobs._manager(), kinds.__getitem__)
        assert failures == {}
    depot.burst()
    assert (chain.status(), batch.counts()) == (Status.Succeeded, BatchCounts(3, 3, 0, 0))
    assert sorted(depot.journal()) == ["end link", "end then", "start link", "start then"]


@on_durable_stores
def test_a_follow_up_is_not_sent_again_once_retention_has_removed_it(depot, order, monkeypatch):
    jobs = depot.jobs
    jobs.chain(jobs.order_plain.step(order("link"))).then(jobs.order_other).dispatch()
    jobs.batch(
        [jobs.order_plain.step(order())], then=jobs.order_other.step(order("then"))
    ).dispatch()
    worker = run_without_continuing(depot)
    kinds = {job.name: job._kind for job in (jobs.order_plain, jobs.order_other)}

    def die_after_sending(queue, follow_ups):
        send_once(queue, follow_ups)
        raise forj.ForjError("the worker is gone")

    for module in ("client.workflows.batch_record", "worker.maintenance.continuations"):
        monkeypatch.setattr(f"forj.{module}.send_once", die_after_sending)
    taken = worker.jobs.take_tasks([], 100, lease=0).taken
    failures, _ = continue_workflows(taken, jobs._manager(), kinds.__getitem__)
    assert len(failures) == 2
    depot.burst("-q", "other")
    queue = depot.queue("other")
    assert queue.jobs.trim(Retention(0, 0, 0)) == 2
    depot.burst()
    assert sorted(depot.journal()) == ["end link", "end then", "start link", "start then"]


def test_a_cancelled_chain_stays_cancelled_once_retention_has_run(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_other).dispatch()
    run_without_continuing(depot)
    assert chain.cancel()
    queue = depot.queue("other")
    assert queue.jobs.trim(Retention(0, 0, 0)) == 1
    depot.burst()
    assert depot.journal() == []


def test_a_chain_that_is_stopped_between_two_steps_says_so(depot, order):
    jobs = depot.jobs
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_other)
    alone = chain.dispatch(on_failure=jobs.order_other.step(order("alarm")))
    batch = jobs.batch([chain]).dispatch()
    run_without_continuing(depot)
    assert alone.cancel()
    assert batch.cancel()
    depot.burst()
    assert (batch.wait(0).cancelled, depot.journal()) == (1, ["start alarm", "end alarm"])
    assert [each["status"] for each in list_chains(jobs._manager())["chains"]] == ["Cancelled"]


def maintain(depot):
    """Do the due tasks of every queue in this process, whose clock a test can move."""
    jobs = depot.jobs
    for queue in jobs._manager().queues():
        taken = queue.jobs.take_tasks([], 100, 1).taken
        ended = [task for task in taken if isinstance(task, Continuation)]
        assert continue_workflows(ended, jobs._manager(), jobs._kind_named)[0] == {}
        reminders = [task for task in taken if isinstance(task, Reminder)]
        done = check_records(reminders, jobs._manager(), queue)
        queue.jobs.take_tasks([*done, *(TaskDone(task.name) for task in ended)], 0, 1)


@on_durable_stores
def test_records_go_with_retention_and_free_their_ids(clock, depot, order):
    jobs, queue = depot.jobs, depot.queue()
    chain = jobs.chain(jobs.order_plain.step(order())).then(jobs.order_plain)
    members = [jobs.order_plain.step(order(label)) for label in ("short", "long" * 500)]
    batch = jobs.batch(members, then=jobs.order_other.step(order()))
    unnamed = chain.dispatch()
    chain.dispatch(id="a")
    key = batch.dispatch(id="a")._record.key
    for _ in range(2):
        run_without_continuing(depot)
        maintain(depot)

    def stored_after(milliseconds):
        clock.advance(milliseconds)
        maintain(depot)
        chains, batches = list_chains(jobs._manager()), list_batches(jobs._manager())
        return sorted(each["id"] for each in chains["chains"]), len(batches["batches"])

    assert stored_after(HOUR) == ([unnamed.id, "a"], 1)
    queue.jobs.trim(Retention(0, 0, 0))
    assert stored_after(2 * HOUR) == (["a"], 1)
    assert stored_after(48 * HOUR) == ([], 1)  # since `then` has yet to read the results
    assert [each.label for each in jobs.batches.get("a").results()] == ["short", "long" * 500]
    home = depot.queue("other")
    home.jobs.cancel([f"{key}-then"])
    assert stored_after(48 * HOUR) == ([], 0)
    parts = ("results/0", "result/2", "steps")
    assert home.kv.get_many([f"batch/{key}/{part}" for part in parts]).values == [None] * 3
    assert [each.jobs.take_tasks([], 0, 0).next_due_in for each in (queue, home)] == [None] * 2
    assert [each.dispatch(id="a").duplicate for each in (chain, batch)] == [False, False]
