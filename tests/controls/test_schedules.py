import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import forj
from forj import Status
from forj.client.kinds import JobKind
from forj.core.schedules import TickMark, to_schedule
from forj.drivers.protocol import Swap
from forj.ops.verify import stored_jobs
from forj.queues.marks import find_marks
from forj.worker.scheduler import fire_due
from tests.support.stores import on_durable_stores, on_stores
from tests.support.waiting import wait_until

BERLIN = ZoneInfo("Europe/Berlin")
HOUR = 3_600_000


def ticks_on(expression, day):
    """Each found from the last, as a worker finds them."""
    cron, midnight = forj.Cron(expression, tz="Europe/Berlin"), datetime(*day, tzinfo=BERLIN)
    ticks, end = [round(midnight.timestamp() * 1_000) - 1], (midnight + timedelta(1)).timestamp()
    while (tick := next(cron.ticks_after(ticks[-1]))) < end * 1_000:
        ticks.append(tick)
    return ticks[1:]


@pytest.mark.parametrize(("day", "hours"), [((2026, 3, 29), 23), ((2026, 10, 25), 25)])
def test_daylight_saving(day, hours):
    assert len(ticks_on("0 * * * *", day)) == hours
    (daily,) = ticks_on("30 2 * * *", day)
    # Nor does it fire again for a worker that first looks during the repeated hour.
    cron = forj.Cron("30 2 * * *", tz="Europe/Berlin")
    assert next(cron.ticks_after(daily + HOUR * 3 // 4)) > daily + 20 * HOUR


@pytest.mark.parametrize(
    ("cron", "message"),
    [
        (forj.Cron("61 * * * *"), "bad minute"),
        (forj.Cron("* * * *"), "five fields"),
        (forj.Cron("0 0 31 2 *"), "bad day-of-month"),
        (forj.Cron("@daily", tz="Europe/Berln"), 'did you mean "Europe/Berlin"'),
        (forj.Cron("@daily", catch_up="all"), 'catch_up must be "latest", True or False'),
        (forj.Cron("@daily", tz="../etc"), "unknown time zone"),
    ],
)
def test_bad_schedules(cron, message):
    with pytest.raises(forj.InvalidOption, match=message):
        to_schedule(cron)


class Clock:
    """An hourly schedule on the in-memory store, whose clock stands half past an hour."""

    def __init__(self, depot, **options):
        kind = depot.jobs.clock_nightly._kind
        spec = replace(kind.spec, schedule=forj.Every("1h", **options))
        self.kind, self.queue = JobKind(spec, kind.types, kind.manager), kind.queue()
        self.driver = self.queue.store.driver
        self.advance(HOUR * 3 // 2 - self.driver.note("any", "any").now % HOUR)

    def advance(self, millis):
        self.driver._database.clock_offset += millis
        while fire_due([self.kind]) == [0]:
            pass
        return len(self.jobs())

    def jobs(self):
        return list(stored_jobs(self.queue.store, self.queue.physical_name))

    def skips(self):
        ((stored,), _) = find_marks(self.queue, [self.kind.spec])
        return stored.mark.skipped, stored.mark.skip_reason

    def end_jobs(self):
        self.driver.cancel(self.queue.physical_name, [job.id for job in self.jobs()])


@on_stores("memory")
def test_by_default_the_latest_missed_tick_runs_and_the_others_are_counted(depot, caplog):
    clock = Clock(depot)
    assert (clock.advance(HOUR), clock.skips()) == (1, (0, None))
    clock.end_jobs()
    assert (clock.advance(5 * HOUR), clock.skips()) == (2, (4, "no worker was there in time"))
    assert "clock:nightly skips 4 tick(s) up to" in caplog.text
    assert (clock.advance(HOUR), clock.skips()) == (2, (5, "the last run had not ended"))
    first, second = sorted(job.header.metadata["scheduled_for"] for job in clock.jobs())
    assert datetime.fromisoformat(second) - datetime.fromisoformat(first) == timedelta(hours=5)


@on_stores("memory")
def test_a_changed_schedule_catches_up_from_when_it_was_first_seen(depot):
    clock = Clock(depot)
    clock.kind.spec = replace(clock.kind.spec, schedule=forj.Cron("0 * * * *"))
    assert [clock.advance(0), clock.advance(3 * HOUR), clock.skips()[0]] == [0, 1, 2]


@on_stores("memory")
def test_a_tick_that_is_a_duplicate_is_counted(depot):
    clock = Clock(depot, overlap=True)
    clock.kind.spec = replace(clock.kind.spec, unique=forj.Unique())
    assert [clock.advance(HOUR), clock.advance(HOUR)] == [1, 1]
    assert clock.skips() == (1, "it would have been a duplicate of a unique job")


@on_durable_stores
def test_a_thousand_schedules_fire_in_three_calls(depot, monkeypatch):
    kind, every = depot.jobs.clock_nightly._kind, forj.Every("1h")
    specs = [replace(kind.spec, name=f"job:{n}", schedule=every) for n in range(1_000)]
    driver, name = depot.driver("clock")
    mark = TickMark(driver.note(name, "").now - HOUR, str(every), "gone").encode()
    driver.swap_all(name, [Swap(f"schedule/{spec.name}", None, mark) for spec in specs])
    calls = []
    for method in ("notes", "fetch", "swap_all"):
        real = getattr(driver, method)
        monkeypatch.setattr(driver, method, lambda *a, real=real: calls.append(1) or real(*a))
    fire_due([JobKind(spec, kind.types, kind.manager) for spec in specs])
    assert (len(calls), depot.counts("clock")) == (3, {Status.Waiting: 1_000})


@on_stores("memory")
def test_missed_ticks_are_dropped_unless_only_just_missed(depot):
    clock = Clock(depot, catch_up=False, overlap=True)
    assert [clock.advance(5 * HOUR), clock.advance(HOUR // 2 + 30_000), clock.advance(0)] == [
        0,
        1,
        1,
    ]
    assert clock.skips()[0] == 5


@on_stores("memory")
def test_catch_up_makes_up_each_missed_tick_within_a_bound(depot):
    clock = Clock(depot, catch_up=True, overlap=True)
    assert [clock.advance(5 * HOUR), clock.advance(1_000 * HOUR)] == [5, 105]
    assert clock.skips()[0] == 900


@on_stores("memory")
@pytest.mark.parametrize(("catch_up", "fired"), [(False, [1, 1, 1, 2]), (True, [1, 1, 2, 3])])
def test_without_overlap_a_tick_is_skipped_or_waits(depot, catch_up, fired):
    clock = Clock(depot, catch_up=catch_up)
    counts = [clock.advance(HOUR // 2), clock.advance(HOUR)]
    for millis in (0, HOUR):
        clock.end_jobs()
        counts.append(clock.advance(millis))
    assert counts == fired


@on_stores("memory")
def test_a_renamed_job_keeps_its_mark_and_a_changed_schedule_has_missed_nothing(depot):
    clock = Clock(depot, catch_up=True, overlap=True)
    assert clock.advance(HOUR) == 1
    old = clock.kind.spec
    clock.kind.spec = replace(old, name="clock:renamed", aliases=(old.name,))
    assert clock.advance(HOUR) == 2
    clock.kind.spec = old
    assert clock.advance(0) == 2
    clock.kind.spec = replace(old, schedule=forj.Every("1m", catch_up=True, overlap=True))
    assert clock.advance(0) == 3


@on_durable_stores
def test_five_workers_fire_each_tick_once(depot):
    def ticks():
        lines = (line.split() for line in depot.journal() if line.startswith("tick"))
        return sorted(datetime.fromisoformat(when) for _, when in lines)

    workers = [depot.start("worker", "-q", "clock") for _ in range(5)]
    for worker in workers:
        worker.wait_for("Waiting for jobs")
    before = len(ticks())
    wait_until(lambda: len(ticks()) >= before + 8)
    listed = json.loads(depot.app("schedule:list", "--json").stdout)
    depot.open_gate("slow")
    slow_runs = depot.journal().count("start slow")
    assert [worker.stop() for worker in workers] == [0] * 5
    depot.burst()

    assert {later - earlier for earlier, later in pairwise(ticks())} == {timedelta(seconds=0.2)}
    nightly, slow, tick = listed
    assert (slow["last_status"], slow["schedule"]) == (Status.Running, "every 200ms")
    assert (slow["skipped"] > 0, tick["skipped"]) == (True, 0)
    assert slow_runs in (1, 2)  # a second may start as the gate opens
    assert any("clock:slow skips its tick" in worker.log for worker in workers)
    assert tick["last_run"] < tick["next_run"]
    next_night = datetime.fromisoformat(nightly["next_run"])
    assert timedelta(minutes=-1) < next_night - datetime.now(UTC) < timedelta(hours=26)


def test_a_burst_or_a_worker_of_another_queue_fires_nothing(depot):
    depot.burst()
    depot.worker("-q", "other").stop()
    assert (
        "clock:tick     clock  every 200ms                 -" in depot.app("schedule:list").stdout
    )
