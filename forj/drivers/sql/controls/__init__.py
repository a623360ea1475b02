"""Enforces jobs' controls, with one `Rule` for each kind, as `redis/lua/lib/controls.lua` does.

A job starts only if none of its controls holds it back, so it takes all its slots or none, and
limits cannot deadlock. One that must wait is parked under the key that is full. Whatever makes room
on that key wakes its first waiters.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from forj.core.controls import control_with_key, decode_control, decode_controls
from forj.core.controls.base import Control
from forj.core.controls.concurrency import ConcurrencyLimit
from forj.core.controls.continuation import Continues
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.expiry import Expiry
from forj.core.controls.floating import FloatingLimit
from forj.core.controls.ordered import OrderedKey
from forj.core.controls.pause import TenantPause
from forj.core.controls.rate import RateLimit
from forj.core.controls.unique import UniqueKey
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.rules import CHUNK_SIZE, unknown_control
from forj.drivers.protocol.tasks import Task
from forj.drivers.sql.controls.concurrency import ConcurrencyRule
from forj.drivers.sql.controls.continuation import ContinuationRule
from forj.drivers.sql.controls.debounce import DebounceRule
from forj.drivers.sql.controls.expiry import ExpiryRule
from forj.drivers.sql.controls.floating import FloatingRule
from forj.drivers.sql.controls.ordered import OrderedRule
from forj.drivers.sql.controls.pause import PauseRule
from forj.drivers.sql.controls.rate import RateRule
from forj.drivers.sql.controls.rule import Rule, UnknownRule
from forj.drivers.sql.controls.unique import UniqueRule
from forj.drivers.sql.job_table import JobTable
from forj.drivers.sql.journal_table import JournalTable
from forj.drivers.sql.kv_table import KeyValueTable
from forj.drivers.sql.task_table import TaskTable
from forj.drivers.sql.transitions import Job

RULES: Mapping[type[Control], type[Rule[Any]]] = {
    UniqueKey: UniqueRule,
    ConcurrencyLimit: ConcurrencyRule,
    RateLimit: RateRule,
    FloatingLimit: FloatingRule,
    OrderedKey: OrderedRule,
    DebounceKey: DebounceRule,
    Expiry: ExpiryRule,
    Continues: ContinuationRule,
    TenantPause: PauseRule,
}


def refuse_unknown(jobs: Iterable[NewJob]) -> None:
    for job in jobs:
        for control in job.controls:
            if type(control) not in RULES:
                raise unknown_control(control.key)


class Controls:
    """Calls the rules of each job's controls, for one queue within one transaction."""

    def __init__(
        self,
        rules: Mapping[type[Control], type[Rule[Any]]],
        jobs: JobTable,
        kv: KeyValueTable,
        tasks: TaskTable,
    ) -> None:
        self._rule_types = rules
        self._rules: dict[type[Control], Rule[Any]] = {}
        self._jobs = jobs
        self._kv = kv
        self._tasks = tasks

    def preload(self, jobs: Sequence[Job]) -> None:
        """Read at one go what these jobs' rules would ask for one by one."""
        for rule, uses in self._by_rule(jobs).items():
            rule.preload([control for control, _ in uses])

    def prepare_claim(self, jobs: Sequence[Job]) -> None:
        self.preload(jobs)
        for rule, uses in self._by_rule(jobs).items():
            rule.prepare_claim(uses)

    def admit(self, job_id: str, controls: Sequence[Control]) -> str | None:
        """Returns the id of a stored job that makes this one a duplicate, if there is one."""
        for control in controls:
            if other := self._rule(control).admit(control, job_id):
                return other
        return None

    def absorb(self, job: NewJob) -> str | None:
        """Returns the id of a stored job that has taken this one's body, if one has."""
        others = (self._rule(control).absorb(control, job) for control in job.controls)
        return next(filter(None, others), None)

    def absorbed(self, jobs: Sequence[Job]) -> None:
        self.preload(jobs)
        for job in jobs:
            for control in decode_controls(job.controls):
                self._rule(control).absorbed(control, job)
        self.save([job for job in jobs if job.state == "delayed"])

    def stored(self, jobs: Sequence[Job]) -> None:
        self.preload(jobs)
        changed = []
        for job in jobs:
            state = job.state
            for control in decode_controls(job.controls):
                self._rule(control).stored(control, job)
            if job.state != state:
                changed.append(job)
        self._jobs.save(changed)

    def expedited(self, jobs: Sequence[Job]) -> None:
        """Save jobs that an operator has made due now."""
        self.preload(jobs)
        for job in jobs:
            for control in decode_controls(job.controls):
                self._rule(control).expedited(control, job)
        self.save(jobs)

    def start(self, job: Job) -> bool:
        """Take what the job needs in order to run. If it is held back, it takes nothing."""
        controls = decode_controls(job.controls)
        if self.pauses.parks(job) or any(
            self._rule(each).hold_back(each, job) for each in controls
        ):
            return False
        for control in controls:
            self._rule(control).start(control, job)
        return True

    def repeat(self, jobs: Sequence[Job]) -> list[Job]:
        """Their claim never reached its worker. Returns those that no control has ended since."""
        self.preload(jobs)
        for job in jobs:
            for control in decode_controls(job.controls):
                self._rule(control).repeated(control, job)
        self.save([job for job in jobs if job.state != "running"])
        return [job for job in jobs if job.state == "running"]

    @cached_property
    def pauses(self) -> PauseRule:
        return PauseRule(self._jobs, self._kv, self._tasks, self.save)

    def save(self, jobs: Sequence[Job]) -> None:
        """Save jobs, and do what their changes of state mean for the others."""
        self.preload(jobs)
        to_wake: Counter[str] = Counter()
        for job, from_state in self._jobs.save(jobs):
            for control in decode_controls(job.controls):
                self._rule(control).moved(control, job, from_state, to_wake)
        self._wake(to_wake)
        if cancelled := [job for job in jobs if job.state == "cancelled" and job.history]:
            JournalTable(self._jobs.transaction, self._jobs.queue).add_cancellations(cancelled)

    def forget(self, failed: Sequence[Job]) -> None:
        """Call it before failed jobs are removed."""
        to_wake: Counter[str] = Counter()
        for job in failed:
            for control in decode_controls(job.controls):
                self._rule(control).forget(control, job, to_wake)
        self._wake(to_wake)

    def run_timers(self) -> None:
        sql = "SELECT term FROM forj_timers WHERE queue = ? AND due_at <= ? ORDER BY due_at LIMIT 1"
        budget = CHUNK_SIZE
        while budget > 0 and (due := self._jobs.read(sql, self._jobs.now)):
            self._jobs.write("DELETE FROM forj_timers WHERE queue = ? AND term = ?", due[0][0])
            control = decode_control(due[0][0])
            budget -= max(self._rule(control).on_timer(control, budget), 1)

    def next_timer_in(self) -> int | None:
        return self._jobs.next_due_in("forj_timers")

    def task_named(self, name: str) -> Task:
        control = decode_control(name)
        return self._rule(control).task(control)

    def finish_task(self, name: str, again_in: int | None) -> int | None:
        """Returns when the task is due again, which its control may overrule."""
        if " " in name:  # any other task, since a stored control has no space
            return again_in
        control = decode_control(name)
        return self._rule(control).finish_task(control, again_in)

    def _wake(self, counts: Mapping[str, int]) -> None:
        for key, count in counts.items():
            self._rule(control_with_key(key)).wake(key, count)

    def _rule(self, control: Control) -> Rule[Any]:
        kind = type(control)
        if kind not in self._rules:
            rule_type = self._rule_types.get(kind, UnknownRule)
            self._rules[kind] = rule_type(self._jobs, self._kv, self._tasks, self.save)
        return self._rules[kind]

    def _by_rule(self, jobs: Sequence[Job]) -> Mapping[Rule[Any], list[tuple[Control, Job]]]:
        uses = defaultdict(list)
        for job in jobs:
            for control in decode_controls(job.controls):
                uses[self._rule(control)].append((control, job))
        return uses
