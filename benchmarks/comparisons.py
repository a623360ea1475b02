"""From samples to medians and ratios."""

from statistics import median
from typing import NamedTuple

from benchmarks.cases import CASES, Row

RATES = ("jobs_s", "dispatch_s", "cycle_s", "publish_s", "consume_s")


class Comparison(NamedTuple):
    row: Row
    figure: float
    rival: str | None = None
    rival_figure: float | None = None
    ratios: tuple[float, ...] = ()  # of each round

    @property
    def ratio(self):
        return self.figure / self.rival_figure

    @property
    def is_rate(self):
        return self.row.metric in RATES


def comparisons(results):
    return [
        _compare(row, results[name]["samples"])
        for name, case in CASES.items()
        if name in results
        for row in case.rows
    ]


def _compare(row, samples):
    own = [sample[row.metric] for sample in samples[row.subject]]
    rivals = {
        label: [sample[row.against_metric or row.metric] for sample in found]
        for label, found in samples.items()
        if label.startswith(row.against)
    }
    if not row.against:
        return Comparison(row, median(own))
    best = (max if row.metric in RATES else min)(rivals, key=lambda label: median(rivals[label]))
    ratios = tuple(mine / theirs for mine, theirs in zip(own, rivals[best], strict=True))
    return Comparison(row, median(own), best, median(rivals[best]), ratios)
