"""What a queue should do, as plainly as it can be said. Time is only "now" and "much later"."""

from collections import Counter
from dataclasses import dataclass, field

from forj import Status

ENDED = (Status.Succeeded, Status.Failed, Status.Cancelled)


@dataclass
class ModelJob:
    id: str
    priority: int
    status: Status
    unique: str | None = None
    limits: dict = field(default_factory=dict)  # by key: how many may run
    starts_once: str | None = None  # a rate of one start an hour
    line: str | None = None  # an ordered or a debounced key
    halts: bool = False
    absorbs: bool = False
    expires: bool = False  # as soon as it is due
    tenant: str | None = None
    payload: bytes = b""
    spent: int = 0
    losses: int = 0
    token: str | None = None
    has_started: bool = False
    leads: bool = False  # its line
    has_expired: bool = False
    is_cancelling: bool = False
    history: list = field(default_factory=list)

    def leave(self, outcome, status):
        """End an attempt."""
        self.history.append((self.spent + 1, outcome))
        self.spent += outcome in ("succeeded", "retried", "failed")
        is_final = outcome in ("succeeded", "failed")
        self.status = Status.Cancelled if self.is_cancelling and not is_final else status
        self.token, self.has_expired, self.is_cancelling = None, False, False


class ModelQueue:
    def __init__(self):
        self.jobs = {}  # in dispatch order
        self.used_rates = set()
        self.paused = set()

    def push(self, job):
        """The id of its twin, if it has one."""
        twin = self.jobs.get(job.id) or self.holder_of(job.unique)
        line = self.line(job.line)
        if not twin and job.absorbs and line and not line[-1].leads:
            twin = line[-1]
            twin.payload = job.payload
        if not twin:
            self.jobs[job.id] = job
        return twin and twin.id

    def line(self, key):
        """The one that has started comes first."""
        jobs = [job for job in self.jobs.values() if key and job.line == key]
        jobs = [j for j in jobs if j.status not in ENDED or (j.halts and j.status is Status.Failed)]
        return sorted(jobs, key=lambda job: not job.leads)

    def expire(self):
        late = [job for job in self.jobs.values() if job.expires and not job.history]
        late = [job for job in late if job.status is Status.Waiting]
        for job in late:
            job.leave("expired", Status.Cancelled)
        return {job.id for job in late}

    def twins(self, unique):
        """The unfinished jobs with this key: one that has started, and its successor."""
        unfinished = (job for job in self.jobs.values() if job.status not in ENDED)
        return [job for job in unfinished if unique and job.unique == unique]

    def holder_of(self, unique):
        to_start = [job for job in self.twins(unique) if job.status is not Status.Running]
        return min(to_start, key=lambda job: job.has_started, default=None)

    def may_start(self, job):
        held = Counter(key for other in self.jobs.values() if other.token for key in other.limits)
        has_room = all(held[key] < limit for key, limit in job.limits.items())
        has_room &= not any(twin.has_started for twin in self.twins(job.unique) if twin is not job)
        has_room &= job.tenant not in self.paused and self.line(job.line)[:1] in ([], [job])
        return job.status is Status.Waiting and has_room and job.starts_once not in self.used_rates

    def start(self, job, token):
        assert self.may_start(job)
        job.status, job.token, job.has_started, job.leads = Status.Running, token, True, True
        self.used_rates |= {job.starts_once} - {None}

    def held(self, id, token):
        job = self.jobs.get(id)
        return job if job and job.token == token else None

    def settle(self, id, token, outcome, is_later):
        """Whether it counts."""
        if not (job := self.held(id, token)):
            return False
        if outcome not in ("interrupted", "deferred"):
            job.losses = 0
        again = Status.Scheduled if is_later else Status.Waiting
        job.leave(outcome, next((s for s in ENDED if s.lower() == outcome), again))
        return True

    def take_back(self):
        lost = [job for job in self.jobs.values() if job.has_expired]
        for job in lost:
            job.losses += 1
            job.leave("lost", Status.Failed if job.losses == 4 else Status.Waiting)
        return {job.id for job in lost}

    def waiting(self, *, suspects):
        found = [job for job in self.jobs.values() if job.status is Status.Waiting]
        found = [job for job in found if (job.losses >= 2) == suspects]
        return sorted(found, key=lambda job: job.priority)

    def cancel(self, id):
        job = self.jobs.get(id)
        if not job or job.status in ENDED:
            return False
        if job.status is Status.Running:
            job.is_cancelling = True
        else:
            job.status = Status.Cancelled
        return True

    def replay(self, id):
        job = self.jobs.get(id)
        if not job or job.status is not Status.Failed or self.holder_of(job.unique):
            return False
        job.status, job.spent, job.losses, job.has_started = Status.Waiting, 0, 0, False
        job.leads &= job.halts
        return True

    def restart(self, id):
        job = self.jobs.get(id)
        if not job or job.status is not Status.Cancelled or self.holder_of(job.unique):
            return False
        job.status, job.spent, job.losses = Status.Waiting, 0, 0
        job.has_started = job.leads = False
        return True

    def expedite(self, id):
        job = self.jobs.get(id)
        if not job or job.status is not Status.Scheduled:
            return False
        job.status = Status.Waiting
        return True

    def trim(self, statuses):
        doomed = [id for id, job in self.jobs.items() if job.status in statuses]
        for id in doomed:
            del self.jobs[id]
        return len(doomed)

    def counts(self):
        return Counter(job.status for job in self.jobs.values())
