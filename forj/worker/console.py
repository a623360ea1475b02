"""How `bin/app` prints log records, where the application has not said how."""

import json
import logging
import os
import sys
import threading
import time
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TextIO

from forj.core.outcomes import describe
from forj.core.text import printable, shorten
from forj.core.tracebacks import format_traceback
from forj.worker.outlet import Outlet

_OUR_FIELDS = {
    *vars(logging.makeLogRecord({})),
    "message",
    "asctime",
    "time",
    "level",
    "logger",
    "pid",
}
_logger_named = lru_cache(maxsize=256)(logging.getLogger)
_LONGEST_MESSAGE = 65_536  # characters
_DIM = "2"
_COLOURS = {"DEBUG": _DIM, "INFO": "32", "WARNING": "33", "ERROR": "31", "CRITICAL": "1;31"}


class Console(logging.StreamHandler[TextIO]):
    """Writes to stderr, from before the application is imported."""

    def __init__(self, *, as_json: bool, shows_pid: bool) -> None:
        super().__init__()
        self._outlet = None if sys.stderr is None else Outlet(sys.stderr.fileno())
        self._encoding = getattr(sys.stderr, "encoding", "utf-8")
        self.setFormatter(_JsonFormatter() if as_json else _TextFormatter(shows_pid=shows_pid))
        # Not yet on the root logger, where it would make the application's basicConfig do nothing.
        logging.lastResort = self
        if as_json:
            _log_what_python_prints()

    def emit(self, record: logging.LogRecord) -> None:
        if self._outlet is None:
            return
        try:
            text = self.format(record) + "\n"
            if dropped := self._outlet.dropped:
                notice = f"{dropped:,} log record(s) were dropped, as nobody was reading the log"
                fields = {"name": "forj", "levelname": "WARNING", "msg": notice}
                # The last one that was written may have been cut short.
                text = f"\n{self.format(logging.makeLogRecord(fields))}\n{text}"
            self._outlet.write(text.encode(self._encoding, "backslashreplace"))
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        """Nothing is buffered."""

    def take_over(self, level: str | None) -> bool:
        """Print every record from now on, unless the application has set logging up itself."""
        root, ours = logging.getLogger(), logging.getLogger("forj")
        # dictConfig disables the loggers that exist before it, by default and seldom by intent.
        for name, logger in list(root.manager.loggerDict.items()):
            if name.partition(".")[0] == "forj" and isinstance(logger, logging.Logger):
                logger.disabled = False
        if level is not None:
            ours.setLevel(level.upper())
        if self._rivals(ours):
            return False
        root.addHandler(self)
        if level is not None or root.level == logging.WARNING:  # which is Python's default
            root.setLevel((level or "info").upper())
        return True

    def filter(self, record: logging.LogRecord) -> bool:
        """Never print what a handler of the application prints too, whenever that was added."""
        for rival in self._rivals(_logger_named(record.name)):
            if rival.level <= record.levelno and _is_on_screen(rival):
                return False
        return True

    def _rivals(self, logger: logging.Logger | None) -> list[logging.Handler]:
        rivals = []
        while logger is not None:
            for handler in logger.handlers:
                if handler is not self and type(handler) is not logging.NullHandler:
                    rivals.append(handler)
            logger = logger.parent if logger.propagate else None
        return rivals


def _is_on_screen(handler: logging.Handler) -> bool:
    is_rich = hasattr(handler, "console")
    return is_rich or getattr(handler, "stream", False) in (sys.stderr, sys.stdout)


def _message(record: logging.LogRecord) -> str:
    try:
        return shorten(record.getMessage(), _LONGEST_MESSAGE)
    except Exception as error:
        return f"{record.pathname}:{record.lineno} cannot be logged: {describe(error)}"


def _traceback(record: logging.LogRecord) -> str | None:
    error = record.exc_info[1] if record.exc_info else None
    return record.exc_text or (None if error is None else format_traceback(error).rstrip())


@lru_cache(maxsize=1)
def _local_time(second: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(second))


class _TextFormatter(logging.Formatter):
    def __init__(self, *, shows_pid: bool) -> None:
        super().__init__()
        self._shows_pid = shows_pid
        is_terminal = sys.stderr is not None and sys.stderr.isatty()
        is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        self._has_colour = is_terminal and not is_refused

    def format(self, record: logging.LogRecord) -> str:
        fields = vars(record)
        origin = "" if record.name.partition(".")[0] == "forj" else f"{record.name}: "
        if record.name == "forj.job" and "job_id" in fields:
            origin = f"{fields['job']} {fields['job_id']}: "
        if self._shows_pid:
            origin = f"[{record.process}] {origin}"
        text = origin + _message(record)
        if traceback := _traceback(record):
            text += "\n" + traceback
        if record.stack_info:
            text += "\n" + record.stack_info
        # Continuation lines are indented, so that no text can pass for a record of its own.
        text = printable(text, keep="\n\t").replace("\n", "\n    ")
        when = self._paint(_local_time(int(record.created)), _DIM)
        level = self._paint(f"{record.levelname:<7}", _COLOURS.get(record.levelname, "0"))
        return f"{when} {level} {text}"

    def _paint(self, text: str, colour: str) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self._has_colour else text


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": when,
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": _message(record),
        }
        if traceback := _traceback(record):
            line["traceback"] = traceback
        if record.stack_info:
            line["stack"] = record.stack_info
        extras = {key: value for key, value in vars(record).items() if key not in _OUR_FIELDS}
        with suppress(Exception):
            if len(text := _strict_json(line | extras)) <= 4 * _LONGEST_MESSAGE:
                return text
        return _strict_json(line | {str(key): _as_json(extras[key]) for key in extras})


def _strict_json(value: object) -> str:
    return json.dumps(value, default=str, allow_nan=False)


def _as_json(value: object) -> object:
    try:
        text = _strict_json(value)
    except Exception as error:  # NaN, a cycle, or a key that is not text
        return f"(not JSON: {describe(error)})"
    return value if len(text) <= _LONGEST_MESSAGE else shorten(text, _LONGEST_MESSAGE)


def _log_what_python_prints() -> None:
    """Warnings and uncaught exceptions, which would reach a collector as stray lines of text."""
    python = logging.getLogger("python")

    def show_warning(message: object, category: type, file: str, line: int, *_: object) -> None:
        python.warning("%s:%d: %s: %s", file, line, category.__name__, message)

    def show_uncaught(_: object, error: BaseException, __: object) -> None:
        python.critical("%s", describe(error), exc_info=error)

    def show_lost(lost: Any) -> None:
        if not isinstance(lost.exc_value, SystemExit):
            python.error("an exception that nothing could catch", exc_info=lost.exc_value)

    warnings.showwarning = show_warning  # type: ignore[assignment]
    sys.excepthook = show_uncaught
    threading.excepthook = sys.unraisablehook = show_lost
