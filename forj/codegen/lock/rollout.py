"""Looks backwards: finds what this build could store that older workers cannot read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from forj.codegen.diagnostics import Site
from forj.codegen.lock.breaks import Sites, as_payload_is_read
from forj.codegen.lock.compatibility import mismatches, with_former_names
from forj.codegen.lock.values import Schema
from forj.codegen.source.files import digest
from forj.codegen.source.lock_file import Lock, LockedApp, LockedJob


@dataclass(frozen=True)
class Note:
    """A change that is safe, but needs workers deployed first. It fails nothing."""

    site: Site
    message: str

    def __str__(self) -> str:
        return f"{self.site}: note: deploy workers before producers: {self.message}"


def rollout_notes(locks: list[Lock], current: Lock, sites: Sites) -> list[Note]:
    notes = []
    for key, app in current.items():
        for old in (lock[key] for lock in locks if key in lock):
            for name, job in app.jobs.items():
                notes += [Note(sites[app.name, name], each) for each in _news(name, job, old)]
    return list(dict.fromkeys(notes))


def with_history(locks: list[Lock], current: Lock) -> Lock:
    """The current lock, with what earlier ones add: revisions, former names and retired guards."""
    carried = {}
    for key, app in current.items():
        apps = [lock[key] for lock in locks if key in lock]
        jobs = {
            name: _carried(job, [old for each in apps for old in _formerly(name, job, each)])
            for name, job in app.jobs.items()
        }
        carried[key] = replace(app, jobs=jobs)
    return carried


def _carried(job: LockedJob, before: list[LockedJob]) -> LockedJob:
    job = replace(
        job,
        payload=with_former_names(job.payload, (old.payload for old in before)),
        result=with_former_names(job.result, (old.result for old in before)),
        results=job.results and with_former_names(job.results, (o.results or {} for o in before)),
    )
    revision = max((old.revision + _is_newer(job, old) for old in before), default=0)
    workflow = job.workflow
    if workflow:
        known = [old.workflow for old in before if old.workflow]
        names = {name for old in known for name in (*old.additions, *old.retired)}
        signals = {
            name: with_former_names(schema, (old.signals.get(name, {}) for old in known))
            for name, schema in workflow.signals.items()
        }
        workflow = replace(workflow, signals=signals, retired=sorted(names - workflow.additions))
    revision_of = _digest(job.payload) if revision else ""
    return replace(job, revision=revision, revision_of=revision_of, workflow=workflow)


def _is_newer(job: LockedJob, old: LockedJob) -> bool:
    is_merged = old.revision_of not in ("", _digest(old.payload))
    return is_merged or any(_payload_news(job, old))


def _digest(schema: Schema) -> str:
    return digest(json.dumps(schema, sort_keys=True).encode())[:8]


def _formerly(name: str, job: LockedJob, old: LockedApp) -> list[LockedJob]:
    return [old.jobs[each] for each in (name, *job.aliases) if each in old.jobs]


def _news(name: str, job: LockedJob, app: LockedApp) -> Iterator[str]:
    if name not in app.current_names:
        yield f'old workers do not know the job "{name}"'
        return
    old = app.jobs[app.current_names[name]]
    if job.queue not in app.queues:
        yield f'old workers do not serve the queue "{job.queue}", where "{name}" now goes'
    yield from (f'in "{name}", {news}' for news in _payload_news(job, old))
    known = old.workflow.signals if old.workflow else {}
    for signal, schema in job.workflow.signals.items() if job.workflow else ():
        if signal not in known:
            yield f'old workers do not know the signal "{signal}" of "{name}"'
            continue
        for news in _unreadable("value", schema, known[signal]):
            yield f'in the signal "{signal}" of "{name}", {news}'


def _payload_news(job: LockedJob, old: LockedJob) -> Iterator[str]:
    return _unreadable("payload", as_payload_is_read(job.payload, old.payload), old.payload)


def _unreadable(what: str, written: Schema, read: Schema) -> Iterator[str]:
    if written == read:
        return
    refused = _unfit_paths(written, read)
    for path in refused:
        yield f"old workers may refuse {what}{path}"
    for path in _unfit_paths(written, _closed(read)):
        if path not in refused:
            yield f"old workers would drop {what}{path}"


def _unfit_paths(written: Schema, read: Schema) -> list[str]:
    """A renamed field is left out, since it shows as one that is dropped."""
    return list(dict.fromkeys(each.path for each in mismatches(written, read, with_renames=False)))


def _closed(schema: Any) -> Any:
    """The schema, as if each model that ignores unknown fields forbade them."""
    if isinstance(schema, list):
        return [_closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: _closed(value) for key, value in schema.items()}
    is_model = schema.get("type") == "object" and "properties" in schema
    return {"additionalProperties": False} | closed if is_model else closed
