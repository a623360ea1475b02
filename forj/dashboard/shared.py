"""Where the processes that serve one dashboard tell each other things: in the app's own stores.

Each entry is a small key-value entry that expires.
"""

from forj.drivers.urls import StoreUrl
from forj.ops.store_files import is_absent
from forj.queues.manager import Queue, QueueManager


def shared_key(kind: str, name: str) -> str:
    return f"dashboard/{kind}/{name}"


def meeting_places(manager: QueueManager) -> list[Queue]:
    """The first queue of each store. A SQLite file is not created just for this."""
    first: dict[StoreUrl, Queue] = {}
    for queue in manager.queues():
        first.setdefault(queue.settings.url, queue)
    return [queue for url, queue in first.items() if not is_absent(url)]
