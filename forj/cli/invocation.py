"""What every command of `bin/app` starts from: the app, its queues and its handlers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import typer

from forj.cli.output import tell
from forj.core.manifest import App
from forj.drivers.urls import StoreUrl
from forj.ops.store_files import absences, beginnings
from forj.queues.manager import Queue, QueueManager
from forj.queues.reach import reach_notices
from forj.queues.settings import load_settings

if TYPE_CHECKING:
    from forj.worker.wiring.registry import Registry


@dataclass
class Invocation:
    """One run of `bin/app`. Each part loads on first use, so most commands import no handler."""

    app: App
    import_registry: Callable[[], "Registry[Any]"]

    @cached_property
    def manager(self) -> QueueManager:
        settings = load_settings(self.app)
        for warning in settings.warnings:
            tell(f"warning: {warning}")
        return QueueManager(settings)

    @cached_property
    def registry(self) -> "Registry[Any]":
        from forj.worker.wiring.drift import load_registry

        return load_registry(self.app, self.import_registry)

    def select(self, names: Iterable[str] | None, *, creates: bool = False) -> list[Queue]:
        """The named queues, or else all of them. It notes any that is local, or not there."""
        queues = [
            self.manager.queue(name)
            for name in dict.fromkeys(names or self.manager.settings.queues)
        ]
        self.tell_reach(queue.name for queue in queues)
        self.tell_absences((queue.settings.url for queue in queues), creates=creates)
        return queues

    def tell_absences(self, urls: Iterable[StoreUrl | None], *, creates: bool = False) -> None:
        """Print a note for each SQLite file that is not there, since it reads as empty.

        `creates` is for a command whose work makes the file.
        """
        for note in (beginnings if creates else absences)(filter(None, urls)):
            tell(f"note: {note}")

    def tell_reach(self, queues: Iterable[str]) -> None:
        """Print a note if other hosts cannot see a queue, as on SQLite or in memory."""
        for notice in reach_notices(self.app, map(self.manager.settings.queue, queues)):
            tell(f"note: {notice}")


class AppContext(typer.Context):
    """The annotation of a command's first parameter, which gives `context.obj` its type."""

    obj: Invocation
