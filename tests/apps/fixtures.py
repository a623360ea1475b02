"""Fixtures for the apps in this folder. A folder's conftest imports those that it needs."""

import json
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import pytest

from tests.support.lab import Lab
from tests.support.projects import importable_copy

_roots = {}  # one copy of each app for the whole run, however many conftests import these fixtures


@contextmanager
def _opened(name, lab, tmp_path_factory):
    if name not in _roots:
        source = Path(__file__).with_name(name)
        _roots[name] = importable_copy(source, tmp_path_factory.mktemp(name))
    app = Lab(_roots[name], lab.scratch)
    app.jobs = import_module(f"{name}.wiring").SyncJobs()
    yield app
    app.close()
    app.jobs.close()


@pytest.fixture
def depot(lab, tmp_path_factory):
    """An application that uses every job control, with the lab's store and journal."""
    with _opened("depot", lab, tmp_path_factory) as app:
        yield app


@pytest.fixture
def order(depot):
    """Makes the payload of most of the depot's jobs."""
    from depot.jobs import Customer, Order

    return lambda label="job", customer=0, **fields: Order(
        label=label, customer=Customer(id=customer), **fields
    )


@pytest.fixture
def two_stores(depot, redis_server, monkeypatch):
    """Puts the depot's queue "other" in Redis."""
    monkeypatch.setenv("QUEUE_OTHER_URL", redis_server.url)


@pytest.fixture
def herald(lab, tmp_path_factory):
    """An application that logs a lot, with the lab's store."""
    with _opened("herald", lab, tmp_path_factory) as app:
        yield app


@pytest.fixture
def speech(herald):
    from herald.jobs import Speech

    return lambda *lines, ending="return": Speech(lines=list(lines), ending=ending)


@pytest.fixture
def tracker(lab, tmp_path_factory):
    """An application with hooks. `seen(source)` gives what they and its handlers have noted."""
    with _opened("tracker", lab, tmp_path_factory) as app:

        def seen(source, handle=None):
            notes = [note for note in map(json.loads, app.journal()) if note["source"] == source]
            return [note for note in notes if handle is None or note["id"] == handle.id]

        app.seen = seen
        yield app


@pytest.fixture
def saas(lab, tmp_path_factory):
    """An application with tenants, order, debounce and expiry, with the lab's store and journal."""
    with _opened("saas", lab, tmp_path_factory) as app:
        yield app


@pytest.fixture
def mill(lab, tmp_path_factory):
    """An application with workflows, with the lab's store and journal."""
    with _opened("mill", lab, tmp_path_factory) as app:
        yield app
