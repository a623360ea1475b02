"""Schedules, and when they tick. Times are milliseconds since the epoch."""

import itertools
import json
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from forj.core import cron
from forj.core.durations import Duration, format_duration, to_millis, to_seconds
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.core.text import nearest

CatchUp: TypeAlias = bool | Literal["latest"]


@dataclass(frozen=True)
class Cron:
    """Ticks by a five-field cron expression, in a time zone.

    `catch_up` says what becomes of ticks that pass while no worker runs: "latest" makes one run for
    them all, True makes up each, and False drops them. With `overlap`, a tick fires even though the
    last one's job has not ended.
    """

    expression: str
    tz: str = "UTC"
    catch_up: CatchUp = "latest"
    overlap: bool = False

    def __str__(self) -> str:
        return f"{self.expression} ({self.tz})"

    def ticks_after(self, time: int) -> Iterator[int]:
        from cronsim import CronSim  # here, because every producer imports the manifest

        start = datetime.fromtimestamp(time // 1_000, self._zone())
        for tick in CronSim(cron.for_cronsim(self.expression), start):
            # In the repeated hour, a wall-clock time that lies ahead may be long past.
            if (millis := round(tick.timestamp()) * 1_000) > time:
                yield millis

    def check(self) -> None:
        from cronsim import CronSimError

        self._zone()
        try:
            if not isinstance(self.expression, str):
                raise ValueError('it must be text, such as "0 3 * * *"')
            next(self.ticks_after(0))
            cron.check_steps(self.expression)
            cron.check_days(self.expression)
        except (CronSimError, StopIteration, ValueError) as error:
            reason = str(error).replace("Bad", "bad") or "it never comes"
            raise InvalidOption(
                f"invalid cron expression {quoted(self.expression)}: {reason}"
            ) from None

    def _zone(self) -> tzinfo:
        import zoneinfo

        try:
            return UTC if self.tz == "UTC" else zoneinfo.ZoneInfo(self.tz)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            match = nearest(str(self.tz), zoneinfo.available_timezones())
            hint = f'did you mean "{match}"?' if match else 'use a name such as "Europe/Berlin"'
            raise InvalidOption(f"unknown time zone {quoted(self.tz)}; {hint}") from None


@dataclass(frozen=True, init=False)
class Every:
    """Ticks at each multiple of an interval since the epoch. Its options are `Cron`'s."""

    interval: float
    catch_up: CatchUp
    overlap: bool

    def __init__(
        self, interval: Duration, *, catch_up: CatchUp = "latest", overlap: bool = False
    ) -> None:
        if (seconds := to_seconds(interval, "the interval")) < 0.1:
            raise InvalidOption(f"the interval must be at least 100ms, not {quoted(interval)}")
        vars(self).update(interval=seconds, catch_up=catch_up, overlap=overlap)

    def __str__(self) -> str:
        return f"every {format_duration(self.interval)}"

    def ticks_after(self, time: int) -> Iterator[int]:
        interval = to_millis(self.interval)
        return itertools.count((time // interval + 1) * interval, interval)


Schedule: TypeAlias = Cron | Every


def last_ticks(schedule: Schedule, since: int, until: int, count: int) -> list[int]:
    """Oldest first. It looks back from `until`, since a long gap may hold millions of ticks."""
    reach = 60_000
    while True:
        start = max(until - reach, since)
        passed = itertools.takewhile(lambda tick: tick <= until, schedule.ticks_after(start))
        ticks = deque(passed, maxlen=count)
        if len(ticks) == count or start == since:
            return list(ticks)
        reach *= 4


@lru_cache(maxsize=256)  # after an outage, schedules that are alike all ask the same
def count_ticks(schedule: Schedule, since: int, until: int) -> int:
    """Those after `since`, up to and including `until`."""
    if isinstance(schedule, Every):
        interval = to_millis(schedule.interval)
        return max(until // interval - since // interval, 0)
    return sum(1 for _ in itertools.takewhile(until.__ge__, schedule.ticks_after(since)))


class TickMark(NamedTuple):
    """What a queue remembers of a schedule: the last tick dealt with, and what came of ticks."""

    tick: int
    schedule: str  # as it was then
    job_id: str | None = None  # the last job fired
    job_tick: int | None = None
    skipped: int = 0  # ticks, since the schedule was first seen
    skip_reason: str | None = None  # of the last of those

    @classmethod
    def decode(cls, text: str) -> "TickMark":
        return cls(*json.loads(text)[: len(cls._fields)])  # a newer build may have added to it

    def encode(self) -> str:
        return json.dumps(self)


def to_schedule(value: object) -> Schedule | None:
    if value is not None and not isinstance(value, Schedule):
        raise InvalidOption(
            f"schedule must be forj.Cron(...) or forj.Every(...), not {quoted(value)}"
        )
    if value and not (isinstance(value.catch_up, bool) or value.catch_up == "latest"):
        raise InvalidOption(
            f'catch_up must be "latest", True or False, not {quoted(value.catch_up)}'
        )
    if value and not isinstance(value.overlap, bool):
        raise InvalidOption(f"overlap must be True or False, not {quoted(value.overlap)}")
    if isinstance(value, Cron):
        value.check()
    return value
