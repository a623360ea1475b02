"""Spans by OpenTelemetry's messaging conventions. Import this only if `is_tracing()`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from forj.client.tracing import stand_in_ids
from forj.core.outcomes import describe
from forj.core.records import Header
from forj.core.tracebacks import format_traceback
from forj.drivers.protocol.jobs import NewJob

Attributes = dict[str, str | int]

# Not the application's propagators: baggage is unbounded, and would be stored with every job.
_W3C = TraceContextTextMapPropagator()

_tracer = trace.get_tracer("forj")


@contextmanager
def sending(queue: str, jobs: list[NewJob]) -> Iterator[None]:
    """The span of a dispatch."""
    attributes = _attributes("send", queue, jobs[0].header.name)
    if len(jobs) == 1:
        attributes |= _message_attributes(jobs[0].id, jobs[0].payload)
    else:
        attributes["messaging.batch.message_count"] = len(jobs)
    span = _tracer.start_span(f"send {queue}", None, trace.SpanKind.PRODUCER, attributes)
    with as_current(span):
        try:
            yield
        except Exception as error:
            mark_failed(span, describe(error), error)
            raise


def current_context() -> dict[str, str]:
    """The current span, as W3C's headers."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier


def start_processing(
    queue: str, job_id: str, header: Header, payload: bytes, *, is_workflow: bool
) -> trace.Span:
    """The span of an attempt. It begins a trace of its own, with a link to the dispatch, because
    a retry may come days after the dispatch's trace has ended.

    But one trace spans a workflow: its attempts, and its steps', are children of their dispatches.
    """
    attributes = _attributes("process", queue, header.name) | _message_attributes(job_id, payload)
    origin = trace.get_current_span(_W3C.extract(header.trace or {})).get_span_context()
    links, parent = [trace.Link(origin)] if origin.is_valid else [], Context()
    if is_workflow and not origin.is_valid:
        origin = _stand_in_for_dispatch(queue, job_id, header)
    if is_workflow or "flow" in (header.follow_up or {}):
        parent = trace.set_span_in_context(trace.NonRecordingSpan(origin), parent)
    kind = trace.SpanKind.CONSUMER
    return _tracer.start_span(f"process {queue}", parent, kind, attributes, links)


def _stand_in_for_dispatch(queue: str, job_id: str, header: Header) -> trace.SpanContext:
    trace_id, span_id = (int(each, 16) for each in stand_in_ids(queue, job_id, header))
    return trace.SpanContext(trace_id, span_id, True, trace.TraceFlags(trace.TraceFlags.SAMPLED))


def as_current(span: trace.Span) -> AbstractContextManager[trace.Span]:
    return trace.use_span(
        span, end_on_exit=True, record_exception=False, set_status_on_exception=False
    )


def mark_failed(span: trace.Span, description: str, cause: BaseException | str) -> None:
    """`cause` is the exception, or else a word for the kind of failure."""
    span.set_status(trace.StatusCode.ERROR, description)
    if isinstance(cause, str):
        span.set_attribute("error.type", cause)
        return
    name = f"{type(cause).__module__}.{type(cause).__qualname__}".removeprefix("builtins.")
    span.set_attribute("error.type", name)
    # By hand, since `record_exception` is unbounded, and raises if the exception's __str__ does.
    event = {"type": name, "message": description, "stacktrace": format_traceback(cause)}
    span.add_event("exception", {f"exception.{key}": text for key, text in event.items()})


def _attributes(operation: str, queue: str, job_name: str) -> Attributes:
    return {
        "messaging.system": "forj",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        "messaging.forj.job.name": job_name,
    }


def _message_attributes(job_id: str, payload: bytes) -> Attributes:
    return {"messaging.message.id": job_id, "messaging.message.body.size": len(payload)}
