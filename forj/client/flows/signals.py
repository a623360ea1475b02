"""Sends a signal to a workflow."""

from forj.client.kinds import JobKind
from forj.core.bounds import check_key
from forj.core.errors import JobEnded, JobNotFound
from forj.core.records import ENDED_STATES
from forj.drivers.protocol.journal import Delivery, NewEntry
from forj.queues.journals.entries import signal_entry
from forj.queues.manager import Queue
from forj.queues.store import with_retries


def encode_signal(kind: JobKind, name: str, value: object, signal_id: str | None) -> NewEntry:
    """Raises `InvalidOption` unless the job declares it, and `InvalidPayload` for a bad value."""
    encoded = kind.types.signal(name).encode(value, kind.manager().settings.max_payload_bytes)
    return signal_entry(name, encoded[0], None if signal_id is None else check_key(signal_id, "id"))


def send_signal(queue: Queue, job_id: str, signal: NewEntry) -> bool:
    """Returns False if a signal with its id had come before. Blocks."""
    delivery, tries = Delivery(job_id, signal, is_urgent=True, needs_unfinished=True), 0

    def deliver() -> bool:
        nonlocal tries
        tries += 1
        ((state, is_duplicate),) = queue.journals.deliver([delivery])
        if state is None:
            raise JobNotFound(f'no job {job_id!r} is in the queue "{queue.name}" any longer')
        if state in ENDED_STATES and not is_duplicate:
            how = "was cancelled" if state == "cancelled" else f"has {state}"
            fix = "; retry it first" if state == "failed" else ""
            raise JobEnded(f"the signal was not sent, since job {job_id!r} {how}{fix}")
        return not is_duplicate or tries > 1  # after a lost reply, it finds itself

    return with_retries(deliver)
