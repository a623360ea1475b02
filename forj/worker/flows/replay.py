"""Matches a handler's calls with those in its journal, by name, and adds the new ones.

Nothing here waits or stores. What is new is left in `unsaved`, for the `Recorder`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any, NamedTuple, NoReturn, TypeVar
from uuid import UUID

from forj.client.controls import controls_of
from forj.client.dispatch import new_id, new_job
from forj.client.flows.api import Key
from forj.client.kinds import JobKind
from forj.client.options import ResolvedOptions
from forj.client.steps import Step, as_step, check_step
from forj.client.tracing import with_trace_context
from forj.core.bounds import MAX_WORKFLOW_CALLS, MAX_WORKFLOW_STEPS, check_key
from forj.core.context import Context, Suspended, raise_if_suspended
from forj.core.durations import Duration, format_duration, to_millis, to_seconds
from forj.core.errors import (
    ConfigError,
    InvalidOption,
    InvalidPayload,
    JobCancelled,
    JobFailed,
    WorkflowError,
)
from forj.core.quoting import quoted
from forj.core.records import Header, Status
from forj.core.signals import Signal
from forj.drivers.protocol.jobs import NewJob
from forj.drivers.protocol.journal import NewEntry
from forj.queues.journals.entries import Call, call_key, took_entry, void_entry
from forj.queues.journals.history import Ending, History
from forj.worker.flows.failures import Failures

T = TypeVar("T")


class Unsaved(NamedTuple):
    """An entry, and the steps that it stands for."""

    entry: NewEntry
    call: Call
    steps: Sequence[tuple[JobKind, NewJob]] = ()
    is_retry: bool = False  # the steps have been dispatched before, and have failed


class Replay:
    def __init__(
        self, context: Context, kind: JobKind, kind_named: Callable[[str], JobKind]
    ) -> None:
        self.history = History()
        self.unsaved: list[Unsaved] = []
        self.broken_rule: WorkflowError | None = None
        self.may_be_newer = False  # whether that is a stored value which this build cannot read
        self.failures = Failures()
        self.visited: set[str] = set()
        self._context = context
        self._kind = kind
        self._kind_named = kind_named
        self._step_count: int | None = None

    def run(self, step: Step[Any], name: str | None, key: Key | None) -> Call:
        kind = self._checked(lambda: check_step(step, "what flow.run takes"))._kind
        names = (kind.declared.name, *kind.declared.aliases) if name is None else (name,)
        call, is_new = self._find(Call("run", names[0], self._key(key)), names)
        if is_new:
            return self._add_with_steps(call, [step])
        recorded = call.jobs[0][0]
        if not kind.is_named(recorded):
            self._refuse(
                f'the step {call} was a "{recorded}" job, and is now a "{kind.declared.name}"; '
                "give the new step a name of its own"
            )
        self._retry_if_stopped(call, [step])
        return call

    def gather(
        self, name: str, steps: Iterable[Step[Any]], key: Key | None, collects: bool
    ) -> Call:
        call, is_new = self._find(Call("gather", name, self._key(key), collects=collects))
        if is_new:
            return self._add_with_steps(call, steps)
        self._retry_if_stopped(call, steps)
        return call

    def sleep(self, name: str, duration: Duration, key: Key | None) -> Call:
        # Only a new call's duration is read: one that ends at a date is negative on a later replay.
        call, is_new = self._find(Call("sleep", name, self._key(key)))
        return self._add(replace(call, duration=self._millis(duration))) if is_new else call

    def wait(self, signal: Signal[Any], timeout: Duration | None, key: Key | None) -> Call:
        if not isinstance(signal, Signal):
            self._refuse(f"flow.wait takes a forj.Signal, not {quoted(signal)}")
        self._checked(lambda: self._kind.types.signal(signal.name))
        call, is_new = self._find(Call("wait", signal.name, self._key(key)))
        if not is_new:
            return call
        return self._add(call if timeout is None else replace(call, duration=self._millis(timeout)))

    def added(self, name: str, key: Key | None) -> Call:
        call, is_new = self._find(Call("added", name, self._key(key)))
        if not is_new:
            return call
        calls = self.history.calls
        # Some call lies further on. A guard does not count, since a retired one is never visited.
        is_past_here = len(self.visited) <= len(calls) and any(
            each.kind != "added" and key not in self.visited for key, each in calls.items()
        )
        return self._add(replace(call, is_taken=not is_past_here))

    def take_answer(self, call: Call) -> object:
        """Return, or raise, what a call that has ended came to."""
        if call.kind == "wait":
            return self._take_signal(call)
        steps = [
            (step_id, name, ending)
            for (step_id, name, _), ending in zip(
                call.steps(), self.history.answers(call), strict=True
            )
        ]
        failed = [
            (ending, step_id)
            for step_id, _, ending in steps
            if ending and ending.status is not Status.Succeeded
        ]
        self.failures.note_answer(call, has_failed_steps=bool(failed))
        if failed and not call.collects:
            raise self.failures.give(_failure(*min(failed)), call)
        answers = [self._answer_of(call, *step) for step in steps]
        return answers if call.kind == "gather" else next(iter(answers), None)

    def _take_signal(self, call: Call) -> object:
        self.failures.note_answer(call)
        signal = self.history.signal_for(call)
        if call.entry_key not in self.history.taken:
            self._record(Unsaved(took_entry(call, signal.key if signal else None), call))
        if signal is None:
            waited = format_duration((call.duration or 0) / 1_000)
            timeout = TimeoutError(f'no signal "{call.name}" came within {waited}')
            raise self.failures.give(timeout, call)
        codec = self._kind.types.signal(call.name)
        try:
            return codec.decode(signal.value.encode())
        except InvalidPayload as error:
            self.may_be_newer = True
            self._refuse(str(error))

    def _answer_of(self, call: Call, step_id: str, name: str, ending: Ending | None) -> object:
        assert ending is not None
        if ending.status is not Status.Succeeded:
            return self.failures.give(_failure(ending, step_id), call)
        try:
            return self._kind_named(name).types.result.decode(ending.result.encode() or b"null")
        except (ConfigError, InvalidPayload) as error:
            self.may_be_newer = True
            self._refuse(f"the stored result of the step {call} cannot be read: {error}")

    def _find(self, wanted: Call, names: Sequence[str] = ()) -> tuple[Call, bool]:
        """The recorded call of one of these names, or else `wanted`; and whether it is new."""
        if self.broken_rule:
            raise self.broken_rule
        raise_if_suspended(self._context)
        if self._context.cancelled:  # and so a `finally` block is at work
            raise Suspended
        self._checked(lambda: check_key(wanted.name, "a step's name"))
        keys = [call_key(name, wanted.key) for name in names or [wanted.name]]
        key = next((each for each in keys if each in self.history.calls), keys[0])
        if key in self.visited:
            fix = "give each call its own key=" if wanted.key is None else "each key must differ"
            self._refuse(f"the step name {wanted} is used twice in this workflow; {fix}")
        self.visited.add(key)
        self.failures.note_call(key, wanted)
        call = self.history.calls.get(key)
        if call and call.kind != wanted.kind:
            self._refuse(
                f"{call} was a flow.{call.kind}, and is now a flow.{wanted.kind}; "
                "give the new step a name of its own"
            )
        if not call and len(self.history.calls) >= MAX_WORKFLOW_CALLS:
            self._refuse(
                f"a workflow may make {MAX_WORKFLOW_CALLS:,} calls, and {wanted} is one more; "
                "use flow.gather, or dispatch a new workflow for the rest"
            )
        return call or wanted, call is None

    def _add_with_steps(self, call: Call, steps: Iterable[Step[Any]]) -> Call:
        if self._step_count is None:
            self._step_count = sum(each.size for each in self.history.calls.values())
        room = MAX_WORKFLOW_STEPS - self._step_count
        members = list(islice(steps, room + 1))
        if len(members) > room:
            self._refuse(
                f"a workflow may have {MAX_WORKFLOW_STEPS:,} steps, and {call} brings more; "
                "gather workflows that each take a part, or use a batch"
            )
        self._step_count += len(members)
        call = replace(call, id=new_id())
        jobs = self._jobs(call, list(enumerate(members, 1)))
        runs = groupby((kind.declared.name, kind.declared.queue) for kind, _ in jobs)
        return self._add(replace(call, jobs=[(*job, len(list(n))) for job, n in runs]), jobs)

    def _retry_if_stopped(self, call: Call, steps: Iterable[Step[Any]]) -> None:
        """The workflow failed because this call's steps did, and has been retried. So are they."""
        if call.entry_key not in self.history.stopped:
            return
        void, failed = [], []
        members = list(islice(steps, call.size + 1))
        for number, (step_id, _, _) in enumerate(call.steps(), 1):
            endings = self.history.endings(step_id)
            failures = [each.key for each in endings if each.status is not Status.Succeeded]
            void += failures
            if failures and len(failures) == len(endings):
                failed.append(number)
        if failed and len(members) != call.size:
            self._refuse(
                f"{call} had {call.size:,} steps, and now has another number, so its failed ones "
                "cannot be made again; retry those jobs instead"
            )
        jobs = self._jobs(call, [(number, members[number - 1]) for number in failed])
        self._record(Unsaved(void_entry(call, void), call, jobs, is_retry=True))

    def _jobs(self, call: Call, steps: list[tuple[int, Step[Any]]]) -> list[tuple[JobKind, NewJob]]:
        # The last item says whether a failure wakes the workflow at once.
        follow_up = {"flow": [self._context.queue, self._context.id, not call.collects]}
        kinds, jobs = [], []
        for number, step in steps:
            if not isinstance(step, Step):
                self._checked(lambda: check_step(step, "what flow.gather takes"))  # noqa: B023
            kinds.append(step._kind)
            jobs.append(as_step(self._with_tenant(step), call.step_id(number), follow_up))
        if self._own_lines and any(
            each.key in self._own_lines for j in jobs for each in j.controls
        ):
            self._refuse(
                f"the step {call} has the same Ordered key as its workflow, and would wait behind "
                "it for ever; give one of them another key"
            )
        return list(zip(kinds, with_trace_context(jobs), strict=True))

    @cached_property
    def _own_lines(self) -> set[str]:
        spec, context = self._kind.spec, self._context
        if not spec.limits:
            return set()
        header = Header(spec.name, tenant=context.tenant)
        controls = controls_of(spec, header, context.payload, is_step=True)
        return {control.key for control in controls if control.has_line}

    def _with_tenant(self, step: Step[Any]) -> NewJob:
        kind, job, tenant = step._kind, step._job, self._context.tenant
        if tenant is None or job.header.tenant is not None:
            return job
        # The keys of its limits have the tenant in them, so they are worked out again.
        options = ResolvedOptions(
            replace(job.header, tenant=tenant), job.priority, job.delay, job.at
        )
        return new_job(kind, options, kind.types.payload.decode(job.payload), is_step=True)

    def _add(self, call: Call, steps: Sequence[tuple[JobKind, NewJob]] = ()) -> Call:
        self._record(Unsaved(call.entry(), call, steps))
        return call

    def _record(self, unsaved: Unsaved) -> None:
        self.history.add_own(unsaved.entry)
        self.unsaved.append(unsaved)

    def _key(self, key: object) -> str | None:
        if key is None:
            return None
        if not isinstance(key, str | int | UUID):  # whose text might differ from run to run
            self._refuse(f"key= takes text, a whole number or a UUID, not {quoted(key)}")
        return self._checked(lambda: check_key(str(key), "key"))

    def _millis(self, duration: Duration) -> int:
        return self._checked(lambda: to_millis(to_seconds(duration, "a step's duration")))

    def _checked(self, compute: Callable[[], T]) -> T:
        try:
            return compute()
        except (InvalidOption, InvalidPayload) as error:
            self._refuse(str(error))

    def _refuse(self, problem: str) -> NoReturn:
        """No `except` in the handler may take a fault of the code for a step's failure."""
        self.broken_rule = self.broken_rule or WorkflowError(problem)
        raise self.broken_rule from None


def _failure(ending: Ending, step_id: str) -> JobFailed | JobCancelled:
    if ending.status is Status.Failed:
        return JobFailed(step_id, ending.error or "no error was recorded")
    return JobCancelled(
        f"job {step_id!r} was cancelled{f': {ending.error}' if ending.error else ''}"
    )
