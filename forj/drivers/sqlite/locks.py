"""The locks that forj takes on a SQLite file, beyond SQLite's own."""

import fcntl
import os
import random
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


class WriteLock:
    """Keeps other processes from writing or checkpointing.

    SQLite's own lock lets a checkpoint overlap a write, which before 3.51.3 can corrupt a WAL
    database. This one also spans the checkpoint that a commit may start.
    """

    def __init__(self, database: Path) -> None:
        self.path = Path(f"{database}-lock")
        self._file: int | None = None

    @contextmanager
    def held(self, timeout: float) -> Iterator[float]:
        """Yields the monotonic time from which it has been held."""
        if self._file is None:
            self._file = os.open(self.path, os.O_RDONLY | os.O_CREAT, 0o666)
        give_up_at = time.monotonic() + timeout
        while True:
            tried_at = time.monotonic()
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= give_up_at:
                    raise TimeoutError(f"no turn to write in {timeout:g}s") from None
                time.sleep(random.uniform(0.0002, 0.002))
        try:
            yield tried_at
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None


@contextmanager
def posing_as_reader(database: Path) -> Iterator[None]:
    """Meanwhile no connection, not even one of this process, can take itself for the last.

    The last one to close deletes the write-ahead log. One that a child has inherited must not: it
    holds no lock, so the log may have been replaced since by one with jobs that it has never seen.
    """
    with ExitStack() as stack:
        if hasattr(fcntl, "F_OFD_SETLKW"):  # Linux: the one kind of lock that also binds its owner
            with suppress(FileNotFoundError):
                file = stack.enter_context(database.open("rb"))
                whole_file = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
                fcntl.fcntl(file, fcntl.F_OFD_SETLKW, whole_file)
        yield
