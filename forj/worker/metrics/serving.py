"""Puts the parts together, for a lone worker or for a supervisor."""

from collections.abc import Callable, Sequence

from prometheus_client import REGISTRY, CollectorRegistry

from forj.queues.manager import QueueManager
from forj.queues.settings import Settings
from forj.worker.health import Report, process_report, supervised_report, verdict
from forj.worker.link import Link
from forj.worker.metrics.depths import Depths
from forj.worker.metrics.families import Families
from forj.worker.metrics.feeds import FeedingMeter, Feeds
from forj.worker.metrics.meter import Meter, Numbers
from forj.worker.metrics.server import Server

Address = tuple[str, int]


def worker_meter(
    address: Address, settings: Settings, queues: Sequence[str], link: Link | None
) -> Meter:
    """A lone worker opens the port now; a supervised one leaves that to its supervisor."""
    if link is not None:
        assert link.feed is not None
        return FeedingMeter(link.feed)

    def health() -> Report:
        starting = process_report("worker", queues, unready="is starting")
        return verdict([meter.worker.health() if meter.worker else starting])

    meter = Meter()
    registry = _registry(settings, queues, meter.read)
    registry.register(REGISTRY)  # the process's own metrics, and the application's
    Server(*address, registry, health).start()
    return meter


def supervisor_feeds(address: Address, settings: Settings, queues: Sequence[str]) -> Feeds:
    feeds = Feeds()
    registry = _registry(settings, queues, feeds.read)
    Server(*address, registry, lambda: supervised_report(settings.app, feeds.pids())).start()
    return feeds


def _registry(
    settings: Settings, queues: Sequence[str], read: Callable[[], Numbers]
) -> CollectorRegistry:
    depths = Depths(list(map(QueueManager(settings).queue, queues)), settings.app.jobs)
    registry = CollectorRegistry()
    registry.register(Families(settings.app, queues, depths.read, read))
    return registry
