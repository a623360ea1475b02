"""How an app's workers on this host are. It asks them, and no store."""

from collections.abc import Sequence
from typing import Any

from forj.core.errors import ConfigError
from forj.core.manifest import App
from forj.core.text import suggest
from forj.worker.health.reports import ANSWER_TIMEOUT, host_reports, verdict


def check_health(
    app: App, queues: Sequence[str] = (), timeout: float = ANSWER_TIMEOUT
) -> dict[str, Any]:
    """With `queues`, each must have a worker here, and the workers of others do not count."""
    known = [queue.name for queue in app.queues]
    for name in queues:
        if name not in known:
            raise ConfigError(f'unknown queue "{name}"; {suggest(name, known)}')
    reports = host_reports(app, timeout)
    if queues:  # a process that does not answer may be anyone's
        reports = [r for r in reports if not r["queues"] or set(r["queues"]) & set(queues)]
    return {**verdict(reports, queues), "processes": reports}
