import pytest

# A cluster takes seconds to form, so its tests stay in one process, which forms one.
on_the_cluster = pytest.mark.xdist_group("cluster")


def on_stores(*names):
    stores = [pytest.param(n, marks=[on_the_cluster] if n == "cluster" else []) for n in names]
    return pytest.mark.parametrize("store_url", stores, indirect=True)


on_durable_stores = on_stores("sqlite", "redis", "postgres")
on_every_store = on_stores("memory", "sqlite", "redis", "postgres")
on_every_engine = on_stores("memory", "sqlite", "redis", "cluster", "valkey", "postgres")
