import pytest

from tests.apps.fixtures import mill, saas  # noqa: F401


@pytest.fixture
def harness(lab):
    from lab.wiring.testing import harness

    return harness


@pytest.fixture
def test(harness):
    with harness() as opened:
        yield opened
