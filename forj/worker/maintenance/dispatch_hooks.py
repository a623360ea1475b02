"""Shows `@forj.on_dispatch` hooks the jobs that a worker makes: ticks, and chains' later steps."""

import logging
from collections.abc import Mapping

from forj.client.hooks import call_hooks, has_dispatch_hooks
from forj.client.kinds import JobKind
from forj.drivers.protocol.jobs import NewJob

log = logging.getLogger("forj.worker")


def announce_in_worker(kind: JobKind, job: NewJob, parent_metadata: Mapping[str, str]) -> NewJob:
    """No caller could hear of a hook's error, so it is logged, and the job is stored as it was."""
    if not has_dispatch_hooks(kind):
        return job
    try:
        return call_hooks(kind, job, parent_metadata)
    except (Exception, SystemExit):
        message = "an on_dispatch hook failed for %s (job %s), which is dispatched all the same"
        log.exception(message, kind.spec.name, job.id)
        return job
