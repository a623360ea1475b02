from pathlib import Path

import pytest

from tests.drivers.queue import QueueUnderTest
from tests.support.lab import Lab
from tests.support.projects import importable_copy

collect_ignore = ["app"]


class Kiosk(Lab):
    def under_test(self, name="default"):
        return QueueUnderTest(*self.driver(name))

    def rows(self, sql, *parameters, **options):
        return [tuple(row.values()) for row in self.jobs.sql(sql, parameters, **options).rows]

    def plan(self, sql, *parameters, **options):
        return "\n".join(plan for _, plan in self.rows(f"EXPLAIN {sql}", *parameters, **options))


@pytest.fixture(scope="session")
def _kiosk_root(tmp_path_factory):
    return importable_copy(Path(__file__).with_name("app"), tmp_path_factory.mktemp("kiosk"))


@pytest.fixture
def kiosk(lab, _kiosk_root):
    """The application in tests/query/app, with the lab's store."""
    from kiosk.wiring import SyncJobs

    kiosk = Kiosk(_kiosk_root, lab.scratch)
    kiosk.jobs = SyncJobs()
    yield kiosk
    kiosk.close()
    kiosk.jobs.close()
