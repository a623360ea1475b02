"""Prints a workflow's steps, as `ops/timelines.py` describes them."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from forj.cli.output import columns, show
from forj.core.durations import format_duration
from forj.core.text import shorten

_LONGEST_ERROR = 120


def show_steps(timeline: dict[str, Any]) -> None:
    page = timeline["steps_page"]
    if timeline["steps"]:
        show("\nSteps")
        show(columns(row for step in timeline["steps"] for row in _rows(step, page["gather"])))
    if page["pages"] > 1:
        show(f"  Page {page['number']} of {page['pages']}; --page N shows another.")
    if timeline["signals"]:
        show(f"\nSignals that it has not taken: {timeline['signal_count']:,}")
        show(columns((signal["name"], signal["sent_at"]) for signal in timeline["signals"]))


def _rows(step: dict[str, Any], listed_gather: int | None) -> Iterator[list[object]]:
    name = step["name"] if step["key"] is None else f"{step['name']} [{step['key']}]"
    began = step["started_at"][:19].replace("T", " ")
    yield [step["position"], began, step["kind"], name, step["status"], _details(step)]
    for member in step["members"]:
        details = _joined(member["id"], _error(member))
        yield ["", "", f"#{member['number']}", member["job"], member["status"], details]
    if listed_gather is None and step["counts"] and step["counts"]["total"] > len(step["members"]):
        yield ["", "", "...", "", "", f"--gather {step['position']} lists them all"]


def _details(step: dict[str, Any]) -> str:
    timing = None
    if step["ended_at"]:
        took = datetime.fromisoformat(step["ended_at"]) - datetime.fromisoformat(step["started_at"])
        timing = f"after {format_duration(took.total_seconds())}"
    elif step["due_at"] and step["status"] == "Pending":
        timing = f"until {step['due_at']}"
    if step["counts"]:
        counts = (f"{count:,} {what}" for what, count in step["counts"].items() if count)
        return _joined(timing, ", ".join(counts))
    return _joined(step["id"], timing, _error(step))


def _error(step: dict[str, Any]) -> str | None:
    return shorten(step["error"], _LONGEST_ERROR) if step["error"] else None


def _joined(*parts: str | None) -> str:
    return "  ".join(filter(None, parts))
