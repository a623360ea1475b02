"""Unique jobs: a dispatch adds nothing if an equal job is already stored."""

from dataclasses import dataclass

from forj.core.controls.base import Control, digest_of, to_interval
from forj.core.controls.templates import field_names
from forj.core.durations import Duration, format_duration, to_millis
from forj.core.env import Env
from forj.core.errors import InvalidOption
from forj.core.quoting import quoted


@dataclass(frozen=True, init=False)
class Unique:
    """Drop a dispatch if an equal job is already stored, and return that job's handle instead.

        @forj.job("search:reindex", unique=forj.Unique(by=("document_id",)))

    Jobs are equal if they have the same tenant and the same values in the payload fields `by`, or
    else the same payload. Without a `window`, a dispatch is dropped while the equal job has yet to
    start, and two equal jobs never run at once. With one, it is dropped for that long after the
    first dispatch, even if that job has ended.
    """

    by: tuple[str, ...]
    window: float | None

    def __init__(self, *, by: tuple[str, ...] = (), window: Duration | Env | None = None) -> None:
        names = field_names(by)
        vars(self).update(
            by=names, window=None if window is None else to_interval(window, "window")
        )


class UniqueKey(Control):
    """`u/<digest>=<window>`. The key-value entry of that name holds the id of the job that has it.

    With no window, a job gives that entry up when it starts, and takes `started_key` instead. So
    one successor can be stored, which waits until the first job has ended.
    """

    kind = "u"

    @classmethod
    def of(cls, declared: Unique, identity: object) -> "UniqueKey":
        return cls.from_parts(digest_of(identity), number=to_millis(declared.window or 0))

    @staticmethod
    def describe(declared: Unique) -> str:
        fields = ", ".join(declared.by) or "the whole payload"
        if declared.window:
            return f"by {fields}, for {format_duration(declared.window)}"
        return f"by {fields}, until the job starts"

    @property
    def window(self) -> int:
        return self.number

    @property
    def started_key(self) -> str:
        return f"{self.key}/started"


def to_unique(value: object) -> Unique | None:
    """Check a job's `unique=` option."""
    if isinstance(value, Unique):
        return value
    if not isinstance(value, bool):
        raise InvalidOption(f"unique must be True, False or forj.Unique(...), not {quoted(value)}")
    return Unique() if value else None
