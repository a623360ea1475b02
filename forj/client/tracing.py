"""Tracing for dispatches, which is free until the application has set OpenTelemetry or Sentry up.

`spans` imports OpenTelemetry, so it is loaded only once `is_tracing()`.
"""

import hashlib
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from forj.core.records import Header
from forj.drivers.protocol.jobs import NewJob

_LONGEST_BAGGAGE = 1_024  # characters; it is stored with every job
_NO_SPAN = nullcontext()


def is_tracing() -> bool:
    """Whether the application has set a tracer provider."""
    api = sys.modules.get("opentelemetry.trace")
    if api is None:
        return False
    try:
        provider = api.get_tracer_provider()
        return not isinstance(provider, (api.ProxyTracerProvider, api.NoOpTracerProvider))
    except AttributeError:  # another thread is still importing it
        return False


def uses_sentry() -> bool:
    """Whether the application has called `sentry_sdk.init`."""
    sdk = sys.modules.get("sentry_sdk")
    if sdk is None:
        return False
    try:
        return bool(sdk.is_initialized())
    except AttributeError:  # another thread is still importing it, or it is older than 2.0
        return False


def send_span(queue: str, jobs: list[NewJob]) -> AbstractContextManager[object]:
    """The span of a dispatch. Call `with_trace_context` inside it."""
    if not jobs or not is_tracing():
        return _NO_SPAN
    from forj.client.spans import sending

    return sending(queue, jobs)


def with_trace_context(jobs: list[NewJob]) -> list[NewJob]:
    """The jobs with the current span in their headers, so that their attempts link back to it."""
    trace = _sentry_context() if uses_sentry() else {}
    if is_tracing():
        from forj.client.spans import current_context

        trace |= current_context()
    return with_header_fields(jobs, trace=trace) if trace else jobs


def stand_in_ids(queue: str, job_id: str, header: Header) -> tuple[str, str]:
    """The ids of a trace and a span, in hex, for a workflow whose producer did not trace.

    Every attempt works out the same ones.
    """
    digest = hashlib.sha256(repr((queue, job_id, header.nonce)).encode()).hexdigest()
    return digest[:32], digest[32:48]


def with_header_fields(jobs: list[NewJob], **fields: Any) -> list[NewJob]:
    """Jobs that share a header still do afterwards, so that it is encoded once."""
    headers = {id(job.header): job.header for job in jobs}
    changed = {key: replace(header, **fields) for key, header in headers.items()}
    return [job._replace(header=changed[id(job.header)]) for job in jobs]


def _sentry_context() -> dict[str, str]:
    import sentry_sdk

    found = {"sentry-trace": sentry_sdk.get_traceparent(), "baggage": sentry_sdk.get_baggage()}
    return {key: text for key, text in found.items() if text and len(text) <= _LONGEST_BAGGAGE}
