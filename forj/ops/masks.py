"""Masks for operators, from the generated client: it loads one job's types, and no registry."""

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from forj.core.manifest import App, JobSpec
from forj.core.masks import Masks, Role

if TYPE_CHECKING:
    from forj.core.codec import Codec


def masks_of(app: App) -> Masks:
    return Masks(app, partial(_codec, app))


def _codec(app: App, job: JobSpec, role: Role) -> "Codec":
    if app.django:
        from forj.worker.django import set_up

        set_up(app.django)
    codec: Codec = import_module(app.wiring).SyncJobs()._codec(job, role)
    return codec
