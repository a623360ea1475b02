"""What the function `push` takes and returns, in forj's own transactions and in a caller's."""

import json
from collections.abc import Sequence

from forj.core.controls import parse_controls
from forj.core.records import decode_header
from forj.drivers.labels import labels_of
from forj.drivers.protocol import Duplicate, NewJob


def encode_jobs(jobs: Sequence[NewJob], *, pins_twins: bool = False) -> tuple[str, bytes]:
    """With `pins_twins`, a job that makes one of these a duplicate waits for the commit."""
    rows, parts, start = [], [], 1
    for index, (job_id, header, payload, priority, delay, at, controls) in enumerate(jobs):
        encoded = header.encoded
        labels = [label.hex() for label in labels_of(header)] if header.metadata else []
        row = [index, job_id, header.name, header.tenant, priority, delay, at, controls]
        row += [start, len(encoded), len(payload), labels, header.nonce is not None]
        if controls and (unique := parse_controls(controls).unique):
            row += [*unique, pins_twins]
        rows.append(row)
        parts += [encoded, payload]
        start += len(encoded) + len(payload)
    return json.dumps(rows, ensure_ascii=False, separators=(",", ":")), b"".join(parts)


def decode_twins(answer: str) -> dict[int, Duplicate]:
    return {
        index: Duplicate(job_id, header and decode_header(header.encode()))
        for index, job_id, header in json.loads(answer)
    }
