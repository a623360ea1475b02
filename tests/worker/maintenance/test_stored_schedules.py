"""Schedules that are set at run time: `jobs.schedules`, and the ticks that workers fire."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise

import pytest

import forj
from forj import Status
from forj.client.kinds import JobKind, JobTypes
from forj.client.schedules import changes
from forj.client.schedules.reading import copies_of, skipped_ticks
from forj.client.schedules.records import Move
from forj.drivers.protocol.jobs import Claim
from forj.drivers.protocol.rules import PAGE_SIZE, SCHEDULE
from forj.ops.verify import stored_jobs
from forj.worker.maintenance import ticks
from forj.worker.maintenance.stored_schedules import StoredSchedules
from tests.drivers.queue import AWKWARD
from tests.support.stores import on_durable_stores, on_every_store, on_stores
from tests.support.waiting import wait_until

HOUR, LEASE = 3_600_000, 30_000
HOURLY = forj.Every("1h", overlap=True)


class Workers:
    """What workers do for schedules, on stores whose clock stands half past an hour."""

    def __init__(self, clock, depot):
        self.manager, self.kind_named = depot.jobs._manager(), depot.jobs._kind_named
        self._clock = clock
        clock.advance(HOUR * 3 // 2 - clock.now % HOUR)

    def take(self, queue):
        taken = queue.jobs.take_tasks([], PAGE_SIZE, LEASE).taken
        return [task.key.removeprefix(SCHEDULE) for task in taken]

    def advance(self, millis):
        """Returns how many jobs there are afterwards."""
        self._clock.advance(millis)
        for _ in range(10):  # a reminder that is overdue is set for the next millisecond
            self._clock.advance(1)
            for queue in self.manager.queues():
                while ids := self.take(queue):
                    assert StoredSchedules(queue, self.manager, self.kind_named).fire(ids) == {}
        return len(self.jobs())

    def jobs(self):
        queues = self.manager.queues()
        found = (job for each in queues for job in stored_jobs(each.store, each.physical_name))
        return sorted(found, key=lambda job: job.id)

    def end_jobs(self):
        for queue in self.manager.queues():
            queue.jobs.cancel([job.id for job in self.jobs()])

    def redeclare(self, payload=None, **policy):
        """As another build declares the job."""
        before = self.kind_named

        def kind_named(name):
            kind = before("order:plain")
            types = JobTypes(name, payload, None) if payload else kind.types
            return JobKind(replace(kind.spec, **policy), types, kind.manager)

        self.kind_named = kind_named


@pytest.fixture
def workers(clock, depot):
    return Workers(clock, depot)


@pytest.fixture
def schedules(workers, depot):
    return depot.jobs.schedules


@on_every_store
def test_a_tick_has_the_steps_payload_and_options(workers, schedules, depot, order):
    payload = order("é", token="hunter2")
    options = {"tenant": AWKWARD, "metadata": {"a": "b"}, "retries": 4, "priority": 0, "timeout": 0}
    step = depot.jobs.order_plain.step(
        payload, delay="5m", backoff=forj.Backoff(3, factor=5), **options
    )
    schedules.set(AWKWARD, HOURLY, step)
    info = schedules.get(AWKWARD)
    assert (info.schedule, info.payload, info.tenant, info.last_run) == (
        HOURLY,
        payload,
        AWKWARD,
        None,
    )
    assert [workers.advance(0), workers.advance(HOUR), workers.advance(0)] == [0, 1, 1]

    (job,), tick = workers.jobs(), info.next_run
    metadata = {
        "a": "b",
        "schedule_id": AWKWARD,
        "scheduled_for": tick.isoformat(timespec="milliseconds"),
    }
    assert job.header == replace(step._job.header, metadata=metadata)
    assert (job.payload, job.priority, job.due_at - job.enqueued_at) == (
        step._job.payload,
        0,
        300_000,
    )
    info = schedules.get(AWKWARD)
    assert (info.last_run, info.last_id, info.last_status) == (tick, job.id, Status.Scheduled)
    assert info.next_run == tick + timedelta(hours=1)


@on_every_store
def test_setting_it_again_neither_loses_nor_repeats_a_tick(workers, schedules, depot, order, clock):
    def set_to(schedule, label="a"):
        schedules.set("s", schedule, depot.jobs.order_plain.step(order(label)))

    set_to(HOURLY)
    clock.advance(HOUR)
    set_to(HOURLY)
    assert workers.advance(0) == 1
    set_to(HOURLY, "b")
    assert workers.advance(0) == 1
    clock.advance(HOUR)
    set_to(forj.Cron("0,10 * * * *", overlap=True))  # which has the tick that is due, too
    assert workers.advance(0) == 2
    clock.advance(HOUR)
    set_to(forj.Cron("20 * * * *", overlap=True))  # which has missed nothing
    assert [workers.advance(0), workers.advance(HOUR)] == [2, 3]


@on_every_store
def test_pause_resume_and_delete(workers, schedules, depot, order):
    every, step = (
        forj.Every("1h", catch_up=True, overlap=True),
        depot.jobs.order_plain.step(order(), tenant="t"),
    )
    schedules.set("s", every, step)
    schedules.pause("s")
    schedules.set("s", every, step)
    assert (schedules.get("s").paused, schedules.get("s").next_run) == (True, None)
    assert workers.advance(3 * HOUR) == 0
    schedules.resume("s")
    assert [workers.advance(0), workers.advance(3 * HOUR), schedules.get("s").skipped] == [0, 3, 0]

    assert [schedules.delete("s"), schedules.delete("s"), schedules.get("s")] == [True, False, None]
    assert depot.queue().jobs.take_tasks([], 0, 0).next_due_in is None
    assert depot.queue().kv.scan("listed/", "", 9).values == {}
    with pytest.raises(forj.ScheduleNotFound, match="no schedule has the id 's'"):
        schedules.pause("s")


@on_every_store
def test_skipped_ticks_are_counted_for_the_schedule_and_its_job(
    workers, schedules, depot, order, caplog
):
    jobs = depot.jobs
    schedules.set("late", forj.Every("1h", catch_up=False), jobs.order_plain.step(order()))
    schedules.set("slow", forj.Every("1h"), jobs.order_plain.step(order()))
    schedules.set("unique", HOURLY, jobs.order_whole.step(order()))
    schedules.set("waits", forj.Every("1h", catch_up=True), jobs.order_other.step(order()))
    assert [workers.advance(HOUR), workers.advance(HOUR)] == [3, 3]
    assert [(each.skipped, each.last_skip_reason) for each in schedules.list()] == [
        (2, "no worker was there in time"),
        (1, "the last run had not ended"),
        (1, "it would have been a duplicate of a unique job"),
        (0, None),
    ]
    assert skipped_ticks(depot.queue()) == {"order:plain": 3, "order:whole": 1}
    assert "the schedule 'unique' of order:whole skips its tick" in caplog.text
    workers.end_jobs()
    assert workers.advance(LEASE) == 4


def test_a_tick_that_waits_in_a_backlog_is_not_missed(workers, schedules, depot, order, clock):
    for id in "abc":
        schedules.set(id, forj.Every("1h", catch_up=False), depot.jobs.order_plain.step(order()))
    worker = StoredSchedules(depot.queue(), workers.manager, workers.kind_named)
    clock.advance(HOUR // 2)
    worker.fire(["a"])
    clock.advance(HOUR // 2)
    worker.fire(["b"])
    worker.rest()
    worker.fire(["c"])
    assert [each.skipped for each in schedules.list()] == [0, 0, 1]


@on_every_store
def test_a_worker_that_dies_or_freezes_costs_no_tick(workers, schedules, depot, order, clock):
    for id in "abc":
        schedules.set(id, HOURLY, depot.jobs.order_plain.step(order()))
    clock.advance(HOUR)
    queue = depot.queue()
    taken = workers.take(queue)
    assert workers.advance(0) == 0

    def freeze(name):
        """Between reading the schedules and writing them, another worker fires two."""
        StoredSchedules(queue, workers.manager, workers.kind_named).fire(["a", "c"])
        return workers.kind_named(name)

    assert StoredSchedules(queue, workers.manager, freeze).fire(taken).keys() == {"a", "c"}
    assert workers.advance(LEASE) == 3
    clock.advance(HOUR)
    workers.take(queue)  # and dies
    assert workers.advance(LEASE) == 6


@on_every_store
def test_lists_go_across_queues_by_id_and_by_tenant(workers, schedules, depot, order, monkeypatch):
    monkeypatch.setattr("forj.client.schedules.reading.PAGE_SIZE", 2)
    ids = [f"{number:02}" for number in range(12)]
    for number, id in enumerate(ids):
        job = depot.jobs.order_other if number % 2 else depot.jobs.order_plain
        schedules.set(id, HOURLY, job.step(order(), tenant="a/b" if number % 3 else "a"))

    def listed(**options):
        return [each.id for each in schedules.list(**options)]

    assert (listed(), listed(after="03", limit=5)) == (ids, ids[4:9])
    assert (listed(tenant="a"), listed(tenant="a", after="03", limit=1)) == (ids[::3], ["06"])
    schedules.set("00", HOURLY, depot.jobs.order_plain.step(order(), tenant="c"))
    assert (listed(tenant="a"), listed(tenant="c")) == (ids[3::3], ["00"])


@pytest.mark.parametrize("writes", range(5))
def test_a_move_to_another_store_survives_its_movers_death(
    two_stores, workers, schedules, depot, order, clock, monkeypatch, writes
):
    schedules.set("s", HOURLY, depot.jobs.order_plain.step(order(), tenant="t"))
    clock.advance(HOUR)
    left, write = iter(range(writes)), changes._write
    with monkeypatch.context() as patch, suppress(StopIteration):
        patch.setattr(changes, "_write", lambda *given: (next(left), write(*given))[1])
        schedules.set("s", HOURLY, depot.jobs.order_other.step(order(), tenant="t"))

    queue = "other" if writes else "default"
    assert [each.queue for each in schedules.list(tenant="t")] == [queue]
    workers.advance(LEASE)
    assert [workers.advance(LEASE), workers.advance(HOUR)] == [1, 2]
    assert [each.queue.name for each in copies_of(workers.manager.queues(), "s")] == [queue]


def test_a_schedule_that_has_moved_waits_for_the_job_that_it_left_behind(
    two_stores, workers, schedules, depot, order, monkeypatch
):
    exclusive = forj.Every("1h", catch_up=True)
    schedules.set("s", exclusive, depot.jobs.order_plain.step(order()))
    assert workers.advance(HOUR) == 1
    for label in "ab":
        schedules.set("s", exclusive, depot.jobs.order_other.step(order(label=label)))
    assert workers.advance(HOUR) == 1
    workers.end_jobs()

    def unreachable(queue, marks):
        raise forj.QueueUnavailable("down")

    with monkeypatch.context() as patch:
        patch.setattr(ticks, "unfinished_jobs", unreachable)
        assert workers.advance(LEASE) == 1
    assert [workers.advance(LEASE), workers.advance(HOUR)] == [2, 2]
    workers.end_jobs()
    assert workers.advance(LEASE) == 3


def test_a_mover_that_froze_does_not_bring_back_what_was_deleted(
    workers, schedules, depot, order, monkeypatch
):
    schedules.set("s", HOURLY, depot.jobs.order_plain.step(order()))
    frozen = []

    def freeze(*given):
        frozen.append(given)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(changes, "finish_move", freeze)
        schedules.set("s", HOURLY, depot.jobs.order_other.step(order()))
    assert schedules.delete("s")
    changes.finish_move(*frozen[0])
    assert schedules.list() == []


@on_every_store
def test_a_move_that_a_failover_has_undone_does_not_skip_its_tick(
    workers, schedules, depot, order, clock
):
    schedules.set("s", HOURLY, depot.jobs.order_plain.step(order()))
    clock.advance(HOUR)
    (kept,) = copies_of(workers.manager.queues(), "s")
    # What a reader saw on the old primary: the tick had fired, and a move had begun.
    fired = kept.record.mark._replace(tick=clock.now)
    seen = replace(kept.record, mark=fired, set_at=clock.now, move=Move("other", "token"))
    changes.finish_move(workers.manager, kept._replace(record=seen, text=seen.encode()))
    schedules.resume("s")
    assert workers.advance(LEASE) == 1


@on_durable_stores
def test_callers_that_race_leave_one_schedule(depot, order):
    jobs = depot.jobs
    steps = [job.step(order()) for job in (jobs.order_plain, jobs.order_other) * 2]
    with ThreadPoolExecutor(4) as threads:
        for id in "abcde":
            list(threads.map(partial(jobs.schedules.set, id, HOURLY), steps))
            assert len(copies_of(jobs._manager().queues(), id)) == 1


def test_a_tick_follows_todays_declaration(workers, schedules, depot, order):
    for id in "ab":
        schedules.set(id, HOURLY, depot.jobs.order_plain.step(order(token="hunter2")))
    limits = (forj.Concurrency("{label}", 1),)
    workers.redeclare(dict[str, object], name="order:new", queue="other", retries=7, limits=limits)
    assert [workers.advance(HOUR), workers.advance(LEASE)] == [0, 2]
    header = workers.jobs()[0].header
    assert (header.name, header.retries, header.secrets) == ("order:new", 7, (("token",),))
    claim = depot.queue("other").jobs.exchange([], Claim("w/1", 9, LEASE))
    assert len(claim.claimed) == 1


def test_a_payload_that_no_longer_fits_makes_a_job_that_fails(workers, schedules, depot, order):
    schedules.set("s", HOURLY, depot.jobs.order_plain.step(order()))
    workers.redeclare(int, limits=(forj.Concurrency("all", 1),))
    assert workers.advance(HOUR) == 1
    assert 'the payload of "order:plain" is invalid' in workers.jobs()[0].header.refusal


def test_the_tick_of_an_unknown_job_waits_for_a_build_that_has_it(
    workers, schedules, depot, order, caplog
):
    schedules.set("s", HOURLY, depot.jobs.order_plain.step(order()))
    workers.kind_named = lambda _: depot.jobs._kind_named("order:gone")
    assert workers.advance(HOUR // 2) == 0
    assert "the schedule 's', and any like it, cannot fire" in caplog.text
    workers.kind_named = depot.jobs._kind_named
    assert workers.advance(1_000) == 1


@on_stores("redis")
@pytest.mark.parametrize("lost", ["chores", "listed", "meta", "notes"])
def test_redis_repairs_what_it_can(workers, schedules, depot, order, redis_server, lost):
    step = depot.jobs.order_plain.step(order(), tenant="t")
    schedules.set("a", HOURLY, step)
    assert redis_server.client.delete("forj:{depot.default}:" + lost)
    schedules.set("b", HOURLY, step)
    left = ["b"] if lost == "notes" else ["a", "b"]
    assert [each.id for each in schedules.list(tenant="t")] == left
    assert workers.advance(HOUR) == len(left)


def test_bad_input(depot, order):
    step, set_ = depot.jobs.order_plain.step, depot.jobs.schedules.set
    plain = step(order())
    for arguments, message in [
        (("", HOURLY, plain), "a schedule's id must have 1 to 255"),
        (("a\0", HOURLY, plain), "must not hold NUL"),
        ((7, HOURLY, plain), "must be text"),
        (("s", "0 8 * * *", plain), "must be forj.Cron"),
        (("s", forj.Cron("0 25 * * *"), plain), "bad hour"),
        (("s", forj.Cron(forj.Env("CRON")), plain), "give the value itself"),
        (("s", forj.Every("1h", payload={}), plain), "the step has the payload"),
        (("s", HOURLY, depot.jobs.order_plain), "must be a step"),
        (("s", HOURLY, step(order(), at=datetime.now(UTC))), "takes no at="),
        (("s", HOURLY, step(order(), metadata={"a": "b" * 8_190})), "over the limit"),
    ]:
        with pytest.raises(forj.InvalidOption, match=message):
            set_(*arguments)
    assert depot.jobs.schedules.list() == []


def test_the_async_client(depot, order):
    from depot.wiring import Jobs

    async def use(jobs):
        await jobs.schedules.set("s", HOURLY, jobs.order_plain.step(order()))
        await jobs.schedules.pause("s")
        assert (await jobs.schedules.get("s")).paused
        await jobs.schedules.resume("s")
        assert [each.paused for each in await jobs.schedules.list()] == [False]
        assert await jobs.schedules.delete("s")

    asyncio.run(use(Jobs()))


@on_durable_stores
def test_three_workers_fire_each_tick_once_and_a_burst_fires_none(depot, order):
    def ticks():
        jobs = stored_jobs(depot.queue().store, depot.queue().physical_name)
        return sorted(datetime.fromisoformat(job.header.metadata["scheduled_for"]) for job in jobs)

    every = forj.Every("200ms", catch_up=True, overlap=True)
    depot.jobs.schedules.set("s", every, depot.jobs.order_plain.step(order()))
    depot.burst("-q", "default")
    assert ticks() == []
    workers = [depot.start("worker", "-q", "default") for _ in range(3)]
    for worker in workers:
        worker.wait_for("Waiting for jobs")
    started = datetime.now(UTC)
    wait_until(lambda: sum(tick > started for tick in ticks()) >= 5)
    assert [worker.stop() for worker in workers] == [0] * 3
    assert {later - earlier for earlier, later in pairwise(ticks())} == {timedelta(seconds=0.2)}
    assert "end job" in depot.journal()
