"""How a command says what it could not find out."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import ParamSpec

from forj.cli.output import tell
from forj.core.errors import ForjError, Outage, QueueUnavailable

P = ParamSpec("P")

# The last word of each command that changes stored jobs, queues, schedules or messages.
_CHANGING_VERBS = {
    *("pause", "resume", "retry", "forget", "flush", "purge", "prune", "cancel", "signal", "run"),
    *("delete", "expedite", "restart", "publish", "ack", "nack", "redrive", "move"),
    *("create_queue", "delete_queue", "receive", "subscribe"),
}


def fail_if_unknown(
    what: str, reasons: Mapping[str, ForjError | str], *, is_partial: bool = True
) -> None:
    """End a command that has shown what it could, so that no script takes that for all.

    `reasons` says, by queue, why each has not answered.
    """
    if not reasons:
        return
    if is_partial:  # or else the error says it all
        tell(f"warning: {what} of {', '.join(reasons)} are unknown")
    *others, last = {str(reason): reason for reason in reasons.values()}.values()
    for reason in others:
        tell(f"error: {reason}")
    raise last if isinstance(last, ForjError) else QueueUnavailable(last)


def admitting_doubt(name: str, command: Callable[P, None]) -> Callable[P, None]:
    """A store that has hung may still do what it was sent, so a change says so after an outage."""
    if name.partition(":")[2] not in _CHANGING_VERBS:
        return command

    @wraps(command)
    def admitting(*args: P.args, **flags: P.kwargs) -> None:
        try:
            command(*args, **flags)
        except Outage as error:
            doubt = "the change may have taken effect, or may yet, so look before you repeat it"
            raise Outage(f"{error}; {doubt}") from error

    return admitting
