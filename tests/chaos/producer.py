"""Dispatches a seeded mix of plain, limited and unique jobs, and batches."""

import itertools
import random
import time

import forj

KEYS = 200


class Producer:
    def __init__(self, jobs, evidence, seed):
        self._jobs = jobs
        self._evidence = evidence
        self._chance = random.Random(seed)
        self._numbers = itertools.count()

    def dispatch_some(self, at_most):
        jobs, chance = self._jobs, self._chance
        payloads = [self._work() for _ in range(min(chance.choice([1, 20, 100]), at_most))]
        job = chance.choice(
            [jobs.work_async, jobs.work_sync, jobs.work_limited, jobs.work_unique, None]
        )
        try:
            if job is None:
                self._dispatch_batch(payloads)
            else:
                began = time.time()
                handles = job.dispatch_many(payloads, delay=chance.choice([0, 0, 0, 0.5]))
                self._evidence.duplicates += [(h.id, began) for h in handles if h.duplicate]
                pairs = zip(handles, payloads, strict=True)
                self._evidence.confirmed.update(
                    (h.id, work) for h, work in pairs if not h.duplicate
                )
        except forj.ForjError:  # the store is away, or has been for so long that a batch failed
            self._evidence.uncertain.update(work.number for work in payloads)

    def _dispatch_batch(self, payloads):
        jobs = self._jobs
        steps = [self._chance.choice([jobs.work_limited, jobs.work_sync]).step(w) for w in payloads]
        then, on_failure = self._work("succeed"), self._work("succeed")
        self._evidence.uncertain |= {then.number, on_failure.number}  # the audit says which is due
        batch = jobs.batch(
            steps, then=jobs.work_async.step(then), on_failure=jobs.work_sync.step(on_failure)
        ).dispatch()
        members = {f"{batch.id}-{number}": work for number, work in enumerate(payloads, 1)}
        self._evidence.confirmed |= members
        self._evidence.batches.append((batch, members))

    def _work(self, plan=None):
        from storm.jobs import Work

        chance = self._chance
        return Work(
            number=next(self._numbers),
            seconds=chance.choices([0, 0.005, 0.5], [800, 198, 2])[0],
            plan=plan or chance.choices(["succeed", "fail once", "fail"], [96, 3, 1])[0],
            key=chance.randrange(KEYS),
        )
