"""Plain messages on the jobs' engine: a consumer group is a queue, a visibility timeout a lease."""

from forj.messages.asynchronous import Messages
from forj.messages.blocking import SyncMessages
from forj.messages.subscription import Subscription
from forj.messages.threaded import SyncSubscription
from forj.messages.values import GroupStats, QueueMessage, QueueStats

__all__ = [
    "GroupStats",
    "Messages",
    "QueueMessage",
    "QueueStats",
    "Subscription",
    "SyncMessages",
    "SyncSubscription",
]
