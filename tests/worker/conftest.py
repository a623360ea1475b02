from tests.apps.fixtures import depot, herald, order, speech, tracker, two_stores  # noqa: F401
