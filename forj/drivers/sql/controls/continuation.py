"""Records a continuation when a step of a chain, a batch or a workflow ends."""

from collections import Counter

from forj.core.controls.continuation import Continues
from forj.core.records import ENDED_STATES, State
from forj.drivers.protocol.tasks import continuation_name
from forj.drivers.sql.controls.rule import Rule
from forj.drivers.sql.transitions import Job


class ContinuationRule(Rule[Continues]):
    def moved(self, control: Continues, job: Job, from_state: State, to_wake: Counter[str]) -> None:
        if job.state in ENDED_STATES:
            last_line = job.history[:-1].rpartition("\n")[2].encode()
            # The task has its own copy of the header and the result, so retention may take the job.
            self.write(
                "INSERT INTO forj_chores SELECT ?, ?, ?, ?, header, coalesce(?, result) "
                "FROM forj_bodies WHERE seq = ? ON CONFLICT DO NOTHING",
                continuation_name(job.state, job.id, job.history, self.now),
                self.now,
                job.state,
                None if job.state == "succeeded" else last_line,
                job.seq,
            )
