"""Says when a queue cannot be shared, which is the commonest surprise with a job queue."""

from collections.abc import Iterable

from forj.core.manifest import App
from forj.queues.settings import QueueSettings

_LIMITS = {
    "memory": (
        "in-process (memory://): no other process sees these jobs, and they end with this one. "
        "So an empty answer about it means nothing. "
        "To share a queue, set {variable} to a redis:// or postgresql:// URL, or to a "
        "sqlite:// one on one host."
    ),
    "sqlite": (
        "local to this host (SQLite): only processes on this machine see these jobs. "
        "To share a queue between hosts, set {variable} to a redis:// or postgresql:// URL."
    ),
}


def reach_notices(app: App, queues: Iterable[QueueSettings]) -> list[str]:
    by_driver: dict[str, list[str]] = {}
    for queue in queues:
        by_driver.setdefault(queue.url.driver, []).append(queue.name)
    variable = f"{app.variable_prefix}QUEUE_URL"
    notices = []
    for driver, names in by_driver.items():
        if driver in _LIMITS:
            subject = (
                f"queue {names[0]} is" if len(names) == 1 else f"queues {', '.join(names)} are"
            )
            notices.append(f"The {subject} {_LIMITS[driver].format(variable=variable)}")
    return notices
