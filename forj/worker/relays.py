"""Tells chains and batches that their jobs have ended. Doing so twice changes nothing."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from forj.client.chains import next_step
from forj.client.follow_ups import release, send_once
from forj.client.kinds import JobKind
from forj.client.tally import Tally
from forj.core.errors import ForjError
from forj.core.records import Status, decode_header
from forj.drivers.protocol import NewJob, Relay
from forj.queues.manager import QueueManager


class SentStep(NamedTuple):
    queue: str
    id: str


class Relayed(NamedTuple):
    """Both are by the relay's name."""

    failures: dict[str, Exception]
    sent: dict[str, SentStep]


def relay(
    relays: list[Relay], manager: QueueManager, kind_named: Callable[[str], JobKind]
) -> Relayed:
    """Blocks. Once the store has cleared a relay, give the step that it sent to `release_all`."""
    failures: dict[str, Exception] = {}
    steps: dict[str, dict[str, NewJob]] = {}
    endings: dict[tuple[str, str], dict[str, tuple[int, bool]]] = {}
    sent: dict[str, SentStep] = {}
    for ended in relays:
        try:
            if place := (ended.header.follow_up or {}).get("batch"):
                home, batch_id, member = place
                ending = (member, ended.status is Status.Succeeded)
                endings.setdefault((home, batch_id), {})[ended.name] = ending
            elif ended.status is Status.Cancelled and ended.header.follow_up:
                # Cancelling the chain may have marked its next step as sent.
                (job_id, header, *_), *_ = ended.header.follow_up["chain"]
                name = decode_header(header.encode()).name
                if spec := manager.settings.app.jobs_by_name.get(name):
                    sent[ended.name] = SentStep(spec.queue, job_id)
            elif following := next_step(ended, kind_named):
                kind, job = following
                steps.setdefault(kind.spec.queue, {})[ended.name] = job
        except Exception as error:  # such as a job that only a newer build knows
            failures[ended.name] = error

    for queue, jobs in steps.items():
        try:
            send_once(manager.queue(queue), list(jobs.values()))
            sent |= {name: SentStep(queue, job.id) for name, job in jobs.items()}
        except ForjError as error:
            failures |= dict.fromkeys(jobs, error)
    for (home, batch_id), members in endings.items():
        try:
            Tally(manager, home, batch_id).record(members.values())
        except ForjError as error:
            failures |= dict.fromkeys(members, error)
    return Relayed(failures, sent)


def release_all(steps: Iterable[SentStep], manager: QueueManager) -> None:
    """Blocks."""
    ids: dict[str, list[str]] = {}
    for step in steps:
        ids.setdefault(step.queue, []).append(step.id)
    for queue, job_ids in ids.items():
        with suppress(ForjError):  # their marks then merely stay for longer
            release(manager.queue(queue), job_ids)
