import json

import pytest

from forj.core.records import Header
from forj.drivers.protocol.jobs import Settlement
from tests.apps.fixtures import depot, mill, order, saas  # noqa: F401
from tests.drivers.queue import QueueUnderTest


@pytest.fixture
def manager(depot):  # noqa: F811
    return depot.jobs._manager()


@pytest.fixture
def queue(manager):
    def queue(name="default"):
        found = manager.queue(name)
        return QueueUnderTest(found.store.driver, found.physical_name)

    return queue


@pytest.fixture
def fail(queue):
    def fail(*ids, error="ValueError: broke", header=None, payload=b"{}", on="default"):
        (target := queue(on)).push(*ids, header=header or Header("order:plain"), payload=payload)
        detail = json.dumps({"error": error, "traceback": error, "logs": [[0, "info", error]]})
        target.exchange(
            [Settlement(id, target.tokens[id], "failed", detail=detail) for id in target.claim(999)]
        )

    return fail
