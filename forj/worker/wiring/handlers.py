"""The application's functions as a worker calls them, with their providers already bound.

The code that injects providers is generated, from `templates/wiring/registry.py.jinja`.
"""

import inspect
from dataclasses import dataclass, field
from typing import Any

from forj.core.controls.floating import FloatingSpec
from forj.core.manifest import App, JobSpec
from forj.worker.wiring.provider_host import ProviderHost
from forj.worker.wiring.registry import Call, JobEntry, RefreshCall, Registry


class Handler:
    """One job's handler. `call` takes a payload and a context, and is None until it is opened."""

    takes_middleware = True

    def __init__(self, spec: JobSpec, entry: JobEntry[Any], host: ProviderHost) -> None:
        self.spec = spec
        self.entry = entry
        self.call: Call[Any, Any] | None = None
        self.is_async = False
        self._host = host

    async def open(self) -> Call[Any, Any]:
        """Build the codecs, and open the providers that this handler needs."""
        _ = self.entry.types.payload, self.entry.types.result
        call = await self._host.bind(self.entry.bind)
        self.call, self.is_async = call, inspect.iscoroutinefunction(call)
        return call


@dataclass(frozen=True)
class Refresher:
    """A floating limit's refresh function."""

    spec: FloatingSpec
    call: RefreshCall
    in_threads: set[str] = field(default_factory=set)  # the keys whose calls have not returned


def handlers_by_name(app: App, registry: Registry[Any], host: ProviderHost) -> dict[str, Handler]:
    """The handlers, under their names and their aliases."""
    handlers = [Handler(spec, registry.jobs_by_name[spec.name], host) for spec in app.jobs]
    return {name: each for each in handlers for name in (each.spec.name, *each.spec.aliases)}
