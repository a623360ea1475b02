"""The benchmark runs and renders. Nothing here judges a speed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

from tests.support.projects import REPOSITORY


def run(*arguments):
    command = [sys.executable, "-m", *arguments]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_partial_run_merges_into_earlier_results_and_renders(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    rates = {"forj": (200, 900, 250), "chasquimq": (100, 100, 125)}
    samples = {name: [{"jobs_s": rate} for rate in found] for name, found in rates.items()}
    results.write_text(json.dumps({"realistic": {"scale": 1, "samples": samples}}))

    run("benchmarks", "--only", "messages", "--runs", "1", "--scale", "0.005", "--results", results)
    tables = run("benchmarks.report", "--results", results, "--chart", chart)

    assert "| 250/s | chasquimq: 100/s | 2.50x | 2.00 to 9.00 |\n" in tables
    assert "| Messages: publish, receive and ack |" in tables
    assert "Not at full size: messages." in tables
    bars = ElementTree.parse(chart).findall("{*}rect")
    assert [float(bar.get("width")) for bar in bars] == [330, 132]


def test_the_manual_shows_the_recorded_results(tmp_path):
    chart, docs = tmp_path / "chart.svg", REPOSITORY / "docs/reference"
    comparisons, _ = run("benchmarks.report", "--chart", chart).split("\n\n")
    assert comparisons in (docs / "performance.md").read_text()
    assert chart.read_text() == (docs / "performance.svg").read_text()
