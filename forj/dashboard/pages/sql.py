"""The read-only SQL console."""

import time
from typing import Any

from starlette.responses import Response

from forj.core.errors import ConfigError, InvalidOption, QueryError, QueueUnavailable
from forj.dashboard.formats import without_flags
from forj.dashboard.visit import Visit
from forj.ops import console
from forj.worker.wiring.registry import Registry


def page(visit: Visit) -> Response:
    registry, broken = _registry(visit)
    # A query is in the address, so that Back and reload work. One too long for that is posted.
    text = (visit.form.get("sql") or visit.get("sql") or "").replace("\r\n", "\n")
    # Another site's link may fill the query in, but must not make the stores work.
    is_foreign = visit.request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    code, found, error, missing, began = 200, None, None, None, time.monotonic()
    try:
        console.require_engine()
    except ConfigError as lack:
        missing = str(lack)
    if text.strip() and not missing and not is_foreign:
        try:
            found = console.ask(visit.manager, registry, text)
        except (QueryError, InvalidOption, QueueUnavailable) as refusal:
            code = 503 if isinstance(refusal, QueueUnavailable) else 400
            error = without_flags(str(refusal))
    return visit.render(
        "sql",
        code,
        text=text,
        found=found,
        seconds=time.monotonic() - began,
        error=error,
        missing=missing,
        form_page=None,  # sending a query again does no harm
        broken=broken,
        tables=console.tables(visit.manager.settings.app, registry),
    )


def _registry(visit: Visit) -> tuple[Registry[Any] | None, str | None]:
    """The registry; or None, and the reason that the handlers cannot be imported."""
    try:
        return visit.load_registry(), None
    except ConfigError as error:
        return None, str(error)
