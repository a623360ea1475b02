from tests.ops.conftest import depot, fail, manager, mill, order, queue, saas  # noqa: F401
