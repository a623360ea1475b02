"""Callers that set one schedule at once, with their reads and writes in a seeded order."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import forj
from forj.client.schedules import changes, reading
from forj.queues.store import with_retries
from tests.support.stores import on_stores

# In the last three, a mover meets a record that another caller has created in another queue.
SEEDS = (*range(100), 452, 1_908, 2_820)


class Turnstile:
    """Lets one thread at a time make a call to the store, once all the others wait too."""

    def __init__(self, threads, seed, clock):
        self._running, self._random, self._clock = threads, random.Random(seed), clock
        self._waiting = set()
        self._speeds = [self._random.choice([1, 3, 9]) for _ in range(threads)]
        self._changed = threading.Condition()
        self._own = threading.local()

    def run(self, number, work):
        self._own.number = number
        try:
            work()
        finally:
            with self._changed:
                self._running -= 1
                self._choose()

    def call(self, function, *arguments):
        number = self._own.number
        with self._changed:
            self._waiting.add(number)
            self._choose()
            self._changed.wait_for(lambda: number not in self._waiting)
        return with_retries(function, *arguments)

    def _choose(self):
        if self._waiting and len(self._waiting) == self._running:
            # Races need one caller to stand still while another makes several calls.
            waiting = sorted(self._waiting)
            (chosen,) = self._random.choices(waiting, [self._speeds[each] for each in waiting])
            self._clock.advance(self._random.random() < 0.1)
            self._waiting.remove(chosen)
            self._changed.notify_all()


@on_stores("memory")
def test_callers_in_any_order_leave_one_schedule(clock, depot, order, monkeypatch):
    jobs, queues = depot.jobs, depot.jobs._manager().queues()
    kinds = (jobs.order_plain, jobs.order_other)
    steps = [job.step(order(label)) for job in kinds for label in "ab"]
    steps.append(jobs.clock_nightly.step())
    for seed in SEEDS:
        turnstile, id = Turnstile(len(steps), seed, clock), f"s{seed}"

        def set_it(number, turnstile=turnstile, id=id):
            turnstile.run(number, lambda: jobs.schedules.set(id, forj.Every("1h"), steps[number]))

        with monkeypatch.context() as patch, ThreadPoolExecutor(len(steps)) as threads:
            for module in (changes, reading):
                patch.setattr(module, "with_retries", turnstile.call)
            list(threads.map(set_it, range(len(steps))))
        left = [(each.queue.name, each.record.move) for each in reading.copies_of(queues, id)]
        assert [move for _, move in left] == [None], (seed, left)
