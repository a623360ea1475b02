"""How `bin/app` prints log records, where the application has not said how."""

import asyncio
import json
import logging
import os
import sys
import threading
import time
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import Any, TextIO

from forj.core.outcomes import describe
from forj.core.records import timestamp
from forj.core.text import printable, shorten
from forj.core.tracebacks import format_traceback
from forj.worker.execution.attempt import Attempt
from forj.worker.telemetry.logs import log, log_outcome, outcome_fields, success_message
from forj.worker.telemetry.stderr import LogWriter

# Any other attribute of a record is an extra field, which a JSON line includes.
_RECORD_FIELDS = vars(logging.makeLogRecord({}))
_OUR_FIELDS = {*_RECORD_FIELDS, "message", "asctime", "time", "level", "logger", "pid"}
_logger_named = lru_cache(maxsize=256)(logging.getLogger)
_LONGEST_MESSAGE = 65_536  # characters
_CALL_HANDLERS = logging.Logger.callHandlers  # which Sentry and others replace, to see records
_strict_json = json.JSONEncoder(default=str, allow_nan=False).encode
_DIM = "2"
_COLOURS = {"DEBUG": _DIM, "INFO": "32", "WARNING": "33", "ERROR": "31", "CRITICAL": "1;31"}

_Success = tuple[float, Attempt]  # with when it ended


class Console(logging.StreamHandler[TextIO]):
    """Writes to stderr, from before the application is imported."""

    def __init__(self, *, as_json: bool, shows_pid: bool) -> None:
        super().__init__()
        self._writer = None if sys.stderr is None else LogWriter(sys.stderr.fileno())
        self._encoding = getattr(sys.stderr, "encoding", "utf-8")
        self._own_formatter = _JsonFormatter() if as_json else _TextFormatter(shows_pid=shows_pid)
        self.setFormatter(self._own_formatter)
        self._successes: list[_Success] = []  # whose lines are still to be written
        os.register_at_fork(after_in_child=self._successes.clear)
        # Not yet on the root logger, where it would make the application's basicConfig do nothing.
        logging.lastResort = self
        if as_json:
            _log_what_python_prints()

    def log_outcome(self, attempt: Attempt) -> None:
        """Log an attempt's line. Call it on the event loop.

        A log record costs more than a short job does. So where nothing else would see the record,
        successes get none: their lines are written together, on the loop's next turn.
        """
        if attempt.verdict.outcome != "succeeded" or attempt.stop_reason is not None:
            log_outcome(attempt)
        elif self._successes:
            self._successes.append((time.time(), attempt))
        elif log.isEnabledFor(logging.INFO) and self._is_alone():
            self._successes.append((time.time(), attempt))
            asyncio.get_running_loop().call_soon(self.flush)
        else:
            log_outcome(attempt)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._write_successes()  # which came first
            self._write(self.format(record) + "\n", 1)
        except Exception:
            self.handleError(record)

    def flush(self) -> None:
        if self._successes:
            self.acquire()
            try:
                self._write_successes()
            finally:
                self.release()

    def _write_successes(self) -> None:
        if successes := self._successes.copy():
            del self._successes[: len(successes)]  # the loop may have added more
            self._write(self._own_formatter.format_successes(successes), len(successes))

    def _write(self, text: str, records: int) -> None:
        if self._writer is None:
            return
        if dropped := self._writer.dropped:
            notice = f"{dropped:,} log record(s) were dropped, as nobody was reading the log"
            fields = {"name": "forj", "levelname": "WARNING", "msg": notice}
            # The last one that was written may have been cut short.
            text = f"\n{self.format(logging.makeLogRecord(fields))}\n{text}"
        self._writer.write(text.encode(self._encoding, "backslashreplace"), records)

    def _is_alone(self) -> bool:
        """Whether the worker's records would come to this handler, unchanged, and to no other."""
        if self.filters or log.filters or self.level or self.formatter is not self._own_formatter:
            return False
        if logging.getLogRecordFactory() is not logging.LogRecord:
            return False
        return _handlers_of(log) == [self] and type(log).callHandlers is _CALL_HANDLERS

    def take_over(self, level: str | None) -> bool:
        """Print every record from now on, unless the application has set logging up itself."""
        root, ours = logging.getLogger(), logging.getLogger("forj")
        # dictConfig disables the loggers that exist before it, by default and seldom by intent.
        for name, logger in list(root.manager.loggerDict.items()):
            if name.partition(".")[0] == "forj" and isinstance(logger, logging.Logger):
                logger.disabled = False
        if level is not None:
            ours.setLevel(level.upper())
        if self._other_handlers(ours):
            return False
        root.addHandler(self)
        if level is not None or root.level == logging.WARNING:  # which is Python's default
            root.setLevel((level or "info").upper())
        return True

    def filter(self, record: logging.LogRecord) -> bool:
        """Skip a record that one of the application's log handlers prints too."""
        for other in self._other_handlers(_logger_named(record.name)):
            if other.level <= record.levelno and _is_on_screen(other):
                return False
        return True

    def _other_handlers(self, logger: logging.Logger) -> list[logging.Handler]:
        return [handler for handler in _handlers_of(logger) if handler is not self]


def _handlers_of(logger: logging.Logger | None) -> list[logging.Handler]:
    """Those that get its records, but for any that ignore them."""
    handlers: list[logging.Handler] = []
    while logger is not None:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    return [handler for handler in handlers if type(handler) is not logging.NullHandler]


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
    if record.exc_text or error is None:
        return record.exc_text
    return format_traceback(error).rstrip()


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
        # The worker's own lines name their job already.
        if "job_id" in fields and "job" in fields and record.name != "forj.worker":
            origin = f"{fields['job']} {fields['job_id']}: {origin}"
        if self._shows_pid:
            origin = f"[{record.process}] {origin}"
        text = origin + _message(record)
        if traceback := _traceback(record):
            text += "\n" + traceback
        if record.stack_info:
            text += "\n" + record.stack_info
        # Continuation lines are indented, so that no text can pass for a record of its own.
        text = printable(text, keep="\n\t").replace("\n", "\n    ")
        return self._start(int(record.created), record.levelname) + text

    def format_successes(self, successes: list[_Success]) -> str:
        lines, second, start = [], 0, ""
        for when, attempt in successes:
            if int(when) != second:
                second = int(when)
                start = self._start(second, "INFO") + (f"[{os.getpid()}] " * self._shows_pid)
            lines.append(f"{start}{success_message(attempt)}\n")
        return "".join(lines)

    def _start(self, second: int, level: str) -> str:
        when = self._paint(_local_time(second), _DIM)
        return f"{when} {self._paint(f'{level:<7}', _COLOURS.get(level, '0'))} "

    def _paint(self, text: str, colour: str) -> str:
        return f"\x1b[{colour}m{text}\x1b[0m" if self._has_colour else text


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level, message = record.levelname.lower(), _message(record)
        line = _json_line(record.created, level, record.name, record.process, message)
        if traceback := _traceback(record):
            line["traceback"] = traceback
        if record.stack_info:
            line["stack"] = record.stack_info
        extras = {key: value for key, value in vars(record).items() if key not in _OUR_FIELDS}
        with suppress(Exception):
            text = _strict_json(line | extras)
            if len(text) <= 4 * _LONGEST_MESSAGE:
                return text
        # An extra field is huge, or is not JSON. So convert each one by itself.
        return _strict_json(line | {str(key): _as_json(extras[key]) for key in extras})

    def format_successes(self, successes: list[_Success]) -> str:
        lines, pid = [], os.getpid()
        for when, attempt in successes:
            line = _json_line(when, "info", log.name, pid, success_message(attempt))
            lines.append(_strict_json(line | outcome_fields(attempt)) + "\n")
        return "".join(lines)


def _json_line(
    created: float, level: str, logger: str, pid: int | None, message: str
) -> dict[str, object]:
    when = timestamp(int(created * 1_000))
    return {"time": when, "level": level, "logger": logger, "pid": pid, "message": message}


def _as_json(value: object) -> object:
    try:
        text = _strict_json(value)
    except Exception as error:  # NaN, a cycle, or a key that is not text
        return f"(not JSON: {describe(error)})"
    return value if len(text) <= _LONGEST_MESSAGE else shorten(text, _LONGEST_MESSAGE)


def _log_what_python_prints() -> None:
    """Log warnings and uncaught exceptions, which would otherwise be plain text amid the JSON."""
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
