"""Pausing and resuming one tenant."""

from collections.abc import Sequence

from forj.core.bounds import check_key
from forj.core.errors import ForjError
from forj.queues.manager import Queue
from forj.queues.store import with_retries
from forj.queues.waits import read_paused_tenants

MOST_PAUSED = 1_000  # in one queue, since every claim reads their list


def set_tenant_paused(queues: Sequence[Queue], tenant: str, is_paused: bool) -> list[str]:
    """Returns the names of the queues in which that was a change. If one refuses, none changes."""
    check_key(tenant, "the tenant")
    changing = []
    for queue in queues:
        paused = read_paused_tenants(queue)
        if (tenant in paused) == is_paused:
            continue
        if is_paused and len(paused) >= MOST_PAUSED:
            raise ForjError(
                f'nothing was paused: the queue "{queue.name}" already has {MOST_PAUSED:,} paused '
                "tenants, which is the most; resume one, or pause the whole queue"
            )
        changing.append(queue)
    for queue in changing:
        with_retries(queue.jobs.set_paused, tenant, is_paused)
    return [queue.name for queue in changing]
