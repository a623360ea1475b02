"""From psycopg's errors to ours: which may pass by themselves, and what mends the others."""

import re

import psycopg

from forj.core.errors import ForjError, Outage, QueueUnavailable
from forj.drivers.formats import newer_format

MISSING = ("3F000", "42P01")  # the schema, or a table of it
READ_ONLY = "25006"
LOCK_TIMEOUT = "55P03"
_NEWER_FORMAT = "FJ001"
# Connections, rollbacks, too many connections, locks, and an operator's doing.
_PASSING = ("08", "40", "53300", LOCK_TIMEOUT, "57", "25P03", READ_ONLY, *MISSING)

# libpq gives a refused connection no code.
_REFUSED = re.compile(
    "authentication failed|no password supplied|pg_hba.conf|does not exist|no such (database|user)"
    "|not permitted to log in|permission denied|certificate|invalid .* value|does not support SSL"
)
_UNVERIFIED = (
    "or use sslmode=require with no root certificate, which encrypts but lets anybody pose as "
    "the server"
)
_AUTHORITY = (
    "name its authority's file in the URL's option sslrootcert, or write sslrootcert=system for "
    f"a public one; {_UNVERIFIED}"
)
_CERTIFICATES = {
    "certificate verify failed": _AUTHORITY,
    "root certificate file": _AUTHORITY,
    "does not match host name": (
        f"use the host name that the certificate is for, or sslmode=verify-ca; {_UNVERIFIED}"
    ),
    "client certificate": "name one in the URL's options sslcert and sslkey",
}
_HINTS = {
    "42501": "as the schema's owner, run what `bin/app queue:schema --grant ROLE` prints",
    "53100": "free some space on its disk",
    "42P07": "give forj a schema of its own, with ?schema=NAME in the URL",
}


def translate(error: psycopg.Error, name: str) -> ForjError:
    code = error.sqlstate or ""
    text = error.diag.message_primary or str(error).strip().partition("\n")[0]
    text = " ".join(text.split())
    if code == _NEWER_FORMAT:
        return newer_format(name, text.rpartition(" ")[2])
    if not code and _REFUSED.search(text):
        fix = next((fix for sign, fix in _CERTIFICATES.items() if sign in text), "check the URL")
        return QueueUnavailable(f"{name} refused the connection: {text}; {fix}")
    if not code:
        return Outage(f"cannot reach {name}: {text}; check that it is running, and the URL")
    if code.startswith(_PASSING):
        return Outage(f"{name} cannot serve just now: {text}")
    return QueueUnavailable(
        "; ".join(filter(None, [f"cannot use {name}: {text}", _HINTS.get(code)]))
    )
