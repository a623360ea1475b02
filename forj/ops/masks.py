"""Secret masking for operators' commands.

It gets each job's types from the generated client, which imports them without the handlers of
other jobs.
"""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from forj.client.kinds import JobTypes
from forj.core.manifest import App, JobSpec
from forj.core.masking.finders import Masks, Role

if TYPE_CHECKING:
    from forj.core.serialization.codec import Codec


def masks_of(app: App) -> Masks:
    return Masks(app, partial(_codec, app))


def types_of(app: App, job: JobSpec) -> JobTypes:
    if app.django:
        from forj.worker.wiring.django import set_up

        set_up(app.django)
    types: JobTypes = getattr(import_module(app.wiring).SyncJobs(), job.attribute)._kind.types
    return types


def _codec(app: App, job: JobSpec, role: Role) -> "Codec":
    types = types_of(app, job)
    return types.payload if role == "payload" else types.result
