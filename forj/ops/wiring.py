"""Each job's policy, and what only its imported handler can tell: types and providers."""

import json
from typing import Any

from forj.core.controls import describe_limit
from forj.core.controls.debounce import DebounceKey
from forj.core.controls.unique import UniqueKey
from forj.core.durations import format_duration
from forj.core.manifest import App, JobSpec
from forj.core.schedules import Schedule
from forj.ops.schemas import job_schemas
from forj.worker.wiring.registry import Registry


def describe_wiring(app: App, registry: Registry[Any] | None) -> list[dict[str, Any]]:
    """Without a registry, `payload`, `result` and `providers` are None."""
    jobs: dict[str, dict[str, Any]] = {
        job.name: {
            "name": job.name,
            "attribute": job.attribute,
            "queue": job.queue,
            "handler": job.handler,
            "policy": _policy(job),
            **dict.fromkeys(("payload", "result", "providers")),
        }
        for job in app.jobs
    }
    if registry:
        scopes = {provider.source: provider.scope for provider in registry.providers}
        for name, schemas in job_schemas(registry).items():
            entry = registry.jobs_by_name[name]
            jobs[name] |= {role: _shape(schema) for role, schema in schemas.items()}
            jobs[name]["providers"] = [{"source": s, "scope": scopes[s]} for s in entry.needs]
            jobs[name]["policy"]["permanent"] = [error.__name__ for error in entry.permanent]
    return list(jobs.values())


def describe_hooks(registry: Registry[Any] | None) -> dict[str, list[str]]:
    """The functions that every job passes through, by their kind, in the order of their calls."""
    if registry is None:
        return {}
    entries = {
        "on_dispatch": registry.dispatch_hooks,
        "middleware": registry.middleware,
        "on_outcome": registry.outcome_hooks,
    }
    return {kind: [entry.source for entry in found] for kind, found in entries.items() if found}


def _policy(job: JobSpec) -> dict[str, list[str]]:
    timeout = "the worker's"
    if job.timeout is not None:
        timeout = format_duration(job.timeout) if job.timeout else "none"
    backoff = job.backoff
    pauses = f"{format_duration(backoff.initial)}, times {backoff.factor:g}"
    return {
        "retries": [str(job.retries)],
        "backoff": [f"{pauses}, up to {format_duration(backoff.maximum)}"] if job.retries else [],
        "timeout": [timeout],
        "priority": [str(job.priority)],
        "unique": [UniqueKey.describe(job.unique)] if job.unique else [],
        "debounce": [DebounceKey.describe(job.debounce)] if job.debounce else [],
        "expires": [f"{format_duration(job.expires)} after it falls due"] if job.expires else [],
        "limits": [f"{limit.key}: {describe_limit(limit)}" for limit in job.limits],
        "schedule": [_schedule(schedule) for schedule in job.schedules],
        "aliases": list(job.aliases),
        "steps": [str(step) for step in job.workflow.steps] if job.workflow else [],
        "signals": list(job.workflow.signals) if job.workflow else [],
    }


def _schedule(schedule: Schedule) -> str:
    return f"{schedule}, catch_up={schedule.catch_up!r}, overlap={schedule.overlap}"


def _shape(schema: Any) -> dict[str, Any]:
    if isinstance(schema, str):  # the reason that there can be none
        return {"type": schema, "fields": [], "schema": None}
    top = schema.get("$defs", {}).get(_referred(schema), schema)
    fields = [
        {"name": name, "type": _type(field), "is_required": name in top.get("required", ())}
        for name, field in top.get("properties", {}).items()
    ]
    return {"type": top.get("title") or _type(schema), "fields": fields, "schema": schema}


def _referred(schema: dict[str, Any]) -> str:
    return str(schema.get("$ref", "").rpartition("/")[2])


def _type(schema: Any) -> str:
    if not isinstance(schema, dict):
        return "any"
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        return " | ".join(map(_type, choices))
    if "enum" in schema or "const" in schema:
        values = schema.get("enum") or [schema.get("const")]
        return " | ".join(json.dumps(value, ensure_ascii=False, default=str) for value in values)
    if "prefixItems" in schema:
        return f"tuple[{', '.join(map(_type, schema['prefixItems']))}]"
    if schema.get("type") == "array":
        return f"list[{_type(schema.get('items'))}]"
    if "keys" in schema:
        return f"map[{_type(schema['keys'])}, {_type(schema['additionalProperties'])}]"
    name = _referred(schema) or schema.get("format") or schema.get("type", "any")
    return "secret" if name == "password" else str(name)
