"""An idle worker hears of new jobs. Polling would hide a failure here, so it is turned off."""

import asyncio
import time

import pytest

from forj.drivers.redis.transport import nonblocking
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until


@pytest.fixture
def server(start, use):
    """Its own, since other tests' subscriptions may linger on the shared one."""
    use((server := start()).url)
    return server


def subscribers(server):
    return {client["id"] for client in server.client.client_list("pubsub")}


@pytest.mark.parametrize("patch", ["", "import sys; sys.modules['uvloop'] = None"])
def test_a_job_that_came_between_two_subscriptions_is_found(lab, step, server, patch):
    worker = lab.start_without_polling(patch)
    for _ in range(2):
        lab.assert_woken(step())
        wait_until(lambda: server.client.client_kill_filter(_type="pubsub"))
    lab.assert_woken(step())
    assert (worker.stop(), "Traceback" in worker.log) == (0, False)


def test_a_worker_replaces_a_silent_subscription(lab, use, server):
    with Proxy(server.port) as proxy:
        use(f"redis://127.0.0.1:{proxy.port}?socket_timeout=0.5")
        lab.start_without_polling("nonblocking._HEARTBEAT_INTERVAL = 0.1")
        silent = wait_until(lambda: subscribers(server))
        proxy.go_silent()
        proxy.resume()
        wait_until(lambda: subscribers(server) - silent)


def test_a_subscription_outlasts_a_blocked_loop_but_not_its_worker(lab, use, server, monkeypatch):
    from lab.wiring.worker import running

    use(f"{server.url}?socket_timeout=3")
    monkeypatch.setattr(nonblocking, "_HEARTBEAT_INTERVAL", 0)

    def beats():
        return server.client.info("commandstats")["cmdstat_subscribe"]["calls"]

    async def main():
        async with running(queues=["high"]):
            first = await asyncio.to_thread(wait_until, lambda: subscribers(server))
            time.sleep(3.2)  # with a heartbeat under way, for longer than its answer may take
            before = beats()
            await asyncio.to_thread(wait_until, lambda: beats() > before + 1)
            assert subscribers(server) == first
        await asyncio.to_thread(wait_until, lambda: not subscribers(server))

    asyncio.run(main())
