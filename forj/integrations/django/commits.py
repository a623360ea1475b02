"""Ties a dispatch to the commit of Django's transactions, for `on_commit` and for tasks."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from django.db import connections, transaction

from forj.client.outbox.outgoing import Outgoing, leaving_failures_to_workers, send_committed
from forj.client.transactions import following

APP = "forj.integrations.django"
ADD_OUTBOX = f'add "{APP}" to INSTALLED_APPS, and run `manage.py migrate`'

log = logging.getLogger("forj")


def send_in_test_case(outgoing: Outgoing, alias: str) -> bool:
    """Under the harness, in a `TestCase`, dispatch now and return True.

    Such a test never commits. The harness takes the job back if its `atomic` block rolls back.
    """
    connection = connections[alias]
    if not any(map(is_test_case, connection.atomic_blocks)):
        return False
    harness = following(outgoing.manager)
    if harness is None:
        return False
    with harness.recording(harness.join(connection)):
        outgoing.dispatch()
    return True


def is_test_case(block: Any) -> bool:
    """Whether an `atomic` block is the one that a `TestCase` or pytest-django has opened."""
    return bool(getattr(block, "_from_testcase", False))


def write_to_outbox(outgoing: Outgoing, alias: str) -> Callable[[], bool]:
    """Insert the rows. Returns what sends them, and says whether they were committed."""
    from forj.integrations.django.table import DjangoTable  # models cannot load before this app

    table = DjangoTable(alias)
    table.insert(outgoing.rows())

    def send() -> bool:
        committed = [entry.id for entry in outgoing.entries]
        with leaving_failures_to_workers():
            committed = table.existing(committed)
            table.delete(send_committed([outgoing], committed))
        return bool(committed)

    return send


class AfterCommits:
    """Calls `action` once the transactions of all these databases have committed."""

    def __init__(self, aliases: Sequence[str], action: Callable[[], object]) -> None:
        self._remaining = len(aliases)
        self.action = action
        for alias in aliases:
            # In manual transaction management, Django takes a callback only inside `atomic`.
            with transaction.atomic(alias, savepoint=False):
                transaction.on_commit(self, using=alias)

    def __call__(self) -> None:
        self._remaining -= 1
        if self._remaining == 0:
            self.action()


@cache
def warn_once(warning: str) -> None:
    log.warning("%s", warning)
