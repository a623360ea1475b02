"""Health sockets: each of an app's processes answers on a Unix socket with its health report.

Unlike a status file, a socket cannot go stale: a killed process refuses the connection, and a
frozen one accepts it and says nothing. The sockets are kept outside the project, which may be
read-only, and not under TMPDIR, which a service and an operator's shell seldom share.
"""

import json
import logging
import os
import socket
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from forj.core.manifest import App

log = logging.getLogger("forj.worker")

FOLDER_VARIABLE = "FORJ_HEALTH_DIR"

_FOLDERS = ("/tmp", "/dev/shm")  # a read-only container can still write to the second
_TICK = 0.5


class HealthSocket:
    """Answers each caller with `report()`, from a thread, until it is closed."""

    def __init__(self, app: App, report: Callable[[], object]) -> None:
        self._name = f"{_key(app)}-{os.getpid()}-{os.urandom(3).hex()}.sock"
        self._report = report
        self._path: Path | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> None:
        self.open()

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def open(self) -> None:
        try:
            listener = self._listen()
        except OSError as error:
            log.warning(
                "`health` will not find this process: %s; set %s to a short, writable path",
                error,
                FOLDER_VARIABLE,
            )
            return
        threading.Thread(
            target=self._serve, args=(listener,), name="forj-health", daemon=True
        ).start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._path is not None:
            with suppress(OSError):
                _connect(self._path).close()  # ends the thread's wait in `accept`
            with suppress(OSError):
                self._path.unlink()

    def _listen(self) -> socket.socket:
        *preferred, last = _bases()
        for base in preferred:
            with suppress(OSError):
                return self._listen_under(base)
        return self._listen_under(last)

    def _listen_under(self, base: Path) -> socket.socket:
        folder = base / f"forj-health-{os.geteuid()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.lstat().st_uid != os.geteuid():
            raise PermissionError(f"{folder} belongs to another user")
        _remove_stale(folder)
        with ExitStack() as on_failure:
            listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(folder / self._name))
            listener.listen(socket.SOMAXCONN)
            on_failure.pop_all()
        listener.settimeout(_TICK)
        _listeners.add(listener)
        self._path = folder / self._name
        return listener

    def _serve(self, listener: socket.socket) -> None:
        while not self._is_closed:
            try:
                with listener.accept()[0] as caller, suppress(OSError):
                    caller.settimeout(_TICK)
                    caller.sendall(json.dumps(self._report()).encode())
            except TimeoutError:
                pass
            except OSError:  # out of descriptors, say
                time.sleep(_TICK)
            with self._lock, suppress(OSError):
                if not self._is_closed and self._path and not self._path.exists():
                    replaced, listener = listener, self._listen()  # /tmp has been cleaned
                    replaced.close()
        listener.close()


def ask_health_sockets(app: App, timeout: float) -> list[tuple[int, dict[str, Any] | None]]:
    """Each running process's pid and report, which is None if it gave none in time."""
    give_up_at = time.monotonic() + timeout
    answers: list[tuple[int, dict[str, Any] | None]] = []
    with ExitStack() as stack:
        connections = []
        for path in _paths(app):
            pid = int(path.name.split("-")[1])
            try:
                connections.append((pid, stack.enter_context(_connect(path))))
            except BlockingIOError:  # its backlog is full, so it has long stopped answering
                answers.append((pid, None))
            except (ConnectionError, FileNotFoundError):
                continue
        for pid, connection in connections:
            try:
                answers.append((pid, json.loads(_receive(connection, give_up_at))))
            except TimeoutError:
                answers.append((pid, None))
            except (ConnectionError, ValueError):  # it has ended meanwhile
                continue
    return sorted(answers, key=lambda answer: answer[0])


def _key(app: App) -> str:
    """Two copies of an app on one host, such as staging and production, are two apps."""
    identity = f"{app.name} {app.root or Path(sys.prefix).resolve()}"
    return f"{zlib.crc32(os.fsencode(identity)):08x}"


def _bases() -> list[Path]:
    chosen = os.environ.get(FOLDER_VARIABLE)
    return [Path(folder) for folder in ([chosen] if chosen else _FOLDERS)]


def _paths(app: App) -> Iterator[Path]:
    """Those of this user's processes; root sees everyone's."""
    for base in _bases():
        yield from base.glob(f"forj-health-{os.geteuid() or '*'}/{_key(app)}-[0-9]*-*.sock")


def _connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if error := connection.connect_ex(str(path)):
        connection.close()
        raise OSError(error, os.strerror(error))
    return connection


def _receive(connection: socket.socket, give_up_at: float) -> bytes:
    connection.settimeout(max(give_up_at - time.monotonic(), 0.01))
    return b"".join(iter(lambda: connection.recv(65_536), b""))


def _remove_stale(folder: Path) -> None:
    """Remove what killed processes have left."""
    for path in folder.glob("*.sock"):
        with suppress(OSError):
            try:
                _connect(path).close()
            except ConnectionRefusedError:
                path.unlink()


_listeners: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _after_fork() -> None:
    """Or a handler's child could keep the socket open, and make a dead worker look frozen."""
    for listener in _listeners:
        listener.close()


os.register_at_fork(after_in_child=_after_fork)
