"""How long a job waits before each retry."""

import math
import random
from dataclasses import dataclass

from forj.core.durations import Duration, to_seconds
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted

_HOUR = 3_600.0


@dataclass(frozen=True, init=False)
class Backoff:
    """Wait `initial`, then `factor` times longer each retry, never more than `maximum`.

    Each delay is lengthened at random by up to the fraction `jitter`, so that jobs which failed
    together do not return together. `maximum` is an hour, or `initial` where that is longer.
    """

    initial: float
    factor: float
    maximum: float
    jitter: float

    def __init__(
        self,
        initial: Duration,
        *,
        factor: float = 2.0,
        maximum: Duration | None = None,
        jitter: float = 0.2,
    ) -> None:
        first = to_seconds(initial, "backoff")
        longest = max(first, _HOUR) if maximum is None else to_seconds(maximum, "maximum")
        if longest < first:
            raise InvalidOption(
                f"maximum ({quoted(maximum)}) must not be below initial ({quoted(initial)})"
            )
        if not isinstance(factor, int | float) or not 1 <= factor <= 1_000:
            raise InvalidOption(f"factor must be a number from 1 to 1000, not {quoted(factor)}")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise InvalidOption(f"jitter must be a fraction from 0 to 1, not {quoted(jitter)}")
        vars(self).update(
            initial=first, factor=float(factor), maximum=longest, jitter=float(jitter)
        )

    def delay(self, attempt: int) -> float:
        """Seconds to wait after the given attempt, counted from 1, has failed."""
        try:
            delay = self.initial * math.pow(self.factor, attempt - 1)
        except OverflowError:
            return self.maximum if self.initial else 0.0
        return min(delay * (1 + self.jitter * random.random()), self.maximum)


def to_backoff(value: "Duration | Backoff") -> Backoff:
    return value if isinstance(value, Backoff) else Backoff(value)
