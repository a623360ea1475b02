"""Measures forj beside its peers, and prints each comparison.

Run it from the repository's root: make bench BENCH="--only drain pickup --runs 3"
Each case's samples replace that case's in the results, which `python -m benchmarks.report` renders.
"""

import argparse
import json
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

from benchmarks.cases import CASES, TOGETHER
from benchmarks.peers import PACKAGES, python_of
from benchmarks.report import RESULTS, tables
from benchmarks.rig import Rig, TrialFailed


def measure(names, runs, scale):
    """Each round runs every trial once, so that a machine's drift meets forj and peers alike."""
    labels = {trial: label for name in names for label, trial in CASES[name].trials.items()}
    samples = {trial: [] for trial in labels}
    for trial in labels:
        python_of(trial.library)
    with Rig(scale) as rig:
        for trial in labels:
            if trial.prepare:
                print(f"{'+'.join(names)}: preparing {labels[trial]}", file=sys.stderr)
                rig.store(trial.store, trial.prepare)
        for run in range(runs):
            for trial in reversed(labels) if run % 2 else labels:
                figures = {name: round(value, 3) for name, value in trial.run(rig).items()}
                samples[trial].append(figures)
                print(f"{'+'.join(names)} {run + 1}: {labels[trial]} {figures}", file=sys.stderr)
    pins = {pin for trial in labels for pin in PACKAGES.get(trial.library, "").split()}
    about = {
        "date": time.strftime("%Y-%m-%d"),
        "machine": f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "forj": [f"{name}=={version(name)}" for name in ("forj-jobs", "redis", "uvloop")],
        "peers": sorted(pins),
        "scale": scale,
    }
    return {
        name: about | {"samples": {label: samples[t] for label, t in CASES[name].trials.items()}}
        for name in names
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=CASES, default=CASES, metavar="CASE", help=" ".join(CASES)
    )
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count of jobs")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the JSON to merge into")
    options = parser.parse_args()
    if options.runs < 1 or options.scale <= 0:
        parser.error("--runs and --scale must be above 0")

    chosen = [name for name in CASES if name in options.only]
    groups = [[name for name in chosen if name in TOGETHER]]
    groups += [[name] for name in chosen if name not in TOGETHER]
    path, measured = options.results, {}
    for names in filter(None, groups):
        try:
            measured |= (new := measure(names, options.runs, options.scale))
        except TrialFailed as error:
            print(error, file=sys.stderr)
            continue
        earlier = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(earlier | new, indent=1) + "\n")
    print(tables(measured))
    if failed := [name for name in chosen if name not in measured]:
        sys.exit(f"Not measured: {' '.join(failed)}")


if __name__ == "__main__":
    main()
