"""Prints the results as Markdown tables, and draws their chart: python -m benchmarks.report"""

import argparse
import json
from pathlib import Path
from statistics import median

from benchmarks.chart import chart
from benchmarks.comparisons import comparisons

RESULTS = Path(__file__).with_name("results.json")
CHART = Path(__file__).parents[1] / "docs/reference/performance.svg"

UNITS = {"s": "/s", "ms": " ms", "us": " µs", "mib": " MiB", "bytes": " bytes", "percent": "%"}
DRAIN_COLUMNS = {
    "jobs_s": "Jobs",
    "worker_us": "Worker's CPU a job",
    "store_us": "Store's CPU a job",
    "mib": "Memory",
    "proxy_percent": "Proxy's share of a core",
}


def tables(results):
    compared = [_comparison_cells(each) for each in comparisons(results)]
    drains = [
        [name, label, *(_median(samples, metric) for metric in DRAIN_COLUMNS)]
        for name, result in results.items()
        for label, samples in result["samples"].items()
        if "jobs_s" in samples[0]
    ]
    parts = [
        _table(["Work", "forj", "Against", "Ratio", "Each run"], compared),
        _table(["Case", "Worker", *DRAIN_COLUMNS.values()], drains),
    ]
    if scaled := [name for name, result in results.items() if result["scale"] != 1]:
        parts.append(f"Not at full size: {', '.join(scaled)}.")
    return "\n\n".join(filter(None, parts))


def _comparison_cells(compared):
    row, against = compared.row, ["", "", ""]
    if compared.rival:
        against = [
            f"{compared.rival}: {_figure(compared.rival_figure, row.metric)}",
            f"{compared.ratio:.2f}x",
            f"{min(compared.ratios):.2f} to {max(compared.ratios):.2f}",
        ]
    return [row.title, _figure(compared.figure, row.metric), *against]


def _median(samples, metric):
    return _figure(median(each[metric] for each in samples), metric) if metric in samples[0] else ""


def _figure(value, metric):
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return number + UNITS[metric.rpartition("_")[2]]


def _table(titles, rows):
    lines = [titles, ["---"] * len(titles), *rows] if rows else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--chart", type=Path, default=CHART)
    options = parser.parse_args()
    if not options.results.exists():
        parser.error(f"{options.results} is missing; run: make bench")
    results = json.loads(options.results.read_text())
    options.chart.write_text(chart(comparisons(results)))
    print(tables(results))


if __name__ == "__main__":
    main()
