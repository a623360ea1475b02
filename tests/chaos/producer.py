"""Dispatches a seeded mix of every kind of job, for several tenants, and batches."""

import itertools
import random
import time

import forj

KEYS = 200
FEW_KEYS = 5  # so that the jobs of one dispatch meet each other
TENANTS = [None, None, "acme", "zeta", "a/b c"]


class Producer:
    def __init__(self, jobs, evidence, seed):
        self._jobs = jobs
        self._evidence = evidence
        self._chance = random.Random(seed)
        self._numbers = itertools.count()

    def dispatch_some(self, at_most):
        jobs, chance = self._jobs, self._chance
        payloads = [self._work() for _ in range(min(chance.choice([1, 20, 100]), at_most))]
        spread = [jobs.work_async, jobs.work_sync, jobs.work_limited, jobs.work_unique, None]
        crowded = [jobs.work_shared, jobs.work_ordered, jobs.work_debounced, jobs.work_expiring]
        job = chance.choice(spread + crowded)
        options = {"tenant": chance.choice(TENANTS), "priority": chance.choice([50, 50, 10])}
        if job in crowded:
            for work in payloads:
                work.key %= FEW_KEYS
        try:
            self._dispatch_chain()
            if job is None:
                self._dispatch_batch(payloads)
            elif job.name == "work:debounced":
                pairs = zip(job.dispatch_many(payloads, **options), payloads, strict=True)
                edits = [(handle.id, work) for handle, work in pairs]
                self._evidence.edits += edits
                self._evidence.confirmed.update(edits)
            else:
                began = time.time()
                delay = 0 if job.name == "work:expiring" else chance.choice([0, 0, 0, 0.5])
                handles = job.dispatch_many(payloads, delay=delay, **options)
                self._evidence.duplicates += [(h.id, began) for h in handles if h.duplicate]
                pairs = zip(handles, payloads, strict=True)
                self._evidence.confirmed.update(
                    (h.id, work) for h, work in pairs if not h.duplicate
                )
        except forj.ForjError:  # the store is away, or has been for so long that a batch failed
            self._evidence.uncertain.update(work.number for work in payloads)

    def _dispatch_chain(self):
        jobs, work = self._jobs, self._work()
        self._evidence.uncertain.add(work.number)  # the audit says which of its jobs are due
        chain = jobs.chain(jobs.work_first.step(work)).then(jobs.work_sync)
        on_failure = jobs.work_first.step(work)
        self._evidence.chains.append((work, handles := []))
        for _ in range(2):
            handles.append(chain.dispatch(id=f"chain-{work.number}", on_failure=on_failure))

    def _dispatch_batch(self, payloads):
        jobs = self._jobs
        steps = [self._chance.choice([jobs.work_limited, jobs.work_sync]).step(w) for w in payloads]
        then, on_failure = self._work("succeed"), self._work("succeed")
        self._evidence.uncertain |= {then.number, on_failure.number}  # the audit says which is due
        batch = jobs.batch(
            steps, then=jobs.work_combine.step(then), on_failure=jobs.work_sync.step(on_failure)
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
