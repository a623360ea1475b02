"""Tells whether a job that a newer build has dispatched should be left to a newer worker."""

import json

from forj.client.kinds import JobTypes
from forj.core.errors import InvalidPayload
from forj.core.outcomes import Verdict
from forj.core.serialization.sidecar import SEPARATOR
from forj.core.text import shorten
from forj.drivers.protocol.jobs import ClaimedJob
from forj.worker.execution.settlements import UNKNOWN_PATIENCE, deferral

_ANY_SIZE = 2**40


def judge_newer(job: ClaimedJob, types: JobTypes) -> Verdict | None:
    """None if this worker reads the whole payload, or no other has come for it in time."""
    if job.unknown_for >= UNKNOWN_PATIENCE * 1_000:
        return None
    try:
        codec = types.payload
        read = codec.encode_loosely(codec.decode(job.payload), _ANY_SIZE).data
    except InvalidPayload as error:
        return deferral(job, f"a newer build has dispatched it, and for this worker {error}")
    except Exception:  # a validator's own, which the attempt will meet and report
        return None
    stored, _, sidecar = job.payload.partition(SEPARATOR)
    written = json.loads(stored)
    if isinstance(written, dict):  # a field that the producer left out says nothing new
        unset = json.loads(sidecar or "{}").get("unset", ())
        written = {name: value for name, value in written.items() if name not in unset}
    if path := _first_dropped(written, json.loads(read.partition(SEPARATOR)[0])):
        field = shorten(f"payload{path}", 300)
        return deferral(job, f"a newer build has dispatched it, and this worker would drop {field}")
    return None


def _first_dropped(written: object, read: object) -> str | None:
    if isinstance(written, dict) and isinstance(read, dict):
        for name, value in written.items():
            if name not in read:
                return f".{name}"
            if path := _first_dropped(value, read[name]):
                return f".{name}{path}"
    elif isinstance(written, list) and isinstance(read, list):
        for pair in zip(written, read, strict=False):
            if path := _first_dropped(*pair):
                return f"[]{path}"
    return None
