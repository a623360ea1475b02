"""One connection, which sends statements in batches and gives up on a server that goes silent.

It stands on psycopg's libpq layer, because psycopg's own calls wait for an answer for ever.
"""

import select
import struct
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result

Statement = tuple[str, Sequence[object]]

SILENCE = 5.0  # seconds without a byte, after which the server counts as gone

BEGIN = ("BEGIN ISOLATION LEVEL READ COMMITTED", ())  # whatever the role's default is
COMMIT = ("COMMIT", ())

_BYTEA = psycopg.postgres.types["bytea"].oid
_WHO = "SELECT pg_backend_pid(), current_setting('server_encoding')"


class Session:
    def __init__(self, parameters: dict[str, Any]) -> None:
        self._connection = psycopg.connect(**parameters, autocommit=True)
        self._pq = self._connection.pgconn
        self._pq.notify_handler = None
        self._loader = Transformer()
        self._prepared: dict[str, bytes] = {}
        self._on_silence: Callable[[], None] | None = None
        self.is_pooled = True
        self.is_schema_current = False
        try:
            self._pq.enter_pipeline_mode()
            pid, self.server_encoding = self.run([(_WHO, ())])[0][0]
        except BaseException:
            self.close()
            raise
        # A pooler makes up the process id that it gives a client. It may hand each transaction
        # to another process, which would know nothing of our prepared statements or LISTEN.
        self.is_pooled = pid != self._pq.backend_pid
        self.server_version = self._pq.server_version // 10_000

    @property
    def is_in_transaction(self) -> bool:
        return self._pq.transaction_status != pq.TransactionStatus.IDLE

    @property
    def is_usable(self) -> bool:
        """An idle connection has something to read only when the server has said goodbye."""
        return not (self._connection.closed or self.is_in_transaction or self._is_ready(0))

    def run(
        self, statements: Sequence[Statement], on_silence: Callable[[], None] | None = None
    ) -> list[list[Any]]:
        """One round trip. Returns each statement's rows, or raises the first error.

        With `on_silence` it waits for as long as the connection lives, and calls that now and then.
        """
        self._on_silence = on_silence
        try:
            preparing = self._send(statements)
            results = self._receive()
        except BaseException:
            self.close()  # there is no telling what the server has seen
            raise
        answers, error = [], None
        for new, result in zip(preparing, results, strict=True):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                error = error_from_result(result)
            if error and new:
                del self._prepared[new]
            elif not error and not new:
                answers.append(self._rows(result))
        if error:
            raise error
        return answers

    def notifications(self, timeout: float) -> list[str]:
        heard = self._heard()
        if not heard and self._is_ready(timeout):
            self._pq.consume_input()
            heard = self._heard()
        return heard

    def close(self) -> None:
        self._connection.close()

    def _send(self, statements: Sequence[Statement]) -> list[str | None]:
        """Returns, for each result to come, the SQL that it prepares, if that is what it does."""
        preparing: list[str | None] = []
        for sql, parameters in statements:
            values = [_encode(value) for value in parameters]
            formats = [int(isinstance(value, bytes)) for value in parameters]
            if self.is_pooled:
                self._pq.send_query_params(sql.encode(), values, None, formats, pq.Format.BINARY)
            else:
                if sql not in self._prepared:
                    self._prepared[sql] = b"forj%d" % len(self._prepared)
                    self._pq.send_prepare(self._prepared[sql], sql.encode())
                    preparing.append(sql)
                self._pq.send_query_prepared(self._prepared[sql], values, formats, pq.Format.BINARY)
            preparing.append(None)
        self._pq.pipeline_sync()
        return preparing

    def _receive(self) -> list[pq.abc.PGresult]:
        while self._pq.flush():
            self._wait(select.POLLIN | select.POLLOUT)
        results: list[pq.abc.PGresult] = []
        while True:
            try:
                while self._pq.is_busy():
                    self._wait(select.POLLIN)
                result = self._pq.get_result()
                if self._pq.status == pq.ConnStatus.BAD:
                    raise psycopg.OperationalError(self._pq.get_error_message())
            except psycopg.OperationalError as error:
                last_words = (r for r in results if r.status == pq.ExecStatus.FATAL_ERROR)
                said = next((r.get_error_message() for r in last_words), None)
                raise psycopg.OperationalError(said or str(error)) from None
            if result is not None and result.status == pq.ExecStatus.PIPELINE_SYNC:
                return results
            if result is not None:
                results.append(result)

    def _wait(self, events: int) -> None:
        while not self._is_ready(SILENCE, events):
            if self._on_silence is None:
                raise psycopg.OperationalError(f"no answer in {SILENCE:g}s")
            self._on_silence()
        self._pq.consume_input()

    def _is_ready(self, timeout: float, events: int = select.POLLIN) -> bool:
        poll = select.poll()
        poll.register(self._pq.socket, events)
        return bool(poll.poll(timeout * 1_000))

    def _rows(self, result: pq.abc.PGresult) -> list[Any]:
        if not result.ntuples:
            return []
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        self._loader.set_pgresult(None)
        return rows

    def _heard(self) -> list[str]:
        return [heard.extra.decode() for heard in iter(self._pq.notifies, None)]


def bytea_array(values: Sequence[bytes]) -> bytes:
    """In the binary format: its dimensions, nulls, type, length and lower bound, then each item."""
    start = struct.pack("!5i", 1, 0, _BYTEA, len(values), 1)
    return start + b"".join([len(value).to_bytes(4) + value for value in values])


def _encode(value: object) -> bytes | None:
    """The server infers each parameter's type. Bytes go as they are, and the rest as text."""
    if value is None or isinstance(value, bytes):
        return value
    if isinstance(value, list):
        items = list(map(str, value))
        if "\\" in (text := "".join(items)) or '"' in text:
            items = [item.replace("\\", "\\\\").replace('"', '\\"') for item in items]
        value = '{"' + '","'.join(items) + '"}' if items else "{}"
    # libpq would end the text at a NUL. The server refuses this byte, as it does a NUL.
    return str(value).encode(errors="surrogatepass").replace(b"\0", b"\xff")
