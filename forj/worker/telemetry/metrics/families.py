"""The metrics by their public names, for prometheus-client to write out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily as Histogram
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from forj.core.manifest import App
from forj.worker.telemetry.metrics.meter import BUCKETS, Samples, add_up

# The label is not "job", which Prometheus keeps for the scrape's own name.
_FAMILIES: dict[str, tuple[type[Counter | Gauge | Histogram], str, str, str]] = {
    "attempts": (Counter, "attempts_total", "queue job_name outcome", "Attempts that have ended."),
    "run": (Histogram, "run_seconds", "queue job_name", "How long attempts ran."),
    "wait": (Histogram, "wait_seconds", "queue", "How long jobs were ready before an attempt."),
    "lost": (Counter, "lost_leases_total", "queue", "Jobs taken back from a silent worker."),
    "expired": (Counter, "expired_total", "queue job_name", "Jobs that did not start in time."),
    "slots": (Gauge, "slots", "queue", "Jobs that can run at once."),
    "slots_in_use": (Gauge, "slots_in_use", "queue", "Slots that hold a job."),
    "processes": (Gauge, "worker_processes", "", "Worker processes behind this port."),
    "jobs": (Gauge, "queue_jobs", "queue status", "Jobs in the store."),
    "oldest": (Gauge, "queue_oldest_waiting_seconds", "queue", "The longest wait of a ready job."),
    "demand": (Gauge, "queue_demand", "queue", "Work that needs a worker now."),
    "paused": (Gauge, "queue_paused", "queue", "Whether the queue is paused."),
    "skipped": (Counter, "skipped_ticks_total", "queue job_name", "Ticks that made no job."),
    "paused_tenants": (Gauge, "queue_paused_tenants", "queue", "Tenants that are paused."),
    "up": (Gauge, "store_up", "queue", "Whether the queue's store answered this scrape."),
}


def zeros_of(app: App, queues: Sequence[str]) -> Samples:
    """A series that first appears at 1 shows no increase, so an alert would miss that failure."""
    zeros: Samples = {("processes",): 0, **{("lost", queue): 0 for queue in queues}}
    for job in app.jobs:
        if job.queue in queues:
            zeros["expired", job.queue, job.name] = 0
            for outcome in ("succeeded", "retried", "failed"):
                zeros["attempts", job.queue, job.name, outcome] = 0
    return zeros


class Families(Collector):
    def __init__(self, sources: Sequence[Callable[[], Samples]]) -> None:
        self._sources = sources

    def collect(self) -> Iterator[Metric]:
        samples = add_up(read() for read in self._sources)
        measured: dict[str, Samples] = defaultdict(dict)
        for series, value in sorted(samples.items()):
            measured[series[0]][series[1:]] = value
        for key, (kind, name, labels, meaning) in _FAMILIES.items():
            family = kind(f"forj_{name}", meaning, labels=labels.split())
            if isinstance(family, Histogram):
                _fill_histogram(family, measured[key])
            else:
                for series, value in measured[key].items():
                    family.add_metric(series, value)
            yield family


def _fill_histogram(family: Histogram, samples: Samples) -> None:
    for labels in dict.fromkeys(series[:-1] for series in samples):
        counts = accumulate(samples.get((*labels, bucket), 0) for bucket in BUCKETS)
        buckets = list(zip(BUCKETS, counts, strict=True))
        family.add_metric(labels, buckets, samples.get((*labels, "sum"), 0))
