"""Run-time schedules, which are set again and moved between queues while the faults go on."""

import random
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import datetime

import forj
from tests.support.waiting import wait_until

EACH_SECOND = forj.Every("1s", catch_up=True, overlap=True)
NUMBER = 10**9  # of their payloads, which no producer reaches
IDS = [f"schedule-{number}" for number in range(20)]


class Schedules:
    def __init__(self, jobs, evidence, seed):
        self._jobs = jobs
        self._chance = random.Random(seed)
        evidence.uncertain.add(NUMBER)
        for id in IDS:
            self._set(id)
        self._began = self._ended = time.time()
        self._stop = threading.Event()
        self._setter = threading.Thread(target=self._keep_setting, daemon=True)
        self._setter.start()

    def end(self):
        """Delete them, once each has fired up to now."""
        self._stop.set()
        self._setter.join()
        self._ended = time.time()
        with suppress(AssertionError):  # the audit names the ticks that are missing
            wait_until(self._have_caught_up)
        for id in IDS:
            self._jobs.schedules.delete(id)

    def audit(self, records):
        """Each second has one job. Two queues would give it one id, which would then run twice."""
        seconds = defaultdict(list)
        for record in records.values():
            if id := record.header.metadata.get("schedule_id"):
                tick = datetime.fromisoformat(record.header.metadata["scheduled_for"])
                seconds[id].append(round(tick.timestamp()))
        for id in IDS:
            if len(set(seconds[id])) < len(seconds[id]):
                yield f"{id} fired a tick twice: {sorted(seconds[id])}"
            if lost := set(range(int(self._began) + 1, int(self._ended) + 1)) - set(seconds[id]):
                yield f"{id} lost the ticks {sorted(lost)}"

    def _have_caught_up(self):
        with suppress(forj.QueueUnavailable):
            last_runs = [each.last_run for each in self._jobs.schedules.list()]
            return all(last and last.timestamp() > self._ended for last in last_runs)

    def _keep_setting(self):
        while not self._stop.wait(0.2):
            with suppress(forj.QueueUnavailable):  # which may leave a move half done
                self._set(self._chance.choice(IDS))

    def _set(self, id):
        from storm.jobs import Work

        job = self._chance.choice([self._jobs.work_async, self._jobs.work_sync])
        step = job.step(Work(number=NUMBER, seconds=0, plan="succeed"))
        self._jobs.schedules.set(id, EACH_SECOND, step)
