"""Where the browser takes the dashboard to be, which a mount or a proxy may have changed."""

import hashlib
import re
from collections.abc import Container
from urllib.parse import parse_qsl, urlsplit

from starlette.requests import Request

_LOCAL = re.compile(r"(/[a-z][a-z_-]*)*/?(\?[!-~]*)?")


def prefix_of(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def path_of(request: Request, known: Container[str]) -> str:
    """The path within the dashboard."""
    path, prefix = request.scope["path"], prefix_of(request)
    # `FastAPI(root_path=...)` puts the proxy's part in the prefix, but not in the path.
    mount = prefix.removeprefix(request.scope.get("app_root_path", "").rstrip("/"))
    inner = _without(path, prefix) or _without(path, mount) or path
    if inner in known:
        return inner
    # uvicorn puts the prefix before the path, so it is there twice if the proxy left it on.
    return _without(inner, prefix) or inner


def _without(path: str, prefix: str) -> str | None:
    if not f"{path}/".startswith(f"{prefix}/"):
        return None
    return path.removeprefix(prefix) or "/"


def local_page(text: str) -> str:
    """This path and query, if they cannot lead away from the dashboard; or else the overview."""
    return text if text.startswith("/") and _LOCAL.fullmatch(text) else "/"


def narrows(page: str, target: str) -> bool:
    """Whether `page` is `target`, with the same parameters and perhaps more."""
    narrow, wide = urlsplit(page), urlsplit(target)
    has_parameters = set(parse_qsl(wide.query)) <= set(parse_qsl(narrow.query))
    return narrow.path == wide.path and has_parameters and not wide.fragment


def is_https(request: Request) -> bool:
    """A proxy's word is enough, since all that follows from it is a stricter cookie."""
    headers = request.headers
    return (
        request.scope["scheme"] == "https"
        or headers.get("x-forwarded-proto", "").lower().startswith("https")
        or "proto=https" in headers.get("forwarded", "").lower()
        or headers.get("origin", "").startswith("https://")
    )


def site_of(request: Request, app_name: str) -> str:
    """What tells this dashboard from others on its host, to which a browser sends the same cookies.

    It is the same in every process that serves this one.
    """
    port = re.search(r":\d+$", request.headers.get("host", ""))
    parts = (app_name, port and port[0], prefix_of(request))
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:10]
