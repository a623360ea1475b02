"""Which ticks of a schedule fire, and which are skipped."""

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
from forj.drivers.protocol.jobs import Claim
from forj.drivers.protocol.kv import Swap
from forj.ops.verify import stored_jobs
from forj.queues.schedule_states import read_schedule_states, set_declared_paused
from forj.worker.maintenance.scheduler import fire_due
from tests.support.stores import on_durable_stores, on_every_store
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


class Hourly:
    """An hourly schedule, on a store whose clock stands half past an hour."""

    def __init__(self, clock, depot, **options):
        kind = depot.jobs.clock_nightly._kind
        spec = replace(kind.spec, schedule=forj.Every("1h", **options))
        self.kind, self.queue = JobKind(spec, kind.types, kind.manager), kind.queue()
        self._clock = clock
        self.advance(HOUR * 3 // 2 - clock.now % HOUR)

    def redeclare(self, **policy):
        self.kind = JobKind(replace(self.kind.spec, **policy), self.kind.types, self.kind.manager)

    def advance(self, millis):
        self._clock.advance(millis)
        while fire_due([self.kind]) == [0]:
            pass
        return len(self.jobs())

    def jobs(self):
        return list(stored_jobs(self.queue.store, self.queue.physical_name))

    def skips(self):
        ((stored,), _) = read_schedule_states(self.queue, [self.kind.spec])
        return stored.state.skipped, stored.state.skip_reason

    def end_jobs(self):
        self.queue.jobs.cancel([job.id for job in self.jobs()])


@on_every_store
def test_by_default_the_latest_missed_tick_runs_and_the_others_are_counted(clock, depot, caplog):
    hourly = Hourly(clock, depot)
    assert (hourly.advance(HOUR), hourly.skips()) == (1, (0, None))
    hourly.end_jobs()
    assert (hourly.advance(5 * HOUR), hourly.skips()) == (2, (4, "no worker was there in time"))
    assert "clock:nightly skips 4 tick(s) up to" in caplog.text
    assert (hourly.advance(HOUR), hourly.skips()) == (2, (5, "the last run had not ended"))
    first, second = sorted(job.header.metadata["scheduled_for"] for job in hourly.jobs())
    assert datetime.fromisoformat(second) - datetime.fromisoformat(first) == timedelta(hours=5)


@on_every_store
def test_a_changed_schedule_catches_up_from_when_it_was_first_seen(clock, depot):
    hourly = Hourly(clock, depot)
    hourly.redeclare(schedule=forj.Cron("0 * * * *"))
    assert [hourly.advance(0), hourly.advance(3 * HOUR), hourly.skips()[0]] == [0, 1, 2]


@on_every_store
def test_a_tick_expires_by_its_own_time_however_late_it_was_dispatched(clock, depot):
    hourly = Hourly(clock, depot, catch_up=True, overlap=True)
    hourly.redeclare(expires=3_600.0)
    assert hourly.advance(3 * HOUR) == 3  # the last tick was half an hour ago

    def expired():
        hourly.queue.jobs.exchange([], Claim("test/1", 0, HOUR))
        return sum(job.has_expired for job in hourly.jobs())

    assert expired() == 2
    clock.advance(HOUR // 2 + 1_000)
    assert expired() == 3


@on_every_store
def test_a_tick_that_is_a_duplicate_is_counted(clock, depot):
    hourly = Hourly(clock, depot, overlap=True)
    hourly.redeclare(unique=forj.Unique())
    assert [hourly.advance(HOUR), hourly.advance(HOUR)] == [1, 1]
    assert hourly.skips() == (1, "it would have been a duplicate of a unique job")


@on_durable_stores
def test_a_thousand_schedules_fire_in_five_calls(depot, monkeypatch):
    kind, every = depot.jobs.clock_nightly._kind, forj.Every("1h")
    specs = [replace(kind.spec, name=f"job:{n}", schedule=every) for n in range(1_000)]
    queue = depot.queue("clock")
    state = TickMark(queue.kv.now() - HOUR, str(every), "gone").encode()
    queue.kv.swap_many([Swap(f"schedule/{spec.name}", None, state) for spec in specs])
    calls = []
    for part, method in (queue.kv, "get_many"), (queue.inspector, "fetch"), (queue.kv, "swap_many"):
        real = getattr(part, method)
        monkeypatch.setattr(part, method, lambda *a, real=real: calls.append(1) or real(*a))
    fire_due([JobKind(spec, kind.types, kind.manager) for spec in specs])
    assert (len(calls), depot.counts("clock")) == (5, {Status.Waiting: 1_000})


@on_every_store
def test_missed_ticks_are_dropped_unless_only_just_missed(clock, depot):
    hourly = Hourly(clock, depot, catch_up=False, overlap=True)
    assert [hourly.advance(5 * HOUR), hourly.advance(HOUR // 2 + 30_000), hourly.advance(0)] == [
        0,
        1,
        1,
    ]
    assert hourly.skips()[0] == 5


@on_every_store
def test_catch_up_makes_up_each_missed_tick_within_a_bound(clock, depot):
    hourly = Hourly(clock, depot, catch_up=True, overlap=True)
    assert [hourly.advance(5 * HOUR), hourly.advance(1_000 * HOUR)] == [5, 105]
    assert hourly.skips()[0] == 900


@on_every_store
@pytest.mark.parametrize(("catch_up", "fired"), [(False, [1, 1, 1, 2]), (True, [1, 1, 2, 3])])
def test_without_overlap_a_tick_is_skipped_or_waits(clock, depot, catch_up, fired):
    hourly = Hourly(clock, depot, catch_up=catch_up)
    counts = [hourly.advance(HOUR // 2), hourly.advance(HOUR)]
    for millis in (0, HOUR):
        hourly.end_jobs()
        counts.append(hourly.advance(millis))
    assert counts == fired


@on_every_store
def test_a_renamed_job_keeps_its_state_and_a_changed_schedule_has_missed_nothing(clock, depot):
    hourly = Hourly(clock, depot, catch_up=True, overlap=True)
    assert hourly.advance(HOUR) == 1
    old = hourly.kind.spec
    hourly.redeclare(name="clock:renamed", aliases=(old.name,))
    assert hourly.advance(HOUR) == 2
    hourly.redeclare(name=old.name, aliases=())
    assert hourly.advance(0) == 2
    hourly.redeclare(schedule=forj.Every("1m", catch_up=True, overlap=True))
    assert hourly.advance(0) == 3


@on_every_store
def test_a_schedule_keeps_its_state_as_others_join_and_leave_it(clock, depot):
    hourly = Hourly(clock, depot, catch_up=True, overlap=True)
    first, second = hourly.kind.spec.schedule, forj.Cron("10 * * * *", catch_up=True, overlap=True)
    # As format 1 has it.
    text, now = hourly.queue.kv.get("schedule/clock:nightly")
    hourly.queue.kv.swap(
        Swap("schedule/clock:nightly", text, json.dumps([now, "every 1h", None, None]))
    )
    counts = []
    for schedule in [(second, first), (first, second), second, (second, first)]:
        hourly.redeclare(schedule=schedule)
        clock.advance(HOUR)
        while fire_due([hourly.kind]) == [0]:
            pass
        counts.append(len(hourly.jobs()))
    assert counts == [1, 3, 4, 7]


@on_every_store
def test_the_ticks_of_a_pause_are_not_made_up(clock, depot):
    hourly = Hourly(clock, depot, catch_up=True, overlap=True)
    set_declared_paused(hourly.queue, hourly.kind.spec, True)
    assert hourly.advance(2 * HOUR) == 0
    clock.advance(HOUR)
    set_declared_paused(hourly.queue, hourly.kind.spec, False)
    assert [hourly.advance(0), hourly.advance(HOUR), hourly.skips()[0]] == [0, 1, 0]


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
