"""Plain messages: publish JSON to a named queue, receive it, and acknowledge it.

Messages are stored as jobs are. Each consumer group is a physical queue, a visibility timeout is a
lease, and a dead letter is a failed job. From the top down:

    blocking, asynchronous, base     the two clients, and what they share
    actions                          the clients' methods as tools, for `call`
    subscription, sync_subscription  consuming in the background
    consumers, deliveries, notifier  claiming messages, settling them, and waiting for more
    broker                           operations on a whole queue
    catalog, groups                  a queue's settings; one group's physical queue
    envelopes, values                a message's stored form; what the clients return
"""

from forj.messages.asynchronous import Messages
from forj.messages.blocking import SyncMessages
from forj.messages.subscription import Subscription
from forj.messages.sync_subscription import SyncSubscription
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
