"""`JobQueue` in SQL. Each method is one transaction."""

from collections.abc import Collection, Sequence

from forj.core.controls import decode_controls
from forj.core.records import ENDED_STATES, State
from forj.drivers.protocol.jobs import (
    Claim,
    Duplicate,
    Exchange,
    FanOut,
    FanOutResult,
    Lease,
    NewJob,
    Renewal,
    Retention,
    Settlement,
)
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.drivers.protocol.tasks import DueTasks, TaskDone
from forj.drivers.sql.exchange import SqlExchange
from forj.drivers.sql.open_queue import Opener, OpenQueue
from forj.drivers.sql.transitions import Job
from forj.drivers.sql.turns import Served


class SqlJobQueue:
    exchange_class = SqlExchange

    def __init__(self, open_queue: Opener) -> None:
        self._open = open_queue
        # Each worker goes round the tenants by itself, so that claims have no row to contend for.
        self._served = Served()

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        with self._open("dispatch") as queue:
            return queue.push(jobs)

    def fan_out(self, targets: FanOut, jobs: Sequence[NewJob]) -> FanOutResult:
        with self._open("dispatch") as home:
            home.lock()
            queues = [type(home)(home.transaction, name) for name in targets.queues]
            refusal: FanOutResult | None = None
            if home.kv.get(targets.key) != targets.value:
                refusal = "changed"
            elif targets.capacity and any(
                _count_unfinished(queue) + len(jobs) > targets.capacity for queue in queues
            ):
                refusal = "full"
            if refusal:
                is_repeat = any(queue.jobs.by_id([jobs[0].id]) for queue in queues)
                return "stored" if is_repeat else refusal
            for queue in queues:
                queue.insert(jobs)
                queue.jobs.finish()
            return "stored"

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        with self._open("write") as queue:
            return self.exchange_class(queue, claim, self._served).run(settlements)

    def renew(self, leases: Sequence[Lease], lease: int) -> Renewal:
        with self._open("write") as queue:
            jobs = queue.jobs.by_id([held.id for held in leases])
            renewal = Renewal([], [])
            for held in leases:
                job = jobs.get(held.id)
                if job is None or not job.is_held_by(held.token):
                    renewal.refused.append(held)
                    continue
                job.position = queue.now + lease
                job.progress = held.progress or job.progress
                queue.jobs.save([job])
                if job.cancelling:
                    renewal.cancelled.append(held)
            return renewal

    def cancel(self, ids: Sequence[str]) -> list[str]:
        with self._open("durable") as queue:
            cancelled = [job for job in queue.jobs.in_order(ids) if job.cancel(queue.now)]
            queue.controls.save(cancelled)
            return [job.id for job in cancelled]

    def retry(self, ids: Sequence[str]) -> list[str]:
        with self._open("durable") as queue:
            retried = _admitted_again(queue, ids, "failed")
            for job in retried:
                job.retry(queue.now)
            queue.controls.save(retried)
            return [job.id for job in retried]

    def restart(self, ids: Sequence[str]) -> list[str]:
        with self._open("durable") as queue:
            restarted = _admitted_again(queue, ids, "cancelled")
            for job in restarted:
                job.restart(queue.now)
            queue.controls.expedited(restarted)
            return [job.id for job in restarted]

    def expedite(self, ids: Sequence[str]) -> list[str]:
        with self._open("durable") as queue:
            expedited = [job for job in queue.jobs.in_order(ids) if job.expedite(queue.now)]
            queue.controls.expedited(expedited)
            return [job.id for job in expedited]

    def set_paused(self, tenant: str, is_paused: bool) -> None:
        with self._open("durable") as queue:
            queue.controls.pauses.set_paused(tenant, is_paused)

    def delete(self, ids: Sequence[str], states: Collection[State]) -> list[str]:
        with self._open("durable") as queue:
            jobs = [job for job in queue.jobs.in_order(ids) if job.state in states]
            queue.controls.save([job for job in jobs if job.cancel(queue.now)])
            if failed := [job for job in jobs if job.state == "failed"]:
                queue.controls.forget(failed)
                queue.journal.add_cancellations(failed)  # a workflow's other steps may have run on
            queue.jobs.delete(jobs)
            return [job.id for job in jobs]

    def trim(self, retention: Retention) -> int:
        with self._open("write") as queue:
            jobs, now = queue.jobs, queue.now
            counts = jobs.counts()
            excess = counts["succeeded"] + counts["cancelled"] - retention.limit
            too_old = now - retention.age
            newest = max(too_old, now - retention.spared_age) if excess > 0 else too_old
            ended = jobs.ended_by("succeeded", CHUNK_SIZE, newest)
            ended = sorted(ended + jobs.ended_by("cancelled", CHUNK_SIZE, newest))[:CHUNK_SIZE]
            doomed = [job for n, job in enumerate(ended) if n < excess or job.ended_at <= too_old]
            jobs.keep_chosen_ids([job for job in doomed if job.ended_at > too_old])
            if retention.failed_age is not None:
                room = CHUNK_SIZE - len(doomed)
                failed = jobs.ended_by("failed", room, now - retention.failed_age)
                queue.controls.forget(jobs.by_seq([job.seq for job in failed]))
                doomed += failed
            jobs.delete(doomed)
            return max(len(doomed), jobs.free_ids(too_old), queue.kv.drop_expired())

    def take_tasks(self, done: Sequence[TaskDone], limit: int, lease: int) -> DueTasks:
        # Durable, because a continuation must not act on an ending that a power cut could undo.
        with self._open("durable") as queue:
            by_wait: dict[int | None, list[str]] = {}
            for name, again_in in dict(done).items():
                by_wait.setdefault(queue.controls.finish_task(name, again_in), []).append(name)
            for wait, names in by_wait.items():
                queue.tasks.postpone_all(names, wait)
            taken = queue.tasks.take(limit, lease, queue.controls.task_named)
            return DueTasks(taken, queue.tasks.next_in())


def _admitted_again(queue: OpenQueue, ids: Sequence[str], state: State) -> list[Job]:
    """Those of the jobs that are in this state, and would be no other job's duplicate."""
    return [
        job
        for job in queue.jobs.in_order(ids)
        if job.state == state and not queue.controls.admit(job.id, decode_controls(job.controls))
    ]


def _count_unfinished(queue: OpenQueue) -> int:
    return sum(jobs for state, jobs in queue.jobs.counts().items() if state not in ENDED_STATES)
