"""The hooks through which a kind of control takes part in a job's life."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeAlias, TypeVar

from forj.core.controls.base import Control
from forj.core.records import State
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import UNKNOWN_CONTROL_ERROR
from forj.drivers.protocol.tasks import Refresh, Task
from forj.drivers.sql.database import QueueRows
from forj.drivers.sql.job_table import JobTable
from forj.drivers.sql.kv_table import KeyValueTable
from forj.drivers.sql.task_table import TaskTable
from forj.drivers.sql.transitions import Job

C = TypeVar("C", bound=Control)
Save: TypeAlias = Callable[[Sequence[Job]], None]


class Rule(QueueRows, Generic[C]):
    """A rule lives for one transaction. Each hook does nothing unless a subclass says otherwise."""

    def __init__(self, jobs: JobTable, kv: KeyValueTable, tasks: TaskTable, save: Save) -> None:
        super().__init__(jobs.transaction, jobs.queue)
        self.jobs = jobs
        self.kv = kv
        self.tasks = tasks
        self.save = save  # which tells the jobs' other rules too

    def preload(self, controls: Sequence[C]) -> None:
        """Other hooks are about to be called for these, so their state may be read at one go."""

    def prepare_claim(self, candidates: Sequence[tuple[C, Job]]) -> None:
        """A claim is about to try these jobs."""

    def admit(self, control: C, job_id: str) -> str | None:
        """A job is being stored or retried. Return another job's id to make it a duplicate."""
        return None

    def absorb(self, control: C, job: NewJob) -> str | None:
        """A job is being stored. Give its body to another, and return that one's id; or None."""
        return None

    def absorbed(self, control: C, job: Job) -> None:
        """This job has been given the body of a later dispatch."""

    def stored(self, control: C, job: Job) -> None:
        """A job has been stored. If it could not start, park it now, so that no claim meets it."""
        if job.state == "waiting":
            self.hold_back(control, job)

    def expedited(self, control: C, job: Job) -> None:
        """The job is due now, and no longer when it was: it has been expedited or restarted."""

    def hold_back(self, control: C, job: Job) -> bool:
        """If a ready job must not start now, move it to another state and return True."""
        return False

    def start(self, control: C, job: Job) -> None:
        """Nothing has held the job back, and it is about to run."""

    def repeated(self, control: C, job: Job) -> None:
        """Its claim never reached the worker, which asks again. If it must not run now, end it."""

    def moved(self, control: C, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        """The job has left a state, other than by starting. `to_wake` counts waiters by key."""

    def forget(self, control: C, job: Job, to_wake: Counter[str]) -> None:
        """The job has failed, and is now being removed."""

    def wake(self, key: str, count: int) -> int:
        """Make up to `count` of the jobs that are parked under a key ready. Returns how many."""
        return self.jobs.wake(self.jobs.parked_on(key, count))

    def on_timer(self, control: C, budget: int) -> int:
        """The time of `set_timer` has come. Move at most `budget` jobs, and return how many."""
        return 0

    def task(self, control: C) -> Task:
        """The maintenance task that has this control for its name is due."""
        return Refresh(str(control), is_in_use=False)

    def finish_task(self, control: C, again_in: int | None) -> int | None:
        """A worker has done that task. Return when it is due again, or None to end it."""
        return again_in

    def set_timer(self, control: C, due_at: int) -> None:
        """Does nothing if the control's timer is already set for sooner."""
        self.write(
            "INSERT INTO forj_timers AS timer VALUES (?, ?, ?) ON CONFLICT (queue, term) "
            "DO UPDATE SET due_at = excluded.due_at WHERE excluded.due_at < timer.due_at",
            str(control),
            due_at,
        )

    def drop_timer(self, control: C) -> None:
        self.write("DELETE FROM forj_timers WHERE queue = ? AND term = ?", str(control))


class UnknownRule(Rule[Control]):
    """For a control that a newer build has stored. Its job must neither run nor wait for ever."""

    def hold_back(self, control: Control, job: Job) -> bool:
        job.fail(UNKNOWN_CONTROL_ERROR, self.now)
        return True
