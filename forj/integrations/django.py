"""Dispatch from Django code, once its transaction has committed."""

from typing import TypeVar

from django.db import transaction

from forj.client.dispatch import Dispatch, new_job
from forj.client.handles import SyncHandle
from forj.client.options import Terms
from forj.client.steps import Step, check_step

__all__ = ["on_commit"]

R = TypeVar("R")


def on_commit(step: Step[R], *, using: str | None = None, robust: bool = False) -> SyncHandle[R]:
    """Dispatch `step` when the transaction on the database `using` commits; with none, at once.

    A rollback dispatches nothing. With `robust`, a failure to dispatch is logged and not raised.
    The handle has its id at once, and finds its job after the commit.
    """
    kind, draft = check_step(step, "what on_commit takes")._kind, step._job
    # Made anew, because a step ignores `unique` and this job belongs to no chain or batch.
    terms = Terms(draft.header, draft.priority, draft.delay, draft.at)
    job = new_job(kind, terms, kind.types.payload.decode(draft.payload))
    dispatch = Dispatch(kind, [job])
    handle: SyncHandle[R] = SyncHandle(kind, dispatch.queue, job.id)

    def dispatch_job() -> None:
        handle.id, handle.duplicate = dispatch.send()[-1]

    transaction.on_commit(dispatch_job, using=using, robust=robust)
    return handle
