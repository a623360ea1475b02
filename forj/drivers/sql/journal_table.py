"""The journals of a queue's jobs, within one transaction. `lua/lib/journal.lua` does the same."""

from collections import defaultdict
from collections.abc import Sequence

from forj.drivers.protocol.journal import Awaited, JournalEntry, NewEntry
from forj.drivers.protocol.rules import CALL, CANCELLATION
from forj.drivers.sql.database import QueueRows, Transaction
from forj.drivers.sql.transitions import Job

_LENGTHS = (
    "SELECT seq, (SELECT coalesce(max(number), 0) FROM forj_journal WHERE seq = job.seq) "
    "FROM forj_jobs AS job WHERE seq {}"
)


def _stored_key(job: Job, key: str) -> str:
    """With the job in it, so that one look-up serves the keys of many jobs."""
    return f"{job.seq} {key}"


class JournalTable(QueueRows):
    def __init__(self, transaction: Transaction, queue: str) -> None:
        super().__init__(transaction, queue)
        self.lengths: dict[int, int] = {}  # by `seq`
        self._keys: set[str] = set()

    def preload(self, jobs: Sequence[Job], keys: Sequence[tuple[Job, str]] = ()) -> None:
        """Call it first, with the keys that `has` and `add` will be given."""
        if jobs:
            among, values = self.transaction.among([job.seq for job in jobs])
            self.lengths |= dict(self.transaction.query(_LENGTHS.format(among), values))
        wanted = {_stored_key(job, key) for job, key in keys if self.lengths[job.seq]}
        sql = "SELECT key FROM forj_journal WHERE queue = ? AND key {}"
        self._keys.update(key for (key,) in self.transaction.look_up(sql, self.queue, wanted))

    def has(self, job: Job, key: str) -> bool:
        return _stored_key(job, key) in self._keys

    def add(self, job: Job, entry: NewEntry, *, is_urgent: bool = False) -> None:
        key = _stored_key(job, entry.key)
        if key not in self._keys:
            self._keys.add(key)
            self.lengths[job.seq] += 1
            row = (job.seq, self.lengths[job.seq], self.queue, key, self.now, int(is_urgent))
            sql = "INSERT INTO forj_journal VALUES (?, ?, ?, ?, ?, ?, ?)"
            self.transaction.execute(sql, (*row, entry.text))

    def erase(self, job: Job, key: str) -> None:
        sql = "UPDATE forj_journal SET text = '' WHERE queue = ? AND key = ?"
        self.write(sql, _stored_key(job, key))

    def entries(self, jobs: Sequence[Job], after: int, limit: int) -> dict[int, list[JournalEntry]]:
        """By `seq`."""
        found = defaultdict(list)
        if seqs := [job.seq for job in jobs if self.lengths[job.seq] > after]:
            among, values = self.transaction.among(seqs)
            rows = self.transaction.query(
                "SELECT seq, number, added_at, key, text FROM forj_journal "
                f"WHERE seq {among} AND number > ? AND number <= ?",
                (*values, after, after + limit),
            )
            for seq, number, at, key, text in sorted(rows):
                found[seq].append(JournalEntry(number, at, key.partition(" ")[2], text))
        return found

    def wake_if_overtaken(self, suspended: Sequence[tuple[Job, Awaited]]) -> None:
        """What these jobs have just begun to wait for may have come while they ran."""
        self.preload([job for job, _ in suspended])
        sql = "SELECT max(is_urgent) FROM forj_journal WHERE seq = ? AND number > ?"
        for job, awaited in suspended:
            length = self.lengths[job.seq]
            has_news = length > awaited.seen
            is_urgent = has_news and self.transaction.query(sql, (job.seq, awaited.seen))[0][0]
            job.wake_if_ready(length, bool(is_urgent), self.now)

    def add_cancellations(self, jobs: Sequence[Job]) -> None:
        """Each task has its own copy of the calls, since its job may be removed before it runs."""
        among, values = self.transaction.among([job.seq for job in jobs])
        sql = f"SELECT seq, text FROM forj_journal WHERE seq {among} AND key LIKE ?"
        calls = defaultdict(list)
        for seq, text in self.transaction.query(sql, (*values, f"% {CALL}%")):
            calls[seq].append(text)
        for job in jobs:
            if job.seq in calls:
                name, texts = f"{CANCELLATION}{self.now} {job.id}", "\n".join(calls[job.seq])
                sql = "INSERT INTO forj_chores VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
                self.write(sql, name, self.now, job.state, b"{}", texts.encode())
