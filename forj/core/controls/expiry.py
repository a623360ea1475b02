"""Expiry: a job that has not started in time is cancelled."""

from forj.core.controls.base import Control, to_interval
from forj.core.durations import Duration
from forj.core.env import Env


class Expiry(Control):
    """`x=<how long after it fell due>`. Its timer has the job after the kind, as in `x/17=0`."""

    kind = "x"


def to_expires(value: Duration | Env | None) -> float | None:
    return None if value is None else to_interval(value, "expires")
