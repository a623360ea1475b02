"""Follows the failures that a handler is given, to tell which steps a retry may run again.

Once the handler has begun another call after a failure, such as a refund, it has acted on it. That
failure then stays, and so do those of the steps that ran beside it.
"""

from collections.abc import Iterator
from typing import TypeVar

from forj.queues.journals.entries import Call

E = TypeVar("E", bound=Exception)


class Failures:
    """Calls are known by their entries' keys."""

    def __init__(self) -> None:
        # By `id`, since the handler's own exceptions, which are looked up here, may have no hash.
        self._given: dict[int, tuple[Exception, Call]] = {}
        self._fresh: list[Call] = []  # whose steps' failures it was given since it began a call
        self._cut_short: list[Call] = []  # which it has stopped waiting for since the first of them
        self._acted_on: dict[str, tuple[Call, Call]] = {}  # each, and the call that came next
        self._stages: dict[str, int] = {}  # how many it had acted on when it began each call
        self._last_answered: Call | None = None

    def begin_handler(self) -> None:
        self._fresh.clear()
        self._cut_short.clear()
        self._acted_on.clear()

    def note_call(self, key: str, call: Call) -> None:
        self._acted_on |= {failed.entry_key: (failed, call) for failed in self._fresh}
        self._fresh.clear()
        self._cut_short.clear()
        self._stages[key] = len(self._acted_on)

    def note_answer(self, call: Call, *, has_failed_steps: bool = False) -> None:
        self._last_answered = call
        if has_failed_steps:
            self._fresh.append(call)

    def note_unanswered(self, call: Call) -> None:
        """A call that is dropped for no failure, such as the loser of a race, is never retried."""
        if self._fresh and call.jobs:
            self._cut_short.append(call)

    def give(self, error: E, call: Call) -> E:
        self._given[id(error)] = error, call
        return error

    def is_given(self, error: BaseException) -> bool:
        """Whether each replay would be given this exception again, or one in this group."""
        group = BaseExceptionGroup("", [error])  # since it may be one itself, of any depth
        return group.subgroup(lambda each: id(each) in self._given) is not None

    def to_retry(self, error: BaseException) -> list[str]:
        """The calls that the handler has failed of, and those that it waited for beside them."""
        blamed = {call.entry_key for call in (*self._behind(error), self._last_answered) if call}
        fresh = [call.entry_key for call in self._fresh]
        stage = min(
            (self._stages[key] for key in fresh if key in blamed), default=len(self._acted_on)
        )
        keys = dict.fromkeys([*fresh, *(call.entry_key for call in self._cut_short)])
        return [key for key in keys if self._stages[key] >= stage]

    def why_repeated(self, error: BaseException) -> str | None:
        """For a retried workflow that has failed again: what no retry can change, and the fix."""
        if self.to_retry(error) and not self._is_acted_on(error):
            return None
        behind = list(self._behind(error))
        if behind and behind[0].kind == "wait":
            return (
                f"the retry did not wait for the signal {behind[0]} again, since a wait that has "
                "timed out stays so; dispatch a new workflow"
            )
        keys = [call.entry_key for call in behind if call.entry_key in self._acted_on]
        if not self._acted_on:
            return None
        failed, following = self._acted_on[keys[0] if keys else list(self._acted_on)[-1]]
        return (
            f"the retry did not run the step {failed} again, since the handler went on to "
            f"{following} after its failure, and that may have undone earlier steps; dispatch a "
            "new workflow, and make no call after a failure that a retry should mend"
        )

    def _is_acted_on(self, error: BaseException) -> bool:
        given = self._given.get(id(error))
        return given is not None and given[1].entry_key in self._acted_on

    def _behind(self, error: BaseException) -> Iterator[Call]:
        """The calls whose failures an exception is, holds or was raised for, the nearest first."""
        pending, seen = [error], set()
        while pending:
            each = pending.pop()
            if id(each) in seen:
                continue
            seen.add(id(each))
            if given := self._given.get(id(each)):
                yield given[1]
            pending += (link for link in (each.__context__, each.__cause__) if link is not None)
            if isinstance(each, BaseExceptionGroup):
                pending += reversed(each.exceptions)
