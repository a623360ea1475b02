"""Schedules, and when they tick. Times are milliseconds since the epoch."""

import hashlib
import itertools
import json
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

from forj.core import cron
from forj.core.durations import Duration, format_duration, to_millis, to_seconds
from forj.core.env import Env, check_or_defer, variables_in
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted
from forj.core.text import nearest

CatchUp: TypeAlias = bool | Literal["latest"]

OFF = "off"  # as the value of a schedule's variable


@dataclass(frozen=True, init=False)
class Cron:
    """A schedule that follows a cron expression, in a time zone. Each time it is due is a tick.

    Any worker of the job's queue fires it, once for each tick. `ctx.metadata["scheduled_for"]` has
    the tick, as ISO 8601.

    Example:
        ```python
        @forj.job("reports:nightly", schedule=forj.Cron("0 3 * * *", tz="Europe/Berlin"))
        async def nightly() -> None: ...
        ```

    Args:
        expression: Five fields (minute, hour, day, month, weekday), or "@hourly", "@daily",
            "@weekly", "@monthly" or "@yearly". `forj generate` refuses one that would not do as it
            reads, such as "*/90 * * * *".
        tz: The name of an IANA time zone.
        catch_up: What to do about ticks that passed while no worker ran. "latest" runs the last
            one, True runs each (the last 100 at most), and False runs none that is a minute late.
        overlap: Fire even while the previous tick's job has not ended. Otherwise the tick is
            skipped, or with `catch_up=True` it waits.
        payload: For a declared schedule: the job's payload as JSON data, or its arguments by
            name. `forj generate` and `forj check` hold it against the handler.
    """

    expression: str
    tz: str
    catch_up: CatchUp
    overlap: bool
    payload: object = field(hash=False)

    def __init__(
        self,
        expression: str | Env,
        tz: str | Env = "UTC",
        catch_up: CatchUp = "latest",
        overlap: bool = False,
        *,
        payload: object = None,
    ) -> None:
        # `to_schedule` checks them, since that takes imports which a producer has no need of.
        vars(self).update(expression=expression, tz=tz, catch_up=catch_up, overlap=overlap)
        vars(self).update(payload=as_json(payload))

    def __str__(self) -> str:
        return f"{self.expression} ({self.tz})"

    def ticks_after(self, time: int) -> Iterator[int]:
        """The ticks after `time`, in order. All are in milliseconds since the epoch."""
        from cronsim import CronSim  # here, because every producer imports the manifest

        start = datetime.fromtimestamp(time // 1_000, self._zone())
        for tick in CronSim(cron.for_cronsim(self.expression), start):
            # When daylight saving repeats an hour, a later wall-clock time may already be past.
            millis = round(tick.timestamp()) * 1_000
            if millis > time:
                yield millis

    def check(self) -> None:
        """Raise `InvalidOption` if the zone is unknown, or the expression invalid or misleading."""
        from cronsim import CronSimError

        if any(variables_in(self)):
            if expression := _known(self.expression):
                Cron(expression).check()
            if tz := _known(self.tz):
                Cron("@daily", tz).check()
            return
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
    """A schedule that ticks at each multiple of an interval since the epoch: "1h" is on the hour.

    Example:
        ```python
        @forj.job("cache:warm", schedule=forj.Every("5m"))
        def warm() -> None: ...
        ```

    Args:
        interval: A duration of at least 100 ms.
        catch_up: What to do about ticks that passed while no worker ran. "latest" runs the last
            one, True runs each (the last 100 at most), and False runs none that is a minute late.
        overlap: Fire even while the previous tick's job has not ended. Otherwise the tick is
            skipped, or with `catch_up=True` it waits.
        payload: For a declared schedule: the job's payload as JSON data, or its arguments by
            name. `forj generate` and `forj check` hold it against the handler.

    Raises:
        InvalidOption: The interval is no duration, or is too short.
    """

    interval: float
    catch_up: CatchUp
    overlap: bool
    payload: object = field(hash=False)

    def __init__(
        self,
        interval: Duration | Env,
        *,
        catch_up: CatchUp = "latest",
        overlap: bool = False,
        payload: object = None,
    ) -> None:
        seconds = interval if _is_off_by_default(interval) else check_or_defer(interval, _to_tick)
        vars(self).update(interval=seconds, catch_up=catch_up, overlap=overlap)
        vars(self).update(payload=as_json(payload))

    def __str__(self) -> str:
        return f"every {format_duration(self.interval)}"

    def ticks_after(self, time: int) -> Iterator[int]:
        """The ticks after `time`, in order. All are in milliseconds since the epoch."""
        interval = to_millis(self.interval)
        return itertools.count((time // interval + 1) * interval, interval)


Schedule: TypeAlias = Cron | Every


def as_json(value: Any) -> object:
    """A payload as JSON would bring it back, so that the source's and the manifest's are equal."""
    if isinstance(value, dict) and all(isinstance(key, str | int) for key in value):
        return json.loads(json.dumps({key: as_json(item) for key, item in value.items()}))
    if type(value) in (list, tuple):
        return [as_json(item) for item in value]
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    if is_number or isinstance(value, str | None):
        return json.loads(json.dumps(value))
    raise InvalidOption(
        "a schedule's payload must be JSON data (dicts, lists, text, numbers, booleans and None), "
        f"not {quoted(value)}"
    )


def _to_tick(interval: object) -> float:
    seconds = to_seconds(interval, "the interval")
    if seconds < 0.1:
        raise InvalidOption(f"the interval must be at least 100ms, not {quoted(interval)}")
    return seconds


def _is_off_by_default(value: object) -> bool:
    return isinstance(value, Env) and value.default == OFF


def _known(value: Any) -> Any:
    """What can be checked of a value before the environment is read, or None."""
    if _is_off_by_default(value):
        return None
    return value.default if isinstance(value, Env) else value


def digest_of(schedule: Schedule) -> str:
    """What tells one of a job's declared schedules from the others, in whatever order they are."""
    text = json.dumps([str(schedule), schedule.payload], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@lru_cache(maxsize=4_096)  # schedules that are alike fall due together, and all ask the same
def next_tick(schedule: Schedule, after: int) -> int | None:
    return next(schedule.ticks_after(after), None)


def is_tick(schedule: Schedule, time: int) -> bool:
    return next_tick(schedule, time - 1) == time


def last_ticks(schedule: Schedule, since: int, until: int, count: int) -> list[int]:
    """The last `count` ticks after `since`, up to and including `until`; oldest first.

    It looks back from `until` over a growing span, since a long gap may hold millions of ticks.
    """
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
    return sum(
        1 for _ in itertools.takewhile(lambda tick: tick <= until, schedule.ticks_after(since))
    )


class TickMark(NamedTuple):
    """A schedule's stored state: the last tick that was dealt with, and what came of its ticks."""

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


def to_schedule(value: object) -> Schedule | tuple[Schedule, ...] | None:
    """Check a job's `schedule=`."""
    if not isinstance(value, tuple | list):
        return None if value is None else check_schedule(value)
    schedules = tuple(map(check_schedule, value))
    fixed = [schedule for schedule in schedules if not any(variables_in(schedule))]
    for index, schedule in enumerate(fixed):
        if digest_of(schedule) in map(digest_of, fixed[:index]):
            raise InvalidOption(f"the schedule {schedule} is listed twice, with the same payload")
    return schedules or None


def check_schedule(value: object) -> Schedule:
    if isinstance(value, Env):
        raise InvalidOption("a variable goes inside the schedule: forj.Cron(forj.Env(...))")
    if not isinstance(value, Schedule):
        raise InvalidOption(
            f"schedule must be forj.Cron(...) or forj.Every(...), not {quoted(value)}"
        )
    if not (isinstance(value.catch_up, bool) or value.catch_up == "latest"):
        raise InvalidOption(
            f'catch_up must be "latest", True or False, not {quoted(value.catch_up)}'
        )
    if not isinstance(value.overlap, bool):
        raise InvalidOption(f"overlap must be True or False, not {quoted(value.overlap)}")
    if isinstance(value, Cron):
        value.check()
    return value
