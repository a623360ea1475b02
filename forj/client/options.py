"""The options of a dispatch, and what they come to."""

import time
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple, TypedDict

from forj.core.backoff import Backoff, to_backoff
from forj.core.bounds import check_key, check_metadata, check_priority, check_retries
from forj.core.durations import LONGEST, Duration, format_duration, to_millis, to_seconds
from forj.core.errors import InvalidOption
from forj.core.manifest import JobSpec
from forj.core.quoting import quoted
from forj.core.records import Header
from forj.core.text import shorten, suggest


class BulkOptions(TypedDict, total=False):
    """An option that is None is as good as left out."""

    delay: Duration | None
    at: datetime | None
    priority: int | None
    retries: int | None
    backoff: Duration | Backoff | None
    timeout: Duration | None
    tenant: str | None
    metadata: Mapping[str, str] | None


class DispatchOptions(BulkOptions, total=False):
    id: str | None


class Terms(NamedTuple):
    """All of a new job but its id and payload."""

    header: Header
    priority: int
    delay: int
    at: int


def resolve_terms(spec: JobSpec, options: BulkOptions) -> Terms:
    for name in options:
        if name not in BulkOptions.__optional_keys__:
            hint = suggest(name, DispatchOptions.__optional_keys__)
            if name == "id":
                hint = "an id names one job, so give it to dispatch()"
            raise InvalidOption(f'unknown dispatch option "{shorten(name, 100)}"; {hint}')
    delay, at, priority = options.get("delay"), options.get("at"), options.get("priority")
    retries, backoff, timeout = (
        options.get("retries"),
        options.get("backoff"),
        options.get("timeout"),
    )
    tenant, metadata = options.get("tenant"), options.get("metadata")
    if delay is not None and at is not None:
        raise InvalidOption("give delay or at, not both")
    header = Header(
        name=spec.name,
        retries=spec.retries if retries is None else check_retries(retries),
        backoff=None if backoff is None else to_backoff(backoff),
        timeout=None if timeout is None else to_seconds(timeout, "timeout"),
        tenant=None if tenant is None else check_key(tenant, "tenant"),
        metadata={} if metadata is None else check_metadata(metadata),
    )
    return Terms(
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
