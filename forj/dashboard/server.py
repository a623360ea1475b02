"""Serves the dashboard with uvicorn, for the `dashboard` command."""

import re
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

import uvicorn

from forj.core.errors import ConfigError
from forj.core.quoting import quoted
from forj.dashboard.app import Dashboard
from forj.dashboard.guards import TOKEN_VARIABLE, Guards, configured_token
from forj.queues.manager import QueueManager

_SHORT_TOKEN = 16
_MAKE_ONE = "`openssl rand -hex 32` makes one"


def serve(
    manager: QueueManager,
    host: str,
    port: int,
    names: list[str],
    *,
    read_only: bool,
    root_path: str,
    tell: Callable[[str], None],
) -> None:
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", root_path, re.ASCII):
        raise ConfigError(f'--root-path is a path such as "/jobs", not {quoted(root_path)}')
    root_path = root_path.rstrip("/")
    token = configured_token(manager.settings.app)
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not token and not ip_address(address[0]).is_loopback:
            raise ConfigError(
                f"other machines can reach {host}, so the dashboard needs a token: "
                f"set {TOKEN_VARIABLE} ({_MAKE_ONE}), or leave out --host"
            )
        guards = Guards([host, *names], token, read_only=read_only)
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise ConfigError(
            f"cannot listen on {quoted(host)}, port {port}: {error}; "
            "choose another --host or --port"
        ) from None
    if token and len(token) < _SHORT_TOKEN:
        tell(f"warning: {TOKEN_VARIABLE} is short enough to guess; {_MAKE_ONE}")
    config = uvicorn.Config(
        Dashboard(manager, guards),
        root_path=root_path,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=3,
    )
    url_host = f"[{host}]" if ":" in host else host
    mode = " (read-only)" if read_only else ""
    tell(f"The dashboard is at http://{url_host}:{listener.getsockname()[1]}{root_path}/{mode}")
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
