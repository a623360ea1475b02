"""SQL for someone at a console, which works even when the handlers cannot be imported."""

from dataclasses import replace
from functools import partial
from typing import Any

from forj.core.manifest import App, JobSpec
from forj.ops.masks import masks_of
from forj.query.run import Query, require_engine
from forj.query.views import list_tables
from forj.queues.manager import QueueManager
from forj.worker.wiring.registry import Registry

__all__ = ["ask", "require_engine", "tables"]

MOST_ROWS = 500
_TIMEOUT = "30s"
_MEMORY_MIB = 256


def ask(manager: QueueManager, registry: Registry[Any] | None, sql: str) -> dict[str, Any]:
    """Run a query. Returns what `query --json` prints, but with at most MOST_ROWS rows."""
    payload_type, masks = partial(_payload_type, registry), masks_of(manager.settings.app)
    found = Query(manager, payload_type, masks, sql, [], None, _TIMEOUT, _MEMORY_MIB).run()
    return replace(found, rows=found.rows[:MOST_ROWS]).as_json() | {"row_count": found.row_count}


def tables(app: App, registry: Registry[Any] | None) -> dict[str, dict[str, str]]:
    """The type of each column, by table and column."""
    found: dict[str, dict[str, str]] = {}
    for row in list_tables(app, partial(_payload_type, registry)).rows:
        found.setdefault(row["table"], {})[row["column"]] = row["type"]
    return found


def _payload_type(registry: Registry[Any] | None, job: JobSpec) -> object:
    """With no types, a payload is JSON text."""
    return registry.jobs_by_name[job.name].payload if registry else Any
