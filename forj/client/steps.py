"""A step: a job that is ready to be dispatched as part of a chain or a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from forj.client.kinds import JobKind
from forj.core.controls.continuation import CONTINUES
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.drivers.protocol.jobs import NewJob

R_co = TypeVar("R_co", covariant=True)


class BatchMember(Generic[R_co]):
    """A step or a chain. With this base, a type checker finds the result of a list of both."""


@dataclass(frozen=True, repr=False)
class Step(BatchMember[R_co]):
    """A job with its payload and options, which has not been dispatched.

    Make one with `jobs.<job>.step(payload)`, and give it to `jobs.chain`, `jobs.batch` or
    `on_commit`. Its type parameter is the job's result.
    """

    _kind: JobKind
    _job: NewJob

    def __repr__(self) -> str:
        return f"<Step {self._kind.spec.name}>"


def check_step(step: object, what: str) -> Step[Any]:
    if not isinstance(step, Step):
        raise InvalidOption(
            f"{what} must be a step, as jobs.<job>.step(payload) makes; not {quoted(step)}"
        )
    return step


def as_step(job: NewJob, job_id: str, follow_up: Mapping[str, Any] | None = None) -> NewJob:
    """Give a step's job its id, and say in its header which chain or batch waits for it.

    With a `follow_up`, the store records a `Continuation` when the job ends.
    """
    if not follow_up:
        return job._replace(id=job_id)
    return job._replace(
        id=job_id,
        header=replace(job.header, follow_up=follow_up),
        controls=(*job.controls, CONTINUES),
    )
