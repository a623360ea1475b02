"""The options of a dispatch, and the checks on them."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple, TypedDict

from forj.core.backoff import Backoff, to_backoff
from forj.core.bounds import check_key, check_metadata, check_priority, check_retries
from forj.core.controls.expiry import to_expires
from forj.core.durations import LONGEST, Duration, format_duration, to_millis, to_seconds
from forj.core.errors import InvalidOption
from forj.core.manifest import JobSpec
from forj.core.quoting import quoted
from forj.core.records import Header
from forj.core.text import shorten, suggest


class BulkOptions(TypedDict, total=False):
    """The options that many jobs can share. One that is None counts as left out."""

    delay: Duration | None
    """Run no sooner than this long from now: seconds, a `timedelta`, or text such as "5m"."""
    at: datetime | None
    """Run no sooner than this time, which needs a time zone. Not with `delay`."""
    expires: Duration | None
    """Cancel the job if it has not started this long after it fell due."""
    priority: int | None
    """From 0 (first) to 99, instead of the job's own."""
    retries: int | None
    """How many attempts may follow the first, instead of the job's own number."""
    backoff: Duration | Backoff | None
    """The first retry's delay, or a `forj.Backoff`, instead of the job's own."""
    timeout: Duration | None
    """How long one attempt may take, instead of the job's own limit; 0 means no limit."""
    tenant: str | None
    """Whose job it is. Unique keys and limits count for each tenant apart."""
    metadata: Mapping[str, str] | None
    """Text for the handler's `ctx.metadata`, and for operators."""


class DispatchOptions(BulkOptions, total=False):
    """The options of a single dispatch."""

    id: str | None
    """The job's id. While the queue remembers it, another dispatch with this id adds nothing."""


class ResolvedOptions(NamedTuple):
    """Checked options, with the job's defaults filled in. Times are milliseconds, or 0 for none."""

    header: Header
    priority: int
    delay: int
    at: int


def resolve_options(spec: JobSpec, options: BulkOptions) -> ResolvedOptions:
    for name in options:
        if name not in BulkOptions.__optional_keys__:
            hint = suggest(name, DispatchOptions.__optional_keys__)
            if name == "id":
                hint = "an id names one job, so give it to dispatch()"
            raise InvalidOption(f'unknown dispatch option "{shorten(name, 100)}"; {hint}')
    delay, at, priority = options.get("delay"), options.get("at"), options.get("priority")
    retries, backoff = options.get("retries"), options.get("backoff")
    timeout = options.get("timeout")
    tenant, metadata = options.get("tenant"), options.get("metadata")
    if delay is not None and at is not None:
        raise InvalidOption("give delay or at, not both")
    if spec.debounce and (delay is not None or at is not None):
        raise InvalidOption(f'"{spec.name}" is debounced, which sets its time; give no delay or at')
    header = Header(
        name=spec.name,
        retries=spec.retries if retries is None else check_retries(retries),
        backoff=None if backoff is None else to_backoff(backoff),
        timeout=None if timeout is None else to_seconds(timeout, "timeout"),
        expires=to_expires(options.get("expires")),
        tenant=None if tenant is None else check_key(tenant, "tenant"),
        metadata={} if metadata is None else check_metadata(metadata),
        revision=spec.revision,
    )
    return ResolvedOptions(
        header,
        spec.priority if priority is None else check_priority(priority),
        0 if delay is None else to_millis(to_seconds(delay, "delay")),
        0 if at is None else _epoch_millis(at),
    )


def _epoch_millis(at: object) -> int:
    if not isinstance(at, datetime) or at.utcoffset() is None:
        raise InvalidOption(
            f"at must be a datetime with a time zone, such as datetime.now(UTC), not {quoted(at)}"
        )
    if at.timestamp() > time.time() + LONGEST:
        raise InvalidOption(f"at must be within {format_duration(LONGEST)} from now, not {at}")
    return max(to_millis(at.timestamp()), 0)
