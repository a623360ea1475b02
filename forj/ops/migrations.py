"""Brings stores to this build's format."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from forj.drivers.formats import FORMAT_VERSION, Report
from forj.drivers.protocol.rules import MESSAGES
from forj.drivers.urls import StoreUrl
from forj.queues.settings import Settings
from forj.queues.store import shared_store, with_retries


class Target(NamedTuple):
    """A store, and the queues to migrate where each has a format of its own, as in Redis."""

    url: StoreUrl
    includes: Callable[[str], bool] = lambda queue: True
    declared: Sequence[str] = ()  # which may not exist yet


def targets_of(settings: Settings) -> list[Target]:
    """Each store that the app uses, with only the app's own queues.

    Another app that shares a Redis may not be ready to upgrade.
    """
    app, queues = settings.app.name, settings.queues.values()
    names = {f"{MESSAGES}{app}", *(queue.physical_name for queue in queues)}

    def is_ours(queue: str) -> bool:
        return queue in names or queue.startswith((f"{app}.", f"{MESSAGES}{app}:"))

    urls = filter(None, [*(queue.url for queue in queues), settings.url])
    return [
        Target(url, is_ours, [queue.physical_name for queue in queues if queue.url == url])
        for url in dict.fromkeys(urls)
    ]


def check_stores(targets: Iterable[Target]) -> list[dict[str, Any]]:
    """Changes nothing. `format` is None where nothing has been stored yet."""
    return [_describe(target, _queues(target)) | {"applied": []} for target in targets]


def migrate_stores(targets: list[Target], report: Report) -> list[dict[str, Any]]:
    """No store is changed unless all of them answer."""
    found = check_stores(targets)
    for target, store in zip(targets, found, strict=True):
        pending, queues = store["pending"], _queues(target)
        if pending:
            report(f"{target.url}: applying {', '.join(pending)}")
        if pending or store["format"] is None:
            with_retries(shared_store(target.url).driver.migrate, queues, report)
            store |= _describe(target, queues) | {"applied": pending}
    return found


def _describe(target: Target, queues: list[str]) -> dict[str, Any]:
    stamp, pending = with_retries(shared_store(target.url).driver.format_status, queues)
    return {
        "store": str(target.url),
        "format": stamp.format if stamp else None,
        "oldest_compatible": stamp.oldest if stamp else None,
        "build_format": FORMAT_VERSION,
        "pending": pending,
    }


def _queues(target: Target) -> list[str]:
    if target.url.driver != "redis":
        return []
    stored = filter(target.includes, with_retries(shared_store(target.url).driver.queues))
    return sorted({*stored, *target.declared})
