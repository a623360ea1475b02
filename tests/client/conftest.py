from tests.apps.fixtures import depot, order, saas, tracker, two_stores  # noqa: F401
