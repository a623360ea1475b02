"""The HTTP server behind `--metrics-port`: /metrics, /healthz and /readyz."""

import errno
import json
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from forj.core.errors import ConfigError
from forj.worker.health.reports import Report

log = logging.getLogger("forj.worker")

_CHECKS = {"/healthz": "live", "/readyz": "ready"}


class Server(ThreadingTCPServer):
    """It answers from threads, so also while a handler blocks the event loop."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self,
        host: str,
        port: int,
        metrics: CollectorRegistry,
        health: Callable[[], Report],
        flags: str = "--metrics-",
    ) -> None:
        """`flags` is how the names of the flags for the host and the port begin."""
        self.metrics = metrics
        self.health = health
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            super().__init__((host, port), _Request)
        except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
            reason = _explain(error, flags)
            raise ConfigError(f"cannot serve metrics on {where}: {reason}") from None
        # A handler's child that outlived the worker would keep the port from the next one.
        os.register_at_fork(after_in_child=self.socket.close)

    def start(self) -> None:
        """It serves until the process ends, so that a drain can be watched."""
        threading.Thread(target=self.serve_forever, name="forj-http", daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), ConnectionError | TimeoutError):
            log.exception("a request to the metrics port has failed")


def _explain(error: Exception, flags: str) -> str:
    number = getattr(error, "errno", None)
    if number == errno.EADDRINUSE:
        return f"the port is in use; give each process on a host its own {flags}port"
    if number == errno.EACCES:
        return f"this user may not use that port; choose a {flags}port above 1023"
    reason = getattr(error, "strerror", error)
    return f"{reason}; {flags}host takes an address of this host, or 0.0.0.0 for all"


class _Request(BaseHTTPRequestHandler):
    server: Server
    timeout = 10  # a caller that says nothing must not keep its thread

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._answer(HTTPStatus.OK, content_type, encode(self.server.metrics))
        elif path in _CHECKS:
            report = self.server.health()
            status = HTTPStatus.OK if report[_CHECKS[path]] else HTTPStatus.SERVICE_UNAVAILABLE
            self._answer(status, "application/json", f"{json.dumps(report)}\n".encode())
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics, /healthz or /readyz\n")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """Probes would drown the worker's log."""

    def _answer(self, status: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)
