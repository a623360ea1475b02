"""The built-in SQL tables, and their columns."""

from collections.abc import Mapping
from typing import Any, TypeAlias

# An Arrow type's alias, or "json", "decimal", "timestamp"; or ("list", T), ("map", T), or
# ("struct", {name: T}).
Type: TypeAlias = str | tuple[str, Any]
Columns: TypeAlias = Mapping[str, Type]

_PLACE: Columns = {"shard_id": "string", "tenant": "string"}

TABLES: Mapping[str, Columns] = {
    "jobs": {
        **_PLACE,
        "id": "string",
        "priority": "uint8",
        "enqueue_time_ms": "int64",
        "payload": "string",
        "status_kind": "string",
        "status_changed_at_ms": "int64",
        "task_group": "string",
        "current_attempt": "uint32",
        "next_attempt_starts_after_ms": "int64",
        "metadata": ("map", "string"),
        "name": "string",
        "error": "string",
        "result": "string",
    },
    "attempts": {
        **_PLACE,
        "task_group": "string",
        "job_id": "string",
        "name": "string",
        "attempt": "uint32",
        "outcome": "string",
        "worker": "string",
        "started_at_ms": "int64",
        "ended_at_ms": "int64",
        "duration_ms": "int64",
        "error": "string",
        "traceback": "string",
    },
    "tasks": {
        **_PLACE,
        "task_group": "string",
        "start_time_ms": "int64",
        "priority": "uint8",
        "job_id": "string",
        "attempt": "uint32",
        "variant_type": "string",
    },
    "floating_refresh_tasks": {
        "shard_id": "string",
        "task_group": "string",
        "tenant": "string",
        "queue_key": "string",
        "task_id": "string",
        "not_before_ms": "int64",
        "current_max_concurrency": "uint32",
        "last_refreshed_at_ms": "int64",
    },
    "queues": {
        **_PLACE,
        "queue_name": "string",
        "entry_type": "string",
        "task_id": "string",
        "job_id": "string",
        "priority": "uint8",
        "timestamp_ms": "int64",
    },
    "tenant_counts": {**_PLACE, "status_kind": "string", "cnt": "int64"},
    "queue_counts": {**_PLACE, "queue_name": "string", "holders": "int64", "requesters": "int64"},
    "workers": {
        "shard_id": "string",
        "task_group": "string",
        "name": "string",
        "host": "string",
        "pid": "int64",
        "slots": "int64",
        "slots_in_use": "int64",
        "stopping": "bool",
        "started_at_ms": "int64",
        "last_seen_at_ms": "int64",
    },
}
