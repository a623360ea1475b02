"""An app's message queues, as its operators see them."""

from contextlib import suppress
from typing import Any

from forj.core.durations import Duration
from forj.core.errors import ConfigError
from forj.messages import QueueMessage, QueueStats, SyncMessages
from forj.queues.settings import Settings


def messages_of(settings: Settings, visibility_timeout: Duration = 30) -> SyncMessages:
    client = SyncMessages(app=settings.app.name, visibility_timeout=visibility_timeout)
    client._settings = settings  # those of the app's root, whatever the working directory
    return client


def message_queues(settings: Settings) -> list[QueueStats]:
    if settings.url is None:
        return []
    client, found = messages_of(settings), []
    for name in client.list_queues():
        with suppress(ConfigError):  # it has just been deleted
            found.append(client.queue_stats(name))
    return found


def describe_message_queues(settings: Settings) -> list[dict[str, Any]]:
    """Each message queue, with the same keys as `queues.describe_queue` gives a job queue."""
    return [
        {
            "queue": stats.queue,
            "kind": "messages",
            "waiting": stats.depth,
            "scheduled": stats.delayed,
            "running": stats.in_flight,
            "failed": stats.dead,
            "paused": False,
            "paused_tenants": [],
            "oldest_waiting_s": stats.oldest_waiting_s,
            "broker": str(settings.url),
            "workers": [],
            "consumers": stats.consumers,
            "is_unattended": False,
        }
        for stats in message_queues(settings)
    ]


def next_messages(
    settings: Settings, queue: str, group: str | None, count: int
) -> list[QueueMessage[Any]]:
    """With their secrets masked."""
    client = messages_of(settings)
    return client._broker.peek(client._address(queue, group), count, dead=False, masks=True)
