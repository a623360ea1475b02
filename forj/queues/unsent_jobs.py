"""The stored form of a job that a chain, a batch or a workflow is to dispatch later."""

from collections.abc import Sequence
from typing import Any

from forj.core.controls import decode_controls, encode_controls
from forj.core.records import decode_header
from forj.drivers.protocol.jobs import NewJob


def encode_job(job: NewJob) -> list[Any]:
    """All but its id, as values that JSON can hold."""
    _, header, payload, *timing, controls = job
    return [header.encoded.decode(), payload.decode(), *timing, encode_controls(controls)]


def decode_job(job_id: str, stored: Sequence[Any]) -> NewJob:
    header, payload, *timing, controls = stored
    job = NewJob(job_id, decode_header(header.encode()), payload.encode(), *timing)
    return job._replace(controls=decode_controls(controls))
