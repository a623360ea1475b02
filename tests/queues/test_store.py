"""What one call's outage means for those that wait behind it in the I/O thread."""

import asyncio
import threading
import time
from pathlib import Path

import pytest

from forj.core.errors import Outage
from forj.drivers import open_driver
from forj.drivers.urls import parse_url
from forj.queues import store as stores


@pytest.mark.parametrize(
    ("script", "outcomes"),
    [
        ([("cut", 0), ("ok", 0)], ["Outage", "ok"]),
        ([("cut", 2), ("ok", 0)], ["Outage", "ok"]),  # one connection has gone silent
        ([("cut", 3), ("ok", 0), ("ok", 0)], ["Outage"] * 3),
        ([("cut", 2), ("cut", 2), ("ok", 0)], ["Outage"] * 3),
        ([("ok", 9), ("cut", 0), ("ok", 0)], ["ok", "Outage", "ok"]),
        ([("cut", 2), ("ok", 0), ("cut", 2), ("ok", 0)], ["Outage", "ok", "Outage", "ok"]),
    ],
)
def test_a_call_is_given_up_only_once_the_store_has_failed_for_its_patience(
    monkeypatch, script, outcomes
):
    class Clock:
        now, sleep = 0, time.sleep
        monotonic = staticmethod(lambda: Clock.now)

    monkeypatch.setattr(stores, "time", Clock)
    url = parse_url("memory://", "the URL", Path())
    store, all_are_in = stores.Store(url, open_driver(url)), threading.Event()

    def act(what, seconds):
        all_are_in.wait()
        Clock.now += seconds
        if what == "cut":
            raise Outage("cut")
        return what

    async def main():
        calls = [store.call(lambda line=line: act(*line)) for line in script]
        all_are_in.set()
        return await asyncio.gather(*calls, return_exceptions=True)

    answers = asyncio.run(main())
    assert ["Outage" if isinstance(each, Outage) else each for each in answers] == outcomes
