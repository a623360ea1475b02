"""How long a job waits before each retry."""

import math
import random
from dataclasses import dataclass

from forj.core.durations import Duration, to_seconds
from forj.core.env import Env, check_or_defer, variables_in
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

_HOUR = 3_600.0


@dataclass(frozen=True, init=False)
class Backoff:
    """The delay before each retry of a job: exponential, with jitter and a ceiling.

    Example:
        ```python
        # About 5s, 15s, 45s, and then a minute each time.
        @forj.job("mail:send", retries=8, backoff=forj.Backoff("5s", factor=3, maximum="1m"))
        ```

    Args:
        initial: The delay before the first retry.
        factor: How many times longer each delay is than the last, from 1 (constant) to 1,000.
        maximum: The longest delay. By default an hour, or `initial` if that is longer.
        jitter: Each delay is lengthened at random by up to this fraction, from 0 to 1, so that
            jobs which failed together do not all retry together.

    Raises:
        InvalidOption: A value is out of range, or `maximum` is below `initial`.
    """

    initial: float
    factor: float
    maximum: float
    jitter: float

    def __init__(
        self,
        initial: Duration | Env,
        *,
        factor: float | Env = 2.0,
        maximum: Duration | Env | None = None,
        jitter: float | Env = 0.2,
    ) -> None:
        first = check_or_defer(initial, lambda value: to_seconds(value, "backoff"))
        longest = None
        if maximum is not None:
            longest = check_or_defer(maximum, lambda value: to_seconds(value, "maximum"))
        if not any(variables_in((first, longest))):  # otherwise this runs again once they are known
            longest = max(first, _HOUR) if longest is None else longest
            if longest < first:
                raise InvalidOption(
                    f"maximum ({quoted(maximum)}) must not be below initial ({quoted(initial)})"
                )
        vars(self).update(  # plain assignment is refused, since the class is frozen
            initial=first,
            factor=check_or_defer(factor, _check_factor),
            maximum=longest,
            jitter=check_or_defer(jitter, _check_jitter),
        )

    def delay(self, attempt: int) -> float:
        """Seconds to wait after the given attempt, counted from 1, has failed."""
        try:
            delay = self.initial * math.pow(self.factor, attempt - 1)
        except OverflowError:
            return self.maximum if self.initial else 0.0
        return min(delay * (1 + self.jitter * random.random()), self.maximum)


def _check_factor(factor: object) -> float:
    if not isinstance(factor, int | float) or not 1 <= factor <= 1_000:
        raise InvalidOption(f"factor must be a number from 1 to 1000, not {quoted(factor)}")
    return float(factor)


def _check_jitter(jitter: object) -> float:
    if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
        raise InvalidOption(f"jitter must be a fraction from 0 to 1, not {quoted(jitter)}")
    return float(jitter)


def to_backoff(value: Duration | Env | Backoff) -> Backoff:
    return value if isinstance(value, Backoff) else Backoff(value)
