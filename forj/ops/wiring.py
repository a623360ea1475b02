"""Each job's policy, and what only its imported handler can tell: types and providers."""

import json
from typing import Any

from forj.core.durations import format_duration
from forj.core.limits import Concurrency, LimitSpec, Rate, Unique
from forj.core.manifest import App, JobSpec
from forj.ops.schemas import job_schemas
from forj.worker.registry import Registry


def describe_wiring(app: App, registry: Registry[Any] | None) -> list[dict[str, Any]]:
    """Without a registry, `payload`, `result` and `providers` are None."""
    jobs: dict[str, dict[str, Any]] = {
        job.name: {
            "name": job.name,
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


def _policy(job: JobSpec) -> dict[str, list[str]]:
    backoff, timeout = job.backoff, job.timeout
    pauses = f"{format_duration(backoff.initial)}, times {backoff.factor:g}"
    return {
        "retries": [str(job.retries)],
        "backoff": [f"{pauses}, up to {format_duration(backoff.maximum)}"] if job.retries else [],
        "timeout": [
            "the worker's" if timeout is None else format_duration(timeout) if timeout else "none"
        ],
        "priority": [str(job.priority)],
        "unique": [_unique(job.unique)] if job.unique else [],
        "limits": [f"{limit.key}: {_allowance(limit)}" for limit in job.limits],
        "schedule": [str(job.schedule)] if job.schedule else [],
        "aliases": list(job.aliases),
    }


def _unique(unique: Unique) -> str:
    lasts = f"for {format_duration(unique.window)}" if unique.window else "until it ends"
    return f"by {', '.join(unique.by) or 'the payload'}, {lasts}"


def _allowance(limit: LimitSpec) -> str:
    if isinstance(limit, Concurrency):
        return f"{limit.limit:,} at once"
    if isinstance(limit, Rate):
        return f"{limit.limit:,} per {format_duration(limit.per)}"
    return f"{limit.default:,} at once, set anew every {format_duration(limit.every)}"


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
    if choices := schema.get("anyOf") or schema.get("oneOf"):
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
