from tests.apps.fixtures import mill  # noqa: F401
