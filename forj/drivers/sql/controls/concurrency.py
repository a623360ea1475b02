"""Concurrency limits."""

from collections import Counter

from forj.core.controls.concurrency import ConcurrencyLimit
from forj.core.records import State
from forj.drivers.sql.controls.limits import DeclaredSizeRule, SlotRule
from forj.drivers.sql.transitions import Job


class ConcurrencyRule(DeclaredSizeRule[ConcurrencyLimit], SlotRule[ConcurrencyLimit]):
    def moved(
        self, control: ConcurrencyLimit, job: Job, from_state: State, to_wake: Counter[str]
    ) -> None:
        if from_state == "running":
            self.revise(control, job)
        super().moved(control, job, from_state, to_wake)
