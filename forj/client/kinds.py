"""A kind of job: its policy, its types and its queue. Jobs and handles of both clients use one."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from forj.core.manifest import JobSpec
from forj.core.records import LOST_JOB
from forj.queues.manager import Queue, QueueManager

if TYPE_CHECKING:
    from forj.core.codec import Codec


class JobTypes:
    """Builds each codec when it is first needed, so a producer never pays for a result's."""

    def __init__(self, name: str, payload: object, result: object) -> None:
        self._name, self.payload_type, self._result = name, payload, result

    @cached_property
    def payload(self) -> "Codec":
        return self._codec(self.payload_type, "payload")

    @cached_property
    def result(self) -> "Codec":
        return self._codec(self._result, "result")

    def _codec(self, annotation: object, role: str) -> "Codec":
        from forj.core.codec import Codec

        return Codec(annotation, f'the {role} of "{self._name}"')


class JobKind:
    def __init__(self, spec: JobSpec, types: JobTypes, manager: Callable[[], QueueManager]) -> None:
        self.spec = spec
        self.types = types
        self.manager = manager

    def is_named(self, name: str) -> bool:
        return name in (self.spec.name, *self.spec.aliases, LOST_JOB)

    def queue(self) -> Queue:
        return self.manager().queue(self.spec.queue)
