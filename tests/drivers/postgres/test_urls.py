"""The URLs and variables that people already have."""

import shutil
import socket
import time

import pytest

from forj import ConfigError, QueueUnavailable
from tests.support.certificates import self_signed
from tests.support.postgres import PostgresServer


@pytest.mark.parametrize(
    ("scheme", "query"),
    [
        ("postgresql+psycopg", ""),
        ("postgresql+psycopg2", "?sslmode=disable"),
        ("postgresql+asyncpg", "?ssl=disable&prepared_statement_cache_size=0&timeout=5"),
        ("postgres", "?pgbouncer=true&connection_limit=1"),
    ],
)
def test_other_libraries_urls(connect, postgres_server, scheme, query):
    connect(postgres_server.url.replace("postgresql", scheme) + query).push("a")
    assert connect(postgres_server.url).claim() == ["a"]


@pytest.mark.parametrize("option", ["ssl=require", "ssl=True", "sslmode=no-verify"])
def test_a_demand_for_tls_is_kept(connect, postgres_server, option):
    url = postgres_server.url.replace("postgresql://postgres", "postgresql+asyncpg://u:hunter2")
    with pytest.raises(QueueUnavailable, match="does not support SSL") as caught:
        connect(f"{url}?{option}").counts()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("query", "least", "most"), [("", 4, 60), ("?connect_timeout=2", 2, 4)])
def test_the_variable_sets_the_timeout_unless_the_url_does(
    connect, monkeypatch, query, least, most
):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "4")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        queue = connect(f"postgresql://127.0.0.1:{silent.getsockname()[1]}/shop{query}")
        began = time.monotonic()
        with pytest.raises(QueueUnavailable, match="timeout expired"):
            queue.counts()
    assert least <= time.monotonic() - began < most


def test_a_bad_timeout_is_named(connect, postgres_server, monkeypatch):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "5s")
    with pytest.raises(ConfigError, match="PGCONNECT_TIMEOUT must be a whole number"):
        connect(postgres_server.url).counts()


def test_each_way_out_of_a_certificate_error_works(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # where libpq looks for a root certificate
    server = PostgresServer(ssl="on", ssl_key_file="../key.pem", ssl_cert_file="../certificate.pem")
    key, certificate = self_signed(server.folder)
    shutil.chown(key, server.folder.owner())
    _, another = self_signed(tmp_path)
    misnamed = server.url.replace("127.0.0.1", "localhost")
    with server:
        for broken, advice in [
            (f"{server.url}?sslmode=verify-full", "option sslrootcert.*sslmode=require"),
            (f"{server.url}?sslmode=verify-full&sslrootcert={another}", "option sslrootcert"),
            (f"{misnamed}?sslmode=verify-full&sslrootcert={certificate}", "sslmode=verify-ca"),
        ]:
            with pytest.raises(QueueUnavailable, match=advice):
                connect(broken).counts()
        connect(f"{server.url}?sslmode=verify-full&sslrootcert={certificate}").push("a")
        connect(f"{misnamed}?sslmode=verify-ca&sslrootcert={certificate}").push("b")
        assert connect(f"{server.url}?sslmode=require").claim(2) == ["a", "b"]
