"""Store URLs: which driver they name, and how to show them without their password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from forj.core.errors import InvalidOption
from forj.core.text import suggest

DriverName = Literal["sqlite", "memory", "redis", "postgres"]

_DRIVERS: dict[str, DriverName] = {
    "sqlite": "sqlite",
    "memory": "memory",
    "redis": "redis",
    "rediss": "redis",
    "redis+sentinel": "redis",
    "rediss+sentinel": "redis",
    "redis+cluster": "redis",
    "rediss+cluster": "redis",
    "unix": "redis",
    "postgresql": "postgres",
}
# What Celery, SQLAlchemy, dj-database-url and others call them.
_SYNONYMS = {
    r"(postgres|postgresql|postgis|pgsql)(\+\w+)?": "postgresql",
    r"sqlite\+(pysqlite|aiosqlite)": "sqlite",
    r"(redis|valkey)\+(socket|unix)": "unix",
    "valkey": "redis",
    "valkeys": "rediss",
}
# These tune another client's pool and statements, and libpq would refuse them.
_OTHER_CLIENTS_OPTIONS = {
    "async_fallback",
    "command_timeout",
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
}
_SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


class _RedisForm(NamedTuple):
    shown: str
    path: str  # a pattern
    default_port: int


_REDIS_FORMS = {
    "": _RedisForm("host[:port][/database]", r"(?P<db>/[0-9]*)?", 6379),
    "sentinel": _RedisForm(
        "host[:port][,host[:port]]/NAME[/database]", r"/(?P<name>[^/@?#]+)(?P<db>/[0-9]*)?", 26379
    ),
    "cluster": _RedisForm("host[:port][,host[:port]] (with no database)", r"(?P<db>/0?)?", 6379),
}


class Address(NamedTuple):
    host: str
    port: int  # 0 where `host` is the path of a Unix socket

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class RedisUrl:
    topology: str  # "sentinel", "cluster", or empty for one server
    addresses: tuple[Address, ...]
    primary_name: str  # as the sentinels know it
    without_hosts: str = field(repr=False)  # the rest, as a URL that redis-py can read


class PostgresUrl(NamedTuple):
    conninfo: str  # for libpq
    schema: str


@dataclass(frozen=True)
class StoreUrl:
    """A checked URL. Two that are equal name one store."""

    driver: DriverName
    text: str = field(repr=False)

    @property
    def path(self) -> Path:
        return Path(self.text.removeprefix("sqlite:///"))

    @property
    def is_cluster(self) -> bool:
        return self.text.partition("://")[0].endswith("+cluster")

    def __str__(self) -> str:
        return self.text if self.driver == "sqlite" else mask(self.text)


def mask(url: str) -> str:
    """Hide passwords, also in a URL that is too broken to parse."""
    url = re.sub(r"(?is)((?:password|passwd|pass|pwd)=)[^&]*", r"\1***", url)
    head, at, host = url.rpartition("@")
    if not at:
        return re.sub(r"(?<=://)([^:/?\[]*):(?![0-9]*(?:[/?,]|$))[^/]*", r"\1:***", url)
    scheme = match[0] if (match := re.match(r"[\w+]+:/+", head)) else ""
    user, colon, _ = head.removeprefix(scheme).partition(":")
    if not colon and scheme in ("postgres://", "postgresql://") and "@" not in head:
        return url  # a role's name; in other URLs, a lone word may be a password
    return f"{scheme}{user}:***@{host}" if colon else f"{scheme}***@{host}"


def parse_url(text: str, what: str, base: Path) -> StoreUrl:
    """Check a URL. A relative SQLite path starts at `base`, and `what` names the URL in errors."""
    scheme, separator, rest = text.partition("://")
    scheme = scheme.lower()
    if not separator:
        raise InvalidOption(
            f"{what} must be a URL such as redis://localhost:6379/0 or sqlite:///jobs.db, "
            f"not {mask(text)!r}"
        )
    scheme = next((v for k, v in _SYNONYMS.items() if re.fullmatch(k, scheme)), scheme)
    if scheme == "redis" and re.match("([^/?#]*@)?/[^?]*[^?/0-9]", rest):
        scheme = "unix"  # no host, and a path that is no database's number
    if scheme not in _DRIVERS:
        shown = mask(scheme)
        raise InvalidOption(f'{what} has the unknown scheme "{shown}"; {suggest(shown, _DRIVERS)}')
    driver = _DRIVERS[scheme]
    if driver == "sqlite":
        return sqlite_url(base / _sqlite_path(rest, what))
    if driver == "redis":
        parse_redis_url(f"{scheme}://{rest}", what)
    if driver == "postgres":
        parse_postgres_url(text, what)
    return StoreUrl(driver, f"{scheme}://{rest}")


def sqlite_url(path: Path) -> StoreUrl:
    return StoreUrl("sqlite", f"sqlite:///{path.resolve()}")


def _sqlite_path(rest: str, what: str) -> str:
    if rest == "/:memory:":
        raise InvalidOption(f"{what}: for a store in memory, use memory://")
    if not rest.startswith("/") or rest.endswith("/") or "?" in rest:
        raise InvalidOption(
            f"{what} must name a file, with no options: sqlite:///relative/jobs.db or "
            f"sqlite:////absolute/jobs.db, not {mask('sqlite://' + rest)!r}"
        )
    return unquote(rest[1:])


def parse_postgres_url(text: str, what: str) -> PostgresUrl:
    rest = text.partition("://")[2]
    place = r"(\[[^]/?@]+\]|[^/?@:,\[]*)(:[0-9]{1,5})?"
    base = rf"([^/?@]*@)?{place}(,{place})*(/[^?@]*)?"
    parts = re.fullmatch(rf"(?P<base>{base})(\?(?P<query>.*))?", rest)
    if not parts or re.search(r"%(?![0-9A-Fa-f]{2})|%00|\s", rest):
        raise InvalidOption(
            f"{what} must look like postgresql://[user:password@]host[:port]/database, with "
            f"special characters in the password percent-encoded, not {mask(text)!r}"
        )
    options = [option for option in (parts["query"] or "").split("&") if option]
    schemas = [option for option in options if option.startswith("schema=")]
    schema = schemas[-1].removeprefix("schema=") if schemas else "forj"
    if not re.fullmatch(r"(?!pg_|public$)[a-z_][a-z0-9_]{0,49}", schema):
        raise InvalidOption(
            f"{what}: schema must name a schema for forj alone, in up to 50 lower-case letters, "
            f"digits and underscores, not {schema!r}"
        )
    query = "&".join(filter(None, (_for_libpq(each) for each in options if each not in schemas)))
    return PostgresUrl(f"postgresql://{parts['base']}?{query}".removesuffix("?"), schema)


def _for_libpq(option: str) -> str | None:
    name, _, value = option.partition("=")
    if name == "ssl":  # asyncpg's name
        return f"sslmode={_SSL_MODES.get(value.lower(), value)}"
    if name == "timeout":  # likewise
        return f"connect_timeout={value}"
    if option == "sslmode=no-verify":  # node-postgres's
        return "sslmode=require"
    return None if name in _OTHER_CLIENTS_OPTIONS else option


def parse_redis_url(text: str, what: str) -> RedisUrl:
    scheme, _, rest = text.partition("://")
    if scheme == "unix":
        return _parse_socket_url(text, what)
    transport, _, topology = scheme.lower().partition("+")
    form = _REDIS_FORMS[topology]
    # urlsplit cannot take a list of hosts that has an IPv6 address in it.
    parts = re.fullmatch(
        rf"(?P<user>[^/?#]*@)?(?P<hosts>[^/?#@]+)(?=[/?]|$){form.path}(?P<query>\?[^#]*)?", rest
    )
    hosts = parts["hosts"].split(",") if parts else []
    addresses = tuple(filter(None, (_address(host, form.default_port) for host in hosts)))
    if not parts or len(addresses) < len(hosts) or (len(hosts) > 1 and not topology):
        raise InvalidOption(
            f"{what} must look like {scheme}://[user:password@]{form.shown}, with "
            f"special characters in the password percent-encoded, not {mask(text)!r}"
        )
    found = parts.groupdict("")
    without_hosts = f"{transport}://{found['user']}host{found['db']}{found['query']}"
    return RedisUrl(topology, addresses, unquote(found.get("name", "")), without_hosts)


def _parse_socket_url(text: str, what: str) -> RedisUrl:
    parts = re.fullmatch(r"unix://([^/?#]*@)?(/[^?#@]*[^/?#@])(\?[^#]*)?", text)
    if not parts or re.search("%00|\0", parts[2]):
        raise InvalidOption(
            f"{what} must look like unix://[user:password@]/path/to/redis.sock[?db=0], with "
            f"special characters in the password percent-encoded, not {mask(text)!r}"
        )
    user, path, query = parts.groups("")
    query = re.sub("(?<=[?&])virtual_host=", "db=", query)  # Celery's name
    return RedisUrl("", (Address(unquote(path), 0),), "", f"unix://{user}{query}")


def _address(text: str, default_port: int) -> Address | None:
    try:
        parts = urlsplit(f"//{text}")
        host, port = unquote(parts.hostname or ""), parts.port
        host.encode("idna")  # as connecting will, where a bad name is no OSError
    except ValueError:
        return None
    return Address(host, port or default_port) if host and port != 0 else None
