"""Asks the stores how their queues stand, and does not wait for one that is away."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait

from forj.core.manifest import JobSpec
from forj.core.records import Status
from forj.queues.manager import Queue
from forj.queues.marks import find_marks
from forj.worker.metrics.meter import Numbers

_PATIENCE = 1.0
_STATUSES = (Status.Waiting, Status.Scheduled, Status.Running, Status.Failed)


class Depths:
    def __init__(self, queues: list[Queue], jobs: Sequence[JobSpec]) -> None:
        self._scheduled = [job for job in jobs if job.schedule]
        self._queues = queues
        self._lock = threading.Lock()
        self._questions: dict[str, Future[Numbers]] = {}

    def read(self) -> Numbers:
        """A queue that gives no answer has no depth: a stale or zero one would mislead."""
        questions = {queue.name: self._ask(queue) for queue in self._queues}
        answered, _ = wait(questions.values(), _PATIENCE)
        numbers: Numbers = {}
        for name, question in questions.items():
            numbers["up", name] = is_up = question in answered and not question.exception()
            if is_up:
                numbers |= question.result()
        return numbers

    def _ask(self, queue: Queue) -> Future[Numbers]:
        """Scrapes share a question that is still open, so a silent store piles up no threads."""
        with self._lock:
            question = self._questions.get(queue.name)
            if question is None or question.done():
                question = self._questions[queue.name] = Future()
                # Not an executor's thread, which would hold up the exit.
                threading.Thread(target=self._answer, args=(question, queue), daemon=True).start()
            return question

    def _answer(self, question: Future[Numbers], queue: Queue) -> None:
        try:
            question.set_result(self._measure(queue))
        except Exception as error:
            question.set_exception(error)

    def _measure(self, queue: Queue) -> Numbers:
        name, stats = queue.name, queue.store.driver.stats(queue.physical_name)
        numbers: Numbers = {("jobs", name, each.lower()): stats.counts[each] for each in _STATUSES}
        numbers["oldest", name] = (stats.longest_wait or 0) / 1_000
        numbers["paused", name] = stats.is_paused
        jobs = [job for job in self._scheduled if job.queue == name]
        for job, stored in zip(jobs, find_marks(queue, jobs)[0], strict=True):
            numbers["skipped", name, job.name] = stored.mark.skipped if stored.mark else 0
        return numbers
