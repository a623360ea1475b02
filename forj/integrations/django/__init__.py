"""Dispatch from Django code, together with its transaction. List this in `INSTALLED_APPS`."""

import logging
from functools import cache
from typing import Any, TypeVar, overload

from django.apps import apps as registry  # `apps` is this package's own module
from django.db import DEFAULT_DB_ALIAS, transaction

from forj.client.batches import Batch, SyncBatch, SyncBatchHandle
from forj.client.chains import Chain, SyncChain
from forj.client.handles import SyncHandle
from forj.client.outbox.outgoing import (
    Outgoing,
    leaving_failures_to_workers,
    prepare,
    send_committed,
)
from forj.client.steps import Step

__all__ = ["on_commit"]

log = logging.getLogger("forj")

R = TypeVar("R")

_NO_OUTBOX = (
    "on_commit has no outbox, so a crash or an outage after a commit loses the job; add "
    '"forj.integrations.django" to INSTALLED_APPS, and run `manage.py migrate`'
)
_NO_SWEEP = (
    'the workers of "{app}" do not sweep the outbox, so a job that its producer cannot send will '
    'wait there; add django = "<settings module>" to the app\'s table in pyproject.toml, and run '
    "`forj generate`"
)


@overload
def on_commit(
    step: Step[R] | Chain[R] | SyncChain[R], *, using: str | None = None, robust: bool = False
) -> SyncHandle[R]: ...
@overload
def on_commit(
    step: Batch | SyncBatch, *, using: str | None = None, robust: bool = False
) -> SyncBatchHandle: ...
def on_commit(step: object, *, using: str | None = None, robust: bool = False) -> Any:
    """Dispatch a step, a chain or a batch if the transaction commits; with none open, at once.

    It is written to the outbox table in that transaction, and sent right after the commit. If that
    fails, a worker sends it. The handle has its id at once, and finds its job once it is sent.

    Args:
        step: `jobs.<job>.step(payload)`, or a chain or a batch that has not been dispatched.
        using: The alias of the database whose transaction this is.
        robust: Matters only without the outbox table: log a failure to dispatch, and go on.
    """
    outgoing = prepare(step, is_async=False)
    if not registry.is_installed(__name__):
        _warn_once(_NO_OUTBOX)
        transaction.on_commit(outgoing.dispatch, using=using, robust=robust)
        return outgoing.handle
    if outgoing.app.django is None:
        _warn_once(_NO_SWEEP.format(app=outgoing.app.name))
    _write(outgoing, using or DEFAULT_DB_ALIAS)
    return outgoing.handle


def _write(outgoing: Outgoing, alias: str) -> None:
    from forj.integrations.django.table import DjangoTable  # models cannot load before this app

    table, rows = DjangoTable(alias), outgoing.rows()

    def send() -> None:
        with leaving_failures_to_workers():
            committed = table.existing([parcel.id for parcel in outgoing.parcels])
            table.delete(send_committed([outgoing], committed))

    # With no transaction open, this is one: a batch's rows are stored all or none.
    with transaction.atomic(alias, savepoint=False):
        table.insert(rows)
        transaction.on_commit(send, using=alias)


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)


# An app that is not installed cannot add a system check in time. This shows at start-up instead.
if registry.apps_ready and not registry.is_installed(__name__):
    _warn_once(_NO_OUTBOX)
