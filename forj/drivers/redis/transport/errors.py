"""Turns what redis-py raises into an error that names the cause and the fix."""

import re

import redis
from redis import exceptions

from forj.core.errors import ForjError, Outage, QueueUnavailable, StoreFull
from forj.drivers.formats import newer_format, older_format
from forj.drivers.protocol.rules import unknown_control
from forj.drivers.urls import StoreUrl

_NOT_READY = exceptions.BusyLoadingError | exceptions.ClusterDownError
_NOT_READY_CODES = ("BUSY", "NOREPLICAS", "UNBLOCKED", "DAMAGED")

# What the server or the TLS library says -> what that means for whoever wrote the URL.
_MISTAKES = {
    "unexpected symbol near '#'": "is too old; forj needs Redis 7 or later",
    "cluster support disabled": "is not a cluster; use a redis:// URL",
    "SELECT is not allowed in cluster mode": "is a cluster; use a redis+cluster:// URL",
    "unknown command 'SENTINEL'": "is not a sentinel; list the sentinels' own addresses",
    "unknown command 'WAIT'": "cannot wait for replicas; add wait_for_replicas=false to the URL",
    "unknown command 'EVALSHA'": "runs no scripts; if it is a sentinel, use redis+sentinel://",
}


class SentinelRefusal(redis.RedisError):
    """The sentinels want other credentials."""


class UnknownPrimary(redis.RedisError):
    """The sentinels watch no primary of that name."""


class Unreplicated(redis.RedisError):
    """A write may be on the primary alone, or the primary is being replaced."""


def may_be_damage(error: Exception) -> bool:
    """A script that meets a job with a piece missing says so, or trips over it."""
    return bool(re.match("DAMAGED|user_script:|Lua redis lib|Command arguments", str(error)))


def is_unreachable(error: Exception) -> bool:
    is_lost = isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError)
    return is_lost and not isinstance(error, redis.AuthenticationError)


def explain(error: Exception, url: StoreUrl) -> ForjError:
    where, text = f"Redis at {url}", str(error).rstrip(".")
    if text.startswith("NEWERFORMAT"):
        return newer_format(f"a queue in {where}", text.split()[1])
    if text.startswith("OLDERFORMAT"):
        return older_format(f"a queue in {where}", text.split()[1])
    if text.startswith("UNKNOWNCONTROL"):
        return unknown_control(text.split()[1])
    if isinstance(error, Unreplicated):
        return Outage(f"{where} could lose the write in a failover: {text}")
    if isinstance(error, redis.OutOfMemoryError):
        return StoreFull(
            f"{where} is full (maxmemory); raise its limit, or let workers drain it. Failed jobs "
            "and taken ids also use memory: see `bin/app queue:flush` and `queue:prune --free-ids`"
        )
    if refusal := _refusal(error, text, url):
        return QueueUnavailable(f"{where} {refusal}")
    if isinstance(error, redis.ReadOnlyError):
        return Outage(
            f"{where} is a read-only replica; if that lasts, point the URL at the primary"
        )
    if isinstance(error, exceptions.AskError | exceptions.TryAgainError):
        return Outage(
            f"{where} is moving this queue's hash slot; if that lasts, run redis-cli --cluster fix"
        )
    if isinstance(error, _NOT_READY) or text.startswith(_NOT_READY_CODES):
        return Outage(f"{where} is not ready: {text}")
    if is_unreachable(error):
        return Outage(f"cannot reach {where} ({text}); check that it is running, and the URL")
    return QueueUnavailable(f"{where} refused the operation: {text}")


def _refusal(error: Exception, text: str, url: StoreUrl) -> str | None:
    """What will not pass until somebody changes something."""
    if isinstance(error, redis.AuthenticationError):
        return f"refused the user name or password ({text}); correct them in the URL"
    if isinstance(error, SentinelRefusal):
        return (
            f"has sentinels that refused the user name or password ({text}); "
            "give theirs in the URL's options sentinel_username and sentinel_password"
        )
    if isinstance(error, UnknownPrimary):
        return f'has no sentinel that watches a primary named "{text}"; correct the URL'
    if isinstance(error, exceptions.NoPermissionError) or "can't run this command" in text:
        return f"does not allow this user what forj needs ({text}); extend the user's ACL"
    if text.startswith("MISCONF"):
        return f"cannot write to its disk, which may be full ({text})"
    if "CERTIFICATE_VERIFY_FAILED" in text:
        fix = "name its authority's file in the URL's option ssl_ca_certs"
        if "mismatch" in text:
            fix = "use the host name that it is for, or add ssl_check_hostname=false to the URL"
        elif "expired" in text:
            fix = "renew it"
        return (
            f"has a certificate that is not trusted ({text}); {fix}; or add ssl_cert_reqs=none, "
            "which encrypts but lets anybody pose as the server"
        )
    if re.search("ALERT_(CERTIFICATE_REQUIRED|UNKNOWN_CA|BAD_CERTIFICATE)", text):
        return (
            f"wants a client certificate that it trusts ({text}); "
            "name one in the URL's options ssl_certfile and ssl_keyfile"
        )
    if url.text.startswith("rediss") and re.search("No such file|PEM lib|NO_CERTIFICATE", text):
        return (
            f"needs a certificate's file that cannot be read ({text}); "
            "correct ssl_ca_certs, ssl_certfile or ssl_keyfile in the URL"
        )
    if isinstance(error, exceptions.MovedError) and not url.is_cluster:
        return "is a cluster; use a redis+cluster:// URL"
    return next((meaning for sign, meaning in _MISTAKES.items() if sign in text), None)
