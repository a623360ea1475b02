"""For tests that call a handler directly. The generated `harness` runs jobs as a worker would."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from forj.core.bounds import check_count, check_key, check_metadata, check_retries
from forj.core.context import Context, current_context, set_deadline
from forj.core.durations import Duration, to_seconds
from forj.core.records import Header

__all__ = ["as_current", "context"]


def context(
    *,
    id: str = "test-job",
    name: str = "test:job",
    queue: str = "default",
    attempt: int = 1,
    retries: int | None = None,
    tenant: str | None = None,
    metadata: Mapping[str, str] | None = None,
    payload: object = None,
    parent_id: str | None = None,
    timeout: Duration | None = None,
    cancelled: bool = False,
) -> Context:
    """Build a `forj.Context`, to call a handler directly from a test.

    Example:
        ```python
        await send_welcome(welcome, forj.testing.context(attempt=2), FakeMailer())
        ```

    Args:
        id: The job's id.
        name: The job's name.
        queue: The name of its queue.
        attempt: The number of this attempt, counted from 1.
        retries: The job's retries. By default there are none left, so this attempt is the last.
        tenant: As given at dispatch.
        metadata: As given at dispatch.
        payload: What `ctx.payload` gives.
        parent_id: The id of the job that dispatched it.
        timeout: Sets `deadline`, this far from now. Nothing enforces it.
        cancelled: Whether the handler has been asked to stop.

    Raises:
        InvalidOption: A value is one that no worker could give.
    """
    attempt = check_count(attempt, "attempt", 1, 10**9)
    header = Header(
        name=name,
        retries=attempt - 1 if retries is None else check_retries(retries),
        tenant=None if tenant is None else check_key(tenant, "tenant"),
        metadata={} if metadata is None else check_metadata(metadata),
        parent_id=None if parent_id is None else check_key(parent_id, "parent_id"),
    )
    made = Context(check_key(id, "id"), name, queue, attempt, header)
    made.payload = payload
    made.cancelled = cancelled
    seconds = 0 if timeout is None else to_seconds(timeout, "timeout")
    if seconds:
        set_deadline(made, time.time() + seconds)
    return made


@contextmanager
def as_current(ctx: Context) -> Iterator[Context]:
    """Make `forj.current()` return this context, for the length of the block.

    Example:
        ```python
        with forj.testing.as_current(forj.testing.context(tenant="acme")):
            assert current_tenant() == "acme"
        ```
    """
    token = current_context.set(ctx)
    try:
        yield ctx
    finally:
        current_context.reset(token)
