"""Asks whether this build could resume a stored workflow, going by its journal."""

from collections.abc import Iterator, Sequence
from typing import Any

from forj.core.errors import InvalidOption, InvalidPayload, WorkflowError
from forj.core.manifest import ANY_KEY, App, JobSpec, StepSpec
from forj.core.records import JobRecord, Status
from forj.drivers.protocol.journal import Journals, Read
from forj.drivers.protocol.rules import CHUNK_SIZE, FEWEST_READ
from forj.queues.journals.entries import Call
from forj.queues.journals.history import History
from forj.queues.store import with_retries
from forj.worker.wiring.registry import Registry

_READ_AT_ONCE = CHUNK_SIZE // FEWEST_READ


def workflow_problems(
    journals: Journals, app: App, registry: Registry[Any], records: Sequence[JobRecord]
) -> dict[str, str]:
    """By id, for those that have one. A plain job counts too: it may have been a workflow."""
    specs = {record.id: app.jobs_by_name[record.header.name] for record in records}
    problems = {}
    for job_id, history in _histories(journals, list(specs)):
        if isinstance(history, WorkflowError):
            problems[job_id] = str(history)
        elif problem := next(_problems(history, specs[job_id], app, registry), None):
            problems[job_id] = problem
    return problems


def _histories(journals: Journals, ids: list[str]) -> Iterator[tuple[str, History | WorkflowError]]:
    for start in range(0, len(ids), _READ_AT_ONCE):
        unread = {job_id: History() for job_id in ids[start : start + _READ_AT_ONCE]}
        while unread:
            reads = [Read(job_id, history.length) for job_id, history in unread.items()]
            for (job_id, _), page in zip(reads, with_retries(journals.read, reads), strict=True):
                try:
                    # One that has been removed since its last page has nothing left to check.
                    if not page.length:
                        del unread[job_id]
                    elif unread[job_id].add_page(page):
                        yield job_id, unread.pop(job_id)
                except WorkflowError as error:
                    del unread[job_id]
                    yield job_id, error


def _problems(history: History, spec: JobSpec, app: App, registry: Registry[Any]) -> Iterator[str]:
    if spec.workflow is None:
        yield "it was begun as a workflow, and its handler no longer takes a flow"
        return
    steps, calls = spec.workflow.steps, history.calls.values()
    made: dict[StepSpec, None] = {}
    for call in calls:
        named = {step.key: step for step in steps if call.name in (step.name, *step.aliases)}
        # A key that is computed may also be None.
        if step := named.get(call.key) or named.get(ANY_KEY):
            made[step] = None
            yield from _differences(call, step, app)
        elif call.kind != "added":
            yield f"it has begun the step {call}, which this build lacks"
        elif not call.is_taken:
            yield f"it has skipped the steps of flow.added({call}), and this build lacks that guard"
        elif call.name not in spec.workflow.additions:
            yield f"it has begun the steps of flow.added({call}), which this build lacks"
    yield from _passed_steps(steps, list(made))
    try:
        for signal in history.signals.values():
            registry.jobs_by_name[spec.name].types.signal(signal.name).decode(signal.value.encode())
    except (InvalidOption, InvalidPayload) as error:
        yield f"it holds a signal that cannot be read: {error}"
    for call in calls:
        yield from _unreadable_results(history, call, app, registry)


def _differences(call: Call, step: StepSpec, app: App) -> Iterator[str]:
    if call.kind != step.kind:
        yield f"the step {call} was a flow.{call.kind}, and is now a flow.{step.kind}"
    if step.collects not in (None, call.collects):
        yield f"the step {call} was begun with return_exceptions={call.collects}"
    for name, _, _ in call.jobs:
        job = app.jobs_by_name.get(name)
        if job is None:
            yield f'the step {call} ran "{name}", and no handler has that name or alias'
        elif step.jobs and job.name not in step.jobs:
            yield f'the step {call} ran "{name}", and now runs "{step.jobs[0]}"'


def _passed_steps(steps: Sequence[StepSpec], made: list[StepSpec]) -> Iterator[str]:
    """The steps that this build puts before one that the workflow has begun."""
    by_label = {step.label: step for step in steps}
    for step in made:
        earlier = by_label.get(step.follows or "")
        while earlier and earlier.kind == "added":
            earlier = by_label.get(earlier.follows or "")
        if earlier and earlier not in made:
            yield f'it has reached "{step.label}" without "{earlier.label}", which would run late'


def _unreadable_results(
    history: History, call: Call, app: App, registry: Registry[Any]
) -> Iterator[str]:
    for (_, name, _), ending in zip(call.steps(), history.answers(call), strict=True):
        if ending and ending.status is Status.Succeeded:
            codec = registry.jobs_by_name[app.job(name).name].types.result
            try:
                codec.decode(ending.result.encode() or b"null")
            except InvalidPayload as error:
                yield f"the stored result of the step {call} cannot be read: {error}"
