"""What a client imports. A job's tenant tells the hook how to misbehave."""

import os

import forj
from tracker.journal import note


@forj.on_dispatch
def track(job: forj.Dispatching) -> None:
    if job.tenant == "refused" or (job.tenant == "fragile" and job.parent_metadata):
        raise LookupError("no request")
    note("dispatch", pid=os.getpid(), **vars(job))
    job.metadata["root"] = job.parent_metadata.get("root", job.id)
    if job.tenant == "numeric":
        job.metadata["count"] = 1  # type: ignore[assignment]
