"""Debounced jobs: a burst of dispatches makes one run, with the latest payload."""

from dataclasses import dataclass
from typing import Self

from forj.core.controls.base import Control, digest_of, to_interval
from forj.core.controls.templates import field_names
from forj.core.durations import Duration, format_duration, to_millis
from forj.core.env import Env, variables_in
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted


@dataclass(frozen=True, init=False)
class Debounce:
    """Run a job once its dispatches have stopped for a while, with the latest payload.

        @forj.job("search:reindex", debounce=forj.Debounce("5s", by=("id",), max_wait="1m"))

    A dispatch that finds an equal job which has yet to start gives it its own payload, and returns
    that job's handle. A dispatch during the run makes one more run, after it.

    Args:
        quiet: How long there must be no further dispatch.
        by: Jobs are equal if they have the same tenant, and the same values in these fields of the
            payload. By default they need the same payload.
        max_wait: The longest from the first dispatch to the run. By default there is no limit.
    """

    quiet: float
    by: tuple[str, ...]
    max_wait: float | None

    def __init__(
        self,
        quiet: Duration | Env,
        *,
        by: tuple[str, ...] = (),
        max_wait: Duration | Env | None = None,
    ) -> None:
        period = to_interval(quiet, "the quiet time")
        longest = None if max_wait is None else to_interval(max_wait, "max_wait")
        if longest and not any(variables_in((period, longest))) and longest < period:
            raise InvalidOption(f"max_wait must not be below the quiet time, {quoted(quiet)}")
        vars(self).update(quiet=period, by=field_names(by), max_wait=longest)


class DebounceKey(Control):
    """`d/<max_wait>/<digest>=<quiet>`. A quiet time of 0 marks a resend from an outbox."""

    kind = "d"
    has_line = True

    @classmethod
    def of(cls, declared: Debounce, identity: object) -> Self:
        max_wait = str(to_millis(declared.max_wait or 0))
        return cls.from_parts(max_wait, digest_of(identity), number=to_millis(declared.quiet))

    @staticmethod
    def describe(declared: Debounce) -> str:
        text = f"by {', '.join(declared.by) or 'the whole payload'}"
        text += f", until {format_duration(declared.quiet)} of quiet"
        return f"{text}, or {format_duration(declared.max_wait)}" if declared.max_wait else text

    @property
    def quiet(self) -> int:
        return self.number

    @property
    def is_resent(self) -> bool:
        return not self.number

    @property
    def max_wait(self) -> int:
        """0 for no limit."""
        return int(self.parts[0])


def to_debounce(value: object) -> Debounce | None:
    if value is not None and not isinstance(value, Debounce):
        raise InvalidOption(f'debounce must be like forj.Debounce("5s"), not {quoted(value)}')
    return value
