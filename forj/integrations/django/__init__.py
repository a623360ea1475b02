"""forj in a Django project: `on_commit`, and `TaskBackend` for Django's own tasks API.

List this in `INSTALLED_APPS`, for the outbox table.
"""

from typing import TYPE_CHECKING, Any, TypeVar, overload

from django.apps import apps as registry  # `apps` is this package's own module
from django.db import DEFAULT_DB_ALIAS, transaction

from forj.client.handles import SyncHandle
from forj.client.outbox.outgoing import prepare
from forj.client.steps import Step
from forj.client.workflows.batch_handles import SyncBatchHandle
from forj.client.workflows.batches import Batch, SyncBatch
from forj.client.workflows.chains import Chain, SyncChain
from forj.integrations.django.apps import has_task_backend
from forj.integrations.django.commits import (
    ADD_OUTBOX,
    send_in_test_case,
    warn_once,
    write_to_outbox,
)

if TYPE_CHECKING:
    from forj.integrations.django.task_backend.backend import TaskBackend as TaskBackend
else:

    def __getattr__(name: str) -> object:
        """`TaskBackend` loads on first use, since it needs Django 6 or the backport."""
        if name != "TaskBackend":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from forj.integrations.django.task_backend.backend import TaskBackend

        return TaskBackend


__all__ = ["on_commit"]

R = TypeVar("R")

_NO_OUTBOX = (
    f"on_commit has no outbox, so a crash or an outage after a commit loses the job; {ADD_OUTBOX}"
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
    """Dispatch a job, a chain or a batch if the transaction commits; with none open, at once.

    It is written to the outbox table in that transaction, and sent right after the commit. If that
    fails, a worker sends it. The table needs "forj.integrations.django" in `INSTALLED_APPS`.
    Without it, a crash or an outage just after the commit loses the job.

    Example:
        ```python
        with transaction.atomic():
            user = User.objects.create_user(name)
            on_commit(jobs.accounts_welcome.step(Welcome(user_id=user.pk)))
        ```

    Args:
        step: `jobs.<job>.step(payload)`, or a chain or a batch that has not been dispatched.
        using: The alias of the database whose transaction this is.
        robust: Matters only without the outbox table: log a failure to dispatch, and go on.

    Returns:
        A blocking handle. It has its id at once, and finds its job once it is sent.
    """
    outgoing, alias = prepare(step, is_async=False), using or DEFAULT_DB_ALIAS
    if send_in_test_case(outgoing, alias):
        transaction.on_commit(lambda: None, using=alias)  # for a test that counts its callbacks
    elif not registry.is_installed(__name__):
        warn_once(_NO_OUTBOX)
        transaction.on_commit(outgoing.dispatch, using=alias, robust=robust)
    else:
        if outgoing.app.django is None:
            warn_once(_NO_SWEEP.format(app=outgoing.app.name))
        # With no transaction open, this opens one, so that a batch's rows are stored all or none.
        with transaction.atomic(alias, savepoint=False):
            transaction.on_commit(write_to_outbox(outgoing, alias), using=alias)
    return outgoing.handle


# An app that is not installed cannot add a system check in time. This shows at start-up instead,
# unless the task backend is there, whose own check says the same.
if registry.apps_ready and not registry.is_installed(__name__) and not has_task_backend():
    warn_once(_NO_OUTBOX)
