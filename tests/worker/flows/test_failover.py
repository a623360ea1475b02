"""A workflow on a Redis whose replica has fallen behind."""

from forj import Status
from forj.queues.journals.history import History
from tests.support.servers import RedisServer
from tests.support.waiting import wait_until


def test_a_step_does_not_run_until_the_replicas_have_its_call(mill, monkeypatch, tmp_path):
    with (
        RedisServer(tmp_path / "primary", "--repl-diskless-sync-delay", "0") as primary,
        RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", str(primary.port)) as replica,
    ):
        wait_until(lambda: primary.client.info().get("slave0", {}).get("state") == "online")
        monkeypatch.setenv("QUEUE_URL", primary.url)
        handle = mill.jobs.flows_series.dispatch(["charge"])
        replica.freeze()
        try:
            mill.worker()
            wait_until(lambda: History.read(mill.queue(), handle.id).calls)
            # A failover would undo the call now, and the next attempt would choose another id.
            assert (sum(mill.counts().values()), mill.journal()) == (1, [])
        finally:
            replica.thaw()
        assert handle.result(30) == ["CHARGE"]
        assert (mill.counts(), mill.journal()) == ({Status.Succeeded: 2}, ["charge"])
