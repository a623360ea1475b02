"""The physical queues that share a store with an app's own, such as those that it once had."""

from collections.abc import Iterator
from dataclasses import replace

from forj.drivers.protocol.rules import MESSAGES
from forj.queues.manager import QueueManager
from forj.queues.store import Store, with_retries


def other_queues(manager: QueueManager) -> Iterator[tuple[Store, str]]:
    queues = manager.queues()
    served = {(queue.store.url, queue.physical_name) for queue in queues}
    for url, store in {queue.store.url: queue.store for queue in queues}.items():
        for name in with_retries(store.driver.queues):
            if (url, name) not in served and not name.startswith(MESSAGES):
                yield store, name


def with_former_queues(manager: QueueManager) -> QueueManager:
    """A manager that also has the queues that the app no longer declares, by physical name."""
    queues = dict(manager.settings.queues)
    any_queue = next(iter(queues.values()))
    for store, name in other_queues(manager):
        if name.rpartition(".")[0] == manager.settings.app.name:
            key = f"{name} at {store.url}" if name in queues else name
            queues[key] = replace(any_queue, url=store.url, physical_name=name)
    return manager.with_settings(replace(manager.settings, queues=queues))
