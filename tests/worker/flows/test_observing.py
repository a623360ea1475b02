"""What traces, Sentry and hooks are told of a workflow."""

import json
import shutil
from textwrap import dedent

import pytest

from tests.support.projects import Project
from tests.worker.execution.test_tracing import EXPORTING, span_id, spans
from tests.worker.outcomes.test_sentry import INIT, sent

DISPATCH = """
from mill.wiring import SyncJobs
SyncJobs().flows_parent.dispatch(["a", "far {}"])
SyncJobs().flows_sync_long.dispatch(2)
"""
HOOK = """
@forj.on_outcome
def seen(outcome: forj.Outcome) -> None:
    if outcome.name.startswith("flows:"):
        fields = [outcome.id, outcome.kind, outcome.reason, outcome.delay, outcome.is_final]
        note(json.dumps(fields))
"""


def burst(mill, patch):
    worker = mill.start_patched(patch, "worker", "--burst")
    assert worker.exit_status() == 0, worker.log


@pytest.mark.parametrize("producer", [EXPORTING, ""], ids=["traced", "untraced"])
def test_one_trace_spans_a_workflow_its_child_and_their_steps(mill, producer):
    mill.python(producer + DISPATCH)
    burst(mill, EXPORTING)
    traces = {}
    for span in spans(mill):
        traces.setdefault(span["context"]["trace_id"], []).append(span)
    names = [{s["attributes"]["messaging.forj.job.name"] for s in t} for t in traces.values()]
    assert sorted(names, key=len) == [
        {"flows:sync_long", "steps:double"},
        {"flows:parent", "flows:series", "steps:near", "steps:far"},
    ]
    assert len(spans(mill, operation__name="send")) == (2 if producer else 0)
    attempts = spans(mill, forj__job__name="flows:series")
    assert attempts[0]["attributes"]["messaging.forj.outcome"] == "suspended"
    (step,) = spans(mill, forj__job__name="steps:near")
    assert step["parent_id"] == span_id(attempts[0])
    assert {span["status"]["status_code"] for span in spans(mill)} == {"UNSET"}


@pytest.mark.parametrize("is_traced", [True, False])
def test_sentry_hears_of_failures_alone_and_in_one_trace(mill, is_traced):
    init = dedent(INIT.format(""))
    printing = "print(sentry_sdk.get_traceparent())\n"
    printed = mill.python((init + printing if is_traced else "") + DISPATCH.format("broken")).stdout
    burst(mill, init)
    events = sent(mill)
    names = sorted(event["tags"]["forj.job"] for event in events)
    assert names == ["flows:parent", "flows:series", "steps:far"]
    (trace_id,) = {event["contexts"]["trace"]["trace_id"] for event in events}
    assert printed.startswith(trace_id) == is_traced


def test_a_hook_is_told_of_a_suspension_and_of_no_false_delay(mill):
    app = Project(shutil.copytree(mill.root, mill.scratch / "hooked"), mill.scratch)
    app.write({"mill/jobs.py": f"import json\n{app.read('mill/jobs.py')}{HOOK}"}).generate()
    mill.jobs.flows_votes.dispatch(1, id="votes")
    app.app("worker", "--burst")
    assert [*map(json.loads, mill.journal())] == [["votes", "snoozed", "waiting", None, False]]
