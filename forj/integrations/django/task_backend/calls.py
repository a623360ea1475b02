"""What is stored for one call of a task."""

import json
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from math import ceil
from typing import Any

from forj.client.kinds import JobTypes
from forj.core.bounds import LOWEST_PRIORITY
from forj.integrations.django.task_backend.libraries import Library

_USUAL_PRIORITY = 50
_EXACT_PRIORITIES = 20  # up to this far from 0, each of Django's has one of forj's to itself
_HIGHEST_PRIORITY = 100


@dataclass(frozen=True)
class TaskCall:
    """The job's payload. Its name and its queue are the job's own."""

    args: list[Any]
    kwargs: dict[str, Any]
    backend: str
    priority: int  # Django's, which the job's cannot always tell
    run_after: datetime | None


@cache
def types_of(name: str) -> JobTypes:
    return JobTypes(name, TaskCall, Any)


def as_json(value: object, library: Library) -> Any:
    """The value as a task or its caller will read it: with lists for tuples, and text for keys."""
    return json.loads(json.dumps(library.normalize_json(value)))


def job_priority(priority: int) -> int:
    """From Django's 100 (first) to -100, to forj's 0 (first) to 99. Each default is the other's."""
    distance = abs(priority)
    if distance > _EXACT_PRIORITIES:
        room = _USUAL_PRIORITY if priority > 0 else LOWEST_PRIORITY - _USUAL_PRIORITY
        spread = (distance - _EXACT_PRIORITIES) * (room - _EXACT_PRIORITIES)
        distance = _EXACT_PRIORITIES + ceil(spread / (_HIGHEST_PRIORITY - _EXACT_PRIORITIES))
    return _USUAL_PRIORITY - distance if priority > 0 else _USUAL_PRIORITY + distance
