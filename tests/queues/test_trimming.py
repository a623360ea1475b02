"""The pace of retention, on a clock that the test moves."""

import pytest

from forj.drivers.protocol.jobs import Retention
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues import trimming
from tests.drivers.queue import QueueUnderTest
from tests.support.stores import on_every_store

TRIM_SECONDS, EXCHANGE_SECONDS = 0.02, 0.005


class BusyQueue:
    """Every job that ends puts an older one past its retention."""

    def __init__(self, monkeypatch, overdue):
        self.now, self.overdue, self.trims = 1.0, overdue, 0
        monkeypatch.setattr(trimming, "monotonic", lambda: self.now)
        self.trimmer = trimming.Trimmer(self.trim, Retention(86_400_000, 100_000, 60_000))

    def trim(self, retention):
        removed = min(self.overdue, CHUNK_SIZE)
        self.overdue -= removed
        self.trims += 1
        self.now += TRIM_SECONDS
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
    assert 100 < queue.trims < 120
    assert queue.overdue < 995_000


def test_an_idle_worker_catches_up_in_a_twentieth_of_its_time_and_then_rests(monkeypatch):
    queue = BusyQueue(monkeypatch, overdue=50_500)
    while queue.overdue:
        queue.now = max(queue.now, queue.trimmer.due_at)
        queue.exchange(0)
    assert queue.trims * TRIM_SECONDS / queue.now == pytest.approx(1 / 20, rel=0.1)
    assert not queue.trimmer.is_behind
    assert queue.trimmer.due_at - queue.now == pytest.approx(30, abs=0.1)

    queue.exchange(1)
    assert queue.trimmer.due_at - queue.now == pytest.approx(1, abs=0.1)


def test_a_trim_comes_after_a_new_job_rather_than_before_it(monkeypatch):
    queue = BusyQueue(monkeypatch, overdue=0)
    queue.exchange(1)
    queue.now = queue.trimmer.due_at
    queue.exchange(0)
    assert queue.trims == 1
    queue.exchange(1)
    assert queue.trims == 2

    queue.now = queue.trimmer.due_at + 1  # and no job ends any more
    queue.exchange(0)
    assert queue.trims == 3


@on_every_store
def test_the_count_takes_no_result_that_is_minutes_old(clock, lab):
    queue = lab.queue("default")
    retention = trimming.retention_of(queue, lease=1.0)._replace(limit=0)
    QueueUnderTest(*lab.driver()).run("a", "succeeded")
    removed = []
    for minutes in (14, 2):
        clock.advance(minutes * 60_000)
        removed.append(queue.jobs.trim(retention))
    assert removed == [0, 1]
