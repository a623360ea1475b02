"""A step: a job that is ready to be dispatched as part of a chain or a batch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from forj.client.kinds import JobKind
from forj.core.controls import RELAY
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.drivers.protocol import NewJob

R_co = TypeVar("R_co", covariant=True)


@dataclass(frozen=True, repr=False)
class Step(Generic[R_co]):
    """Make one with `jobs.<job>.step(payload)`."""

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


def placed(job: NewJob, job_id: str, follow_up: Mapping[str, Any] | None = None) -> NewJob:
    """Give a step's job its id, and what is to follow its ending."""
    if not follow_up:
        return job._replace(id=job_id)
    return job._replace(
        id=job_id,
        header=replace(job.header, follow_up=follow_up),
        controls=",".join(filter(None, [job.controls, str(RELAY)])),
    )
