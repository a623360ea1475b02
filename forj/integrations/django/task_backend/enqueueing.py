"""Stores a task: at once, or else when the transactions that are open have committed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.apps import apps
from django.db import connections, transaction

from forj.client.outbox.outgoing import Outgoing
from forj.integrations.django.commits import (
    ADD_OUTBOX,
    APP,
    AfterCommits,
    is_test_case,
    send_in_test_case,
    warn_once,
    write_to_outbox,
)

NO_OUTBOX = (
    "there is no outbox, so a crash or an outage just after a commit loses the tasks that were "
    "enqueued in that transaction"
)


@dataclass(frozen=True)
class _Pending:
    """A task that waits for a commit."""

    result: Any
    send: Callable[[], bool]
    on_enqueued: Callable[[], None]

    def __call__(self) -> None:
        if self.send():
            self.on_enqueued()


def open_transactions() -> list[str]:
    """The aliases of the databases on which this thread is in a transaction."""
    aliases = []
    for connection in connections.all(initialized_only=True):
        is_manual = connection.connection is not None and not connection.autocommit
        # With no `atomic` block Django may never report the commit, so only a sweep is sure to.
        if connection.in_atomic_block or (is_manual and _has_outbox(connection.alias)):
            aliases.append(connection.alias)
    return aliases


def enqueue_on_commit(
    outgoing: Outgoing, aliases: list[str], result: Any, on_enqueued: Callable[[], None]
) -> None:
    # A test case opens a transaction on each of its databases, so prefer the application's own.
    own = (a for a in aliases if not all(map(is_test_case, connections[a].atomic_blocks)))
    if send_in_test_case(outgoing, next(own, aliases[0])):
        on_enqueued()
        return

    def dispatch() -> bool:
        outgoing.dispatch()
        return True

    if alias := next(filter(_has_outbox, aliases), None):
        with transaction.atomic(alias, savepoint=False):
            send = write_to_outbox(outgoing, alias)
    else:
        warn_once(f"{NO_OUTBOX}; {ADD_OUTBOX}")
        send = dispatch
    AfterCommits(aliases, _Pending(result, send, on_enqueued))


def pending_result(result_id: str) -> Any:
    """The result of a task that this thread has enqueued and not yet committed, or None."""
    for connection in connections.all(initialized_only=True):
        for _, callback, *_ in connection.run_on_commit:
            pending = callback.action if isinstance(callback, AfterCommits) else None
            if isinstance(pending, _Pending) and pending.result.id == result_id:
                return pending.result
    return None


def _has_outbox(alias: str) -> bool:
    """The table may be missing though the app is installed, as when a migration enqueues."""
    if not apps.is_installed(APP):
        return False
    from forj.integrations.django.table import is_usable

    return is_usable(alias)
