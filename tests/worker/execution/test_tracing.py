"""OpenTelemetry. A provider can be set once in a process, so each test has processes of its own."""

import json
from textwrap import dedent

from tests.support.servers import free_port

EXPORTING = """
import os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

provider = TracerProvider()
out = open(os.environ["LAB_FOLDER"] + "/spans", "a")
exporter = ConsoleSpanExporter(out=out, formatter=lambda span: span.to_json(None) + "\\n")
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
"""
CLIENTS = """
import asyncio
from herald.jobs import Speech
from herald.wiring import Jobs, SyncJobs

jobs = SyncJobs()
"""


def dispatch_in_a_request(herald, source, **options):
    request = "with trace.get_tracer('test').start_as_current_span('request'):\n"
    body = "".join(f"    {line}\n" for line in dedent(source).splitlines())
    return herald.python(EXPORTING + CLIENTS + request + body, **options).stdout.split()


def spans(herald, **attributes):
    every = map(json.loads, (herald.scratch / "spans").read_text().splitlines())
    wanted = {f"messaging.{key.replace('__', '.')}": value for key, value in attributes.items()}
    return [span for span in every if wanted.items() <= span["attributes"].items()]


def links(span):
    return [link["context"]["span_id"] for link in span["links"]]


def span_id(span):
    return span["context"]["span_id"]


def test_each_attempt_is_linked_to_its_dispatch_and_is_current_in_its_handler(herald):
    in_thread, in_task, flaky, *bulk = dispatch_in_a_request(
        herald,
        """
        print(jobs.span_sync.dispatch("", metadata={"own": "1"}).id)
        print(asyncio.run(Jobs().span_async.dispatch("")).id)
        print(jobs.say_async.dispatch(Speech(ending="raise"), retries=1).id)
        print(*(h.id for h in jobs.say_async.dispatch_many([Speech(), Speech(ending="snooze")])))
        jobs.say_async.dispatch_many([])
        """,
    )
    herald.burst(env={"HERALD_ON_IMPORT": EXPORTING})
    (request,) = [span for span in spans(herald) if span["name"] == "request"]

    for job, job_id, queue in [
        (herald.jobs.span_sync, in_thread, "default"),
        (herald.jobs.span_async, in_task, "other"),
    ]:
        send, process = spans(herald, message__id=job_id, system="forj", destination__name=queue)
        assert (send["name"], send["kind"]) == (f"send {queue}", "SpanKind.PRODUCER")
        assert (process["name"], process["kind"]) == (f"process {queue}", "SpanKind.CONSUMER")
        assert (send["parent_id"], process["parent_id"]) == (span_id(request), None)
        assert (links(process), process["status"]["status_code"]) == ([span_id(send)], "UNSET")
        assert int(job.handle(job_id).result(), 16) == int(span_id(process), 16)
    assert herald.show(herald.jobs.span_sync.handle(in_thread))["metadata"] == {"own": "1"}

    send, *attempts = spans(herald, message__id=flaky)
    assert [a["attributes"]["messaging.forj.outcome"] for a in attempts] == ["retried", "failed"]
    for attempt in attempts:
        assert links(attempt) == [span_id(send)]
        assert attempt["status"] == {"status_code": "ERROR", "description": "ValueError: it broke"}
        assert attempt["attributes"]["error.type"] == "ValueError"
        assert "in say" in attempt["events"][0]["attributes"]["exception.stacktrace"]

    (send,) = spans(herald, batch__message_count=2)
    for job_id in bulk:
        (process,) = spans(herald, message__id=job_id)
        assert (links(process), process["status"]["status_code"]) == ([span_id(send)], "UNSET")


def test_every_step_of_a_chain_and_a_batch_leads_back_to_the_request(herald):
    dispatch_in_a_request(
        herald,
        """
        jobs.chain(jobs.span_sync.step("")).then(jobs.span_async).dispatch()
        members = [jobs.span_sync.step(""), jobs.span_async.step("")]
        asyncio.run(Jobs().batch(members, then=jobs.say_sync.step()).dispatch())
        """,
    )
    herald.burst(env={"HERALD_ON_IMPORT": EXPORTING})
    (request,) = [span for span in spans(herald) if span["name"] == "request"]
    attempts = spans(herald, operation__type="process")
    traces = [link["context"]["trace_id"] for span in attempts for link in span["links"]]
    assert traces == [request["context"]["trace_id"]] * 5


def test_a_failed_dispatch_is_an_error(herald):
    env = {"QUEUE_URL": f"redis://127.0.0.1:{free_port()}"}
    dispatch_in_a_request(herald, "jobs.say_sync.dispatch()", env=env, status=1)
    (send,) = spans(herald, operation__type="send")
    assert send["status"]["status_code"] == "ERROR"
    assert send["attributes"]["error.type"].endswith("QueueUnavailable")


def test_a_broken_sampler_strands_no_job(herald):
    handle = herald.jobs.say_sync.dispatch()
    broken = EXPORTING + "type(provider.sampler).should_sample = lambda *args, **options: 1 / 0"
    assert "could not be traced" in herald.burst(env={"HERALD_ON_IMPORT": broken}).stderr
    assert herald.outcomes(handle) == [(1, "succeeded")]


def test_tracing_and_metrics_cost_no_import_and_no_bytes_while_they_are_off(herald):
    source = """
        import sys
        from herald.wiring.worker import main

        print(jobs.say_sync.dispatch().id)
        sys.argv[1:] = ["worker", "--burst"]
        try:
            main()
        except SystemExit:
            words = ("opentelemetry", "prometheus", "metrics", "spans", "traced", "http.server")
            assert not [name for name in sys.modules if any(word in name for word in words)]
        import opentelemetry.trace  # as a library may, without any provider
        print(jobs.say_sync.dispatch().id)
        assert "forj.client.spans" not in sys.modules
    """
    ids = herald.python(CLIENTS + dedent(source)).stdout.split()
    queue = herald.queue()
    first, second = queue.inspector.fetch(ids)
    assert first.history[0].outcome == "succeeded"
    assert first.header.encoded == second.header.encoded == b'{"name":"say:sync"}'
