"""Spans by OpenTelemetry's messaging conventions. Import this only if `is_tracing()`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from forj.core.outcomes import describe
from forj.core.records import Header
from forj.core.tracebacks import format_traceback
from forj.drivers.protocol import NewJob
from forj.queues.manager import Queue

Attributes = dict[str, str | int]

# Not the application's propagators: baggage is unbounded, and would be stored with every job.
_W3C = TraceContextTextMapPropagator()

_tracer = trace.get_tracer("forj")


@contextmanager
def sending(queue: Queue, jobs: list[NewJob]) -> Iterator[list[NewJob]]:
    """The span of a dispatch. It yields the jobs with its context in their headers."""
    attributes = _attributes("send", queue.name, jobs[0].header.name)
    if len(jobs) == 1:
        attributes |= _message_attributes(jobs[0].id, jobs[0].payload)
    else:
        attributes["messaging.batch.message_count"] = len(jobs)
    span = _tracer.start_span(f"send {queue.name}", None, trace.SpanKind.PRODUCER, attributes)
    with as_current(span):
        try:
            yield with_current_context(jobs)
        except Exception as error:
            mark_failed(span, describe(error), error)
            raise


def with_current_context(jobs: list[NewJob]) -> list[NewJob]:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    # Jobs that share a header still do, so that it is encoded once.
    headers = {id(job.header): job.header for job in jobs}
    traced = {key: replace(header, trace=carrier or None) for key, header in headers.items()}
    return [job._replace(header=traced[id(job.header)]) for job in jobs]


def start_processing(queue: str, job_id: str, header: Header, payload: bytes) -> trace.Span:
    """A trace of its own, linked to the dispatch: a retry may come days after that has ended."""
    attributes = _attributes("process", queue, header.name) | _message_attributes(job_id, payload)
    origin = trace.get_current_span(_W3C.extract(header.trace or {})).get_span_context()
    links = [trace.Link(origin)] if origin.is_valid else []
    kind = trace.SpanKind.CONSUMER
    return _tracer.start_span(f"process {queue}", Context(), kind, attributes, links)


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
