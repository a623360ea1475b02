"""Opens the metrics port: for a lone worker, a supervisor, or `bin/app metrics`."""

from collections.abc import Callable, Sequence

from prometheus_client import REGISTRY, CollectorRegistry

from forj.queues.manager import QueueManager
from forj.queues.settings import Settings
from forj.worker.health.reports import Report, process_report, supervised_report, verdict
from forj.worker.process.link import SAMPLES, Link
from forj.worker.telemetry.metrics.depths import Depths
from forj.worker.telemetry.metrics.families import Families, zeros_of
from forj.worker.telemetry.metrics.feeds import FeedingMeter, Feeds
from forj.worker.telemetry.metrics.meter import Meter, Samples
from forj.worker.telemetry.metrics.server import Server

Address = tuple[str, int]


def worker_meter(
    address: Address, settings: Settings, queues: Sequence[str], link: Link | None
) -> Meter:
    """A lone worker opens the port now; a supervised one leaves that to its supervisor."""
    if link is not None:
        return FeedingMeter(lambda text: link.say(SAMPLES + text))

    def health() -> Report:
        if meter.health is None:
            return verdict([process_report("worker", queues, unready="is starting")])
        return verdict([meter.health()])

    meter = Meter()
    registry = _registry(settings, queues, meter.read)
    registry.register(REGISTRY)  # the process's own metrics, and the application's
    Server(*address, registry, health).start()
    return meter


def serve_feeds(address: Address, settings: Settings, queues: Sequence[str], feeds: Feeds) -> None:
    """Open the port, and serve the sum of what the supervised processes send."""
    registry = _registry(settings, queues, feeds.read)
    Server(*address, registry, lambda: supervised_report(settings.app, feeds.pids())).start()


def serve_depths(address: Address, settings: Settings, queues: Sequence[str]) -> None:
    """Open the port, and serve only what the stores know. It is healthy whatever they answer."""
    healthy = {"live": True, "ready": True, "reason": None}
    Server(*address, _registry(settings, queues), lambda: healthy, flags="--").start()


def _registry(
    settings: Settings, queues: Sequence[str], read_workers: Callable[[], Samples] | None = None
) -> CollectorRegistry:
    depths = Depths(list(map(QueueManager(settings).queue, queues)), settings.app.jobs)
    sources = [depths.read]
    if read_workers is not None:
        sources += [zeros_of(settings.app, queues).copy, read_workers]
    registry = CollectorRegistry()
    registry.register(Families(sources))
    return registry
