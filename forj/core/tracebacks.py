"""Tracebacks as a job's history and the log show them: bounded, and of the application's code."""

import traceback
from types import TracebackType

from forj.core.bounds import MAX_TRACEBACK_LENGTH
from forj.core.outcomes import describe
from forj.core.text import shorten

_MACHINERY = ("forj.", "asyncio.", "contextlib", "concurrent.", "asgiref.")
_GENERATED = "Every handler, and the providers that it needs"  # how a registry's docstring begins


def format_traceback(error: BaseException) -> str:
    try:
        lines = traceback.format_exception(
            type(error), error, _from_users_code(error.__traceback__)
        )
        text = "".join(shorten(line, MAX_TRACEBACK_LENGTH // 2) for line in lines)
    except BaseException:  # the exception is the application's, and may fail in any way
        text = describe(error)
    return shorten(text, MAX_TRACEBACK_LENGTH)


def _from_users_code(entry: TracebackType | None) -> TracebackType | None:
    while entry is not None:
        module = entry.tb_frame.f_globals
        is_generated = str(module.get("__doc__")).startswith(_GENERATED)
        if not is_generated and not str(module.get("__name__")).startswith(_MACHINERY):
            break
        entry = entry.tb_next
    return entry
