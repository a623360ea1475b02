"""The key-value entries in which a queue keeps how far each declared schedule has fired.

    schedule/<job>            the state of a job's only schedule
    schedule/<job>/<digest>   that of one of several, which is known by its ticks and its payload
    schedule-pause/<job>      "paused", or when the job's schedules were last resumed

A schedule keeps the entry that it has when others join or leave it. A renamed job goes on with the
entries of its former name, so that old and new workers share them.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from forj.core.manifest import JobSpec
from forj.core.schedules import Schedule, TickMark, digest_of
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.queues.manager import Queue

_PAUSED = "paused"

_Texts = dict[str, str | None]


class ScheduleEntry(NamedTuple):
    job: JobSpec
    schedule: Schedule
    key: str
    text: str | None  # None for a schedule that no worker has seen
    pause: str | None

    @property
    def state(self) -> TickMark | None:
        return None if self.text is None else TickMark.decode(self.text)

    @property
    def is_paused(self) -> bool:
        return self.pause == _PAUSED

    @property
    def resumed_at(self) -> int:
        return 0 if self.is_paused else int(self.pause or 0)


def read_schedule_states(queue: Queue, jobs: Sequence[JobSpec]) -> tuple[list[ScheduleEntry], int]:
    """The entry of each of the jobs' schedules, and the store's clock. Blocks."""
    wanted = []
    for job in jobs:
        wanted += _keys("schedule", job) + _keys("schedule-pause", job)
        wanted += [key for each in job.schedules for key in _own_keys(job, each)]
    texts: _Texts = {}
    now = 0
    for start in range(0, len(wanted), CHUNK_SIZE):
        chunk = wanted[start : start + CHUNK_SIZE]
        found, now = queue.kv.get_many(chunk)
        texts.update(zip(chunk, found, strict=True))
    return [entry for job in jobs for entry in _entries(job, texts)], now


def set_declared_paused(queue: Queue, job: JobSpec, is_paused: bool) -> None:
    """Pause or resume all of a job's declared schedules. Blocks."""
    keys = _keys("schedule-pause", job)
    while True:
        values, now = queue.kv.get_many(keys)
        texts = dict(zip(keys, values, strict=True))
        key = _in_use(keys, texts)
        if (texts[key] == _PAUSED) == is_paused:
            return
        if queue.kv.swap(Swap(key, texts[key], _PAUSED if is_paused else str(now))):
            return


def _entries(job: JobSpec, texts: _Texts) -> Iterator[ScheduleEntry]:
    pause = texts[_in_use(_keys("schedule-pause", job), texts)]
    jobs_key = _in_use(_keys("schedule", job), texts)
    text = texts[jobs_key]
    owner = TickMark.decode(text).schedule if text else None
    # Variables may have made two of them the same.
    schedules = {digest_of(each): each for each in job.schedules}
    for schedule in schedules.values():
        key = _in_use(_own_keys(job, schedule), texts)
        if texts[key] is None and (len(schedules) == 1 or str(schedule) == owner):
            key, owner = jobs_key, None
        yield ScheduleEntry(job, schedule, key, texts[key], pause)


def _keys(kind: str, job: JobSpec) -> list[str]:
    return [f"{kind}/{name}" for name in (job.name, *job.aliases)]


def _own_keys(job: JobSpec, schedule: Schedule) -> list[str]:
    return [f"{key}/{digest_of(schedule)}" for key in _keys("schedule", job)]


def _in_use(keys: list[str], texts: _Texts) -> str:
    """The first key that has an entry, or else that of the job's current name."""
    return next(filter(texts.get, keys), keys[0])
