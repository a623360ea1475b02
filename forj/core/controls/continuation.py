"""The control of a job whose chain or batch must hear when it ends. Users never declare it."""

from forj.core.controls.base import Control


class Continues(Control):
    """When the job ends, its store records a `Continuation` in the same atomic write."""

    kind = "relay"


CONTINUES = Continues(Continues.kind, 0)
