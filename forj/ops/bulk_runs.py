"""A bulk action that outlasts a web request: it is counted, confirmed, and then carried out.

A thread does the work, and the run's state is a key-value entry of one of its queues. So any
process of a dashboard can show it, and since each change is a compare-and-swap, of two clicks only
one counts. If the process dies, the entry grows old, and anyone may take the run up again.
"""

import json
import logging
import re
import secrets
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal, TypeAlias

from forj.core.errors import ForjError, InvalidOption
from forj.core.records import Status, compact_json
from forj.drivers.protocol.kv import Swap
from forj.ops import bulk
from forj.ops.bulk import Action, Selection, Survey
from forj.ops.filters import JobFilter
from forj.ops.reading import Place
from forj.queues.manager import QueueManager
from forj.queues.store import with_retries

log = logging.getLogger("forj")

Stage: TypeAlias = Literal["counting", "asking", "working", "stopped", "done"]

LIFETIME = 86_400_000  # of the entry, from its last change
SILENCE = 60_000  # after which the thread is taken for dead
_QUICK = 1.0  # a request waits this long for the thread, so that a small run needs no progress page


@dataclass(frozen=True)
class RunState:
    selection: Selection
    back: str  # the page that it was asked for on
    unreachable: dict[str, str]  # the queues that it leaves out, and why
    stage: Stage = "counting"
    survey: Survey | None = None  # None until the count is complete
    progress: int = 0  # the jobs that have been counted; or, once it is confirmed, changed
    error: str | None = None  # why it has stopped, unless someone asked
    thread: str = ""  # names the one that may go on
    changed_at: int = 0

    def encode(self) -> str:
        return compact_json(asdict(self))

    @classmethod
    def decode(cls, text: str) -> "RunState":
        stored = json.loads(text)
        wanted = stored["selection"]["wanted"]
        wanted["status"] = wanted["status"] and Status(wanted["status"])
        wanted["metadata"] = wanted["metadata"] and tuple(wanted["metadata"])
        stored["selection"] = Selection(**stored["selection"] | {"wanted": JobFilter(**wanted)})
        stored["survey"] = stored["survey"] and Survey(*stored["survey"])
        return cls(**stored)


class _Superseded(Exception):
    """Someone has stopped the run, or given it to another thread."""


class BulkRun:
    def __init__(self, manager: QueueManager, home: str, id: str) -> None:
        if not re.fullmatch("[0-9a-f]{32}", id):
            raise InvalidOption("the id of a bulk action has 32 hex digits")
        self.home, self.id = home, id
        self._manager = manager
        self._kv = manager.queue(home).kv
        self._key = f"bulk/{id}"

    @classmethod
    def propose(
        cls,
        manager: QueueManager,
        action: Action,
        wanted: JobFilter,
        picked: Sequence[Place],
        back: str,
    ) -> "BulkRun":
        """Begin to count. No job changes until `go_on` is called."""
        names = dict.fromkeys(name for name, _ in picked)
        queues = list(map(manager.queue, names)) or manager.queues(wanted.queue)
        selection, unreachable = bulk.select(queues, action, wanted, picked)
        home, now = next(iter(selection.moments.items()))
        run, thread = cls(manager, home, secrets.token_hex(16)), secrets.token_hex(8)
        state = RunState(selection, back, unreachable, thread=thread, changed_at=now)
        with_retries(run._kv.swap, Swap(run._key, None, state.encode(), LIFETIME))
        run._spawn(state)
        return run

    def state(self) -> RunState | None:
        """None once it has been forgotten."""
        text, now = with_retries(self._kv.get, self._key)
        return None if text is None else _as_of(text, now)

    def go_on(self, stage: str) -> None:
        """Confirm the run, or take it up again; unless it has left the stage that was shown."""
        thread = secrets.token_hex(8)

        def take(state: RunState) -> RunState:
            if state.stage != stage or stage not in ("asking", "stopped"):
                return state
            following: Stage = "working" if state.survey else "counting"
            return replace(state, stage=following, thread=thread, error=None)

        state = self._update(take)
        if state and state.thread == thread:
            self._spawn(state)

    def stop(self) -> None:
        """The thread ends once it has finished its chunk."""
        self._update(lambda state: replace(state, stage="stopped") if _is_busy(state) else state)

    def _spawn(self, state: RunState) -> None:
        thread = threading.Thread(target=self._work, args=[state], name="forj-bulk", daemon=True)
        thread.start()
        thread.join(_QUICK)

    def _work(self, began: RunState) -> None:
        def advance(change: Callable[[RunState], RunState], changed: int = 0) -> None:
            def if_ours(state: RunState) -> RunState:
                state = replace(state, progress=state.progress + changed)  # whoever has it now
                return change(state) if state.thread == began.thread else state

            state = self._update(if_ours, is_heartbeat=True)
            if state is None or state.thread != began.thread or not _is_busy(state):
                raise _Superseded

        def report(found: int) -> None:
            advance(lambda state: replace(state, progress=found))

        try:
            if began.survey is None:
                survey = bulk.survey(self._manager, began.selection, report)
                advance(lambda state: replace(state, stage="asking", survey=survey, progress=0))
            else:
                for changed in bulk.apply(self._manager, began.selection):
                    advance(lambda state: state, changed)
                advance(lambda state: replace(state, stage="done"))
        except _Superseded:
            pass
        except Exception as error:
            reason = (
                str(error) if isinstance(error, ForjError) else "the server's log has the cause"
            )
            log.exception("a bulk action has stopped")
            with suppress(ForjError, _Superseded):  # then its silence will tell
                advance(lambda state: replace(state, stage="stopped", error=reason))

    def _update(
        self, change: Callable[[RunState], RunState], *, is_heartbeat: bool = False
    ) -> RunState | None:
        while True:
            text, now = with_retries(self._kv.get, self._key)
            if text is None:
                return None
            old = RunState.decode(text) if is_heartbeat else _as_of(text, now)
            new = change(old)
            if new is old:
                return old
            swap = Swap(self._key, text, replace(new, changed_at=now).encode(), LIFETIME)
            # If its reply was lost, the repeated swap is refused although the first has counted.
            if (
                with_retries(self._kv.swap, swap)
                or with_retries(self._kv.get, self._key).value == swap.new
            ):
                return new


def _is_busy(state: RunState) -> bool:
    return state.stage in ("counting", "working")


def _as_of(text: str, now: int) -> RunState:
    state = RunState.decode(text)
    if _is_busy(state) and now - state.changed_at > SILENCE:
        return replace(
            state, stage="stopped", error="the process that was doing it has gone silent"
        )
    return state
