"""Unique and debounced jobs on Postgres, where an application's open transaction may hold a key."""

from collections.abc import Sequence

from forj.core.controls.debounce import DebounceKey
from forj.core.controls.unique import UniqueKey
from forj.drivers.postgres.push import NO_WAITING, USUAL_WAITING
from forj.drivers.sql.controls.debounce import DebounceRule
from forj.drivers.sql.controls.rule import C, Rule
from forj.drivers.sql.controls.unique import UniqueRule
from forj.drivers.sql.transitions import Job

_PINNED_PAUSE = 250  # how long a pinned job waits before it tries again to start


class _PinnedRule(Rule[C]):
    """A transaction that dispatched a duplicate pins the stored job, by locking its row.

    If that job started before the commit, it would not see what the transaction has written.
    """

    _pinned: frozenset[int] = frozenset()

    def prepare_claim(self, candidates: Sequence[tuple[C, Job]]) -> None:
        """Find the pinned jobs, and lock the others so that they are not pinned as they start."""
        if seqs := [job.seq for _, job in candidates]:
            sql = "SELECT seq FROM forj.jobs WHERE seq = ANY(?) FOR UPDATE SKIP LOCKED"
            locked = {seq for (seq,) in self.transaction.query(sql, (seqs,))}
            self._pinned = frozenset(seqs) - locked

    def hold_back(self, control: C, job: Job) -> bool:
        if super().hold_back(control, job):
            return True
        if job.seq not in self._pinned:
            return False
        job.postpone(self.now + _PINNED_PAUSE)
        return True


class PostgresUniqueRule(_PinnedRule[UniqueKey], UniqueRule):
    def take_key(self, control: UniqueKey, job_id: str) -> str:
        self.transaction.execute(*NO_WAITING)
        sql = "SELECT forj.take_key(?, ?, ?, ?, ?)"
        ((holder,),) = self.read(sql, control.key, job_id, control.window, self.now)
        self.transaction.execute(*USUAL_WAITING)
        self.kv.known[control.key] = holder or job_id
        return str(holder or job_id)

    def prepare_claim(self, candidates: Sequence[tuple[UniqueKey, Job]]) -> None:
        super().prepare_claim([(control, job) for control, job in candidates if not control.window])


class PostgresDebounceRule(_PinnedRule[DebounceKey], DebounceRule):
    def expedited(self, control: DebounceKey, job: Job) -> None:
        # An open transaction may have the key's entry, and workers must not wait behind that.
        self.transaction.execute(*NO_WAITING)
        super().expedited(control, job)
        self.transaction.execute(*USUAL_WAITING)

    def prepare_claim(self, candidates: Sequence[tuple[DebounceKey, Job]]) -> None:
        super().prepare_claim(candidates)
        # A dispatch may have committed since the entries were read. Now that none can, read again.
        for control, _ in candidates:
            self.kv.known.pop(control.key, None)
        self.preload([control for control, _ in candidates])
