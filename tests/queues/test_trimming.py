"""The pace of retention, on a clock that the test moves."""

import pytest

from forj.drivers.protocol import STEP, Retention
from forj.queues import trimming
from tests.drivers.queue import QueueUnderTest
from tests.support.stores import on_stores

STEP_SECONDS, EXCHANGE_SECONDS = 0.02, 0.005


class BusyQueue:
    """Every job that ends puts an older one past its retention."""

    def __init__(self, monkeypatch, overdue):
        self.now, self.overdue, self.steps = 1.0, overdue, 0
        monkeypatch.setattr(trimming, "monotonic", lambda: self.now)
        self.trimmer = trimming.Trimmer(self.trim, Retention(86_400_000, 100_000, 60_000))

    def trim(self, retention):
        removed = min(self.overdue, STEP)
        self.overdue -= removed
        self.steps += 1
        self.now += STEP_SECONDS
        return removed

    def exchange(self, settled):
        if self.trimmer.is_due(is_settling=bool(settled)):
            self.trimmer.trim()
        self.now += EXCHANGE_SECONDS
        self.overdue += settled
        self.trimmer.count_settled(settled)


@pytest.mark.parametrize("settled", [16, 32, 333, 700, 899])
def test_a_backlog_neither_waits_for_retention_nor_outruns_it(monkeypatch, settled):
    queue = BusyQueue(monkeypatch, overdue=1_000_000)
    exchanges = 100_000 // settled
    for _ in range(exchanges):
        queue.exchange(settled)
    assert 100 < queue.steps < 120
    assert queue.overdue < 995_000


def test_an_idle_worker_catches_up_in_a_twentieth_of_its_time_and_then_rests(monkeypatch):
    queue = BusyQueue(monkeypatch, overdue=50_500)
    while queue.overdue:
        queue.now = max(queue.now, queue.trimmer.due_at)
        queue.exchange(0)
    assert queue.steps * STEP_SECONDS / queue.now == pytest.approx(1 / 20, rel=0.1)
    assert not queue.trimmer.is_behind
    assert queue.trimmer.due_at - queue.now == pytest.approx(30, abs=0.1)

    queue.exchange(1)
    assert queue.trimmer.due_at - queue.now == pytest.approx(1, abs=0.1)


def test_a_trim_comes_after_a_new_job_rather_than_before_it(monkeypatch):
    queue = BusyQueue(monkeypatch, overdue=0)
    queue.exchange(1)
    queue.now = queue.trimmer.due_at
    queue.exchange(0)
    assert queue.steps == 1
    queue.exchange(1)
    assert queue.steps == 2

    queue.now = queue.trimmer.due_at + 1  # and no job ends any more
    queue.exchange(0)
    assert queue.steps == 3


@on_stores("memory")
def test_the_count_takes_no_result_that_is_minutes_old(lab):
    queue = lab.jobs._manager().queue("default")
    retention = trimming.retention_of(queue, lease=1.0)._replace(limit=0)
    driver, name = lab.driver()
    QueueUnderTest(driver, name).run("a", "succeeded")
    removed = []
    for minutes in (14, 2):
        driver._database.clock_offset += minutes * 60_000
        removed.append(driver.trim(name, retention))
    assert removed == [0, 1]
