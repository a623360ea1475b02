"""Tracebacks as a job's history and the log show them: bounded, and of the application's code."""

import linecache
import sys
import traceback
from types import FrameType, TracebackType

from forj.core.bounds import MAX_TRACEBACK_LENGTH
from forj.core.outcomes import Permanent, describe
from forj.core.text import shorten

_MACHINERY = ("forj.", "asyncio.", "contextlib", "concurrent.", "asgiref.")
_LONGEST_PLACE = 300


def format_traceback(error: BaseException) -> str:
    try:
        lines = traceback.format_exception(
            type(error), error, _from_users_code(error.__traceback__)
        )
        text = "".join(shorten(line, MAX_TRACEBACK_LENGTH // 2) for line in lines)
    except BaseException:  # the exception is the application's, and may fail in any way
        text = describe(error)
    return shorten(text, MAX_TRACEBACK_LENGTH)


def place_of(error: BaseException) -> str | None:
    """Where the application's code raised an error, or called the library that did.

    It has the line's text and not its number, and the module and not its path, so that it stays
    the same from one deploy to the next.
    """
    try:
        frames = list(traceback.walk_tb(_from_users_code(_origin(error).__traceback__)))
    except BaseException:  # the exception is the application's, and may fail in any way
        return None
    outside = [each for each in frames if not _is_machinery(each[0])]
    # An application that is installed as a wheel cannot be told from its libraries.
    own = [each for each in outside if "-packages" not in each[0].f_code.co_filename] or outside
    if not own:
        return None
    frame, number = own[-1]
    line = linecache.getline(frame.f_code.co_filename, number or 0).strip() or f"line {number}"
    function = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
    return shorten(f"{function}: {line}", _LONGEST_PLACE)


def _origin(error: BaseException) -> BaseException:
    """The error that a `Permanent` or a task group has only passed on."""
    inner: object = None
    if isinstance(error, BaseExceptionGroup):
        inner = error.exceptions[0]
    elif isinstance(error, Permanent) and error.args:
        inner = error.args[0]
    return _origin(inner) if isinstance(inner, BaseException) and inner.__traceback__ else error


def _is_machinery(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package == "forj" or package in sys.stdlib_module_names


def _from_users_code(entry: TracebackType | None) -> TracebackType | None:
    """Skip the leading frames that belong to forj, its generated code and the event loop."""
    while entry is not None:
        module = entry.tb_frame.f_globals
        name = str(module.get("__name__"))
        is_generated = name.endswith(".registry") and "REGISTRY" in module and "runtime" in module
        if not is_generated and not name.startswith(_MACHINERY):
            break
        entry = entry.tb_next
    return entry
