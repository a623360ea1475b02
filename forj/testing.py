"""For tests that call a handler directly. The generated `harness` runs jobs as a worker would."""

import time
from collections.abc import Mapping

from forj.core.bounds import check_count, check_key, check_metadata, check_retries
from forj.core.context import Context, set_deadline
from forj.core.durations import Duration, to_seconds
from forj.core.records import Header

__all__ = ["context"]


def context(
    *,
    id: str = "test-job",
    name: str = "test:job",
    queue: str = "default",
    attempt: int = 1,
    retries: int | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, str] | None = None,
    timeout: Duration | None = None,
    cancelled: bool = False,
) -> Context:
    """A `Context` with these values. Without `retries`, the attempt is the job's last.

    `timeout` only sets `deadline`, that far from now.
    """
    attempt = check_count(attempt, "attempt", 1, 10**9)
    header = Header(
        name=name,
        retries=attempt - 1 if retries is None else check_retries(retries),
        tenant=None if tenant is None else check_key(tenant, "tenant"),
        metadata={} if metadata is None else check_metadata(metadata),
    )
    made = Context(check_key(id, "id"), name, queue, attempt, header)
    made.cancelled = cancelled
    if timeout is not None and (seconds := to_seconds(timeout, "timeout")):
        set_deadline(made, time.time() + seconds)
    return made
