"""The threads that keep a store's leases, whatever the event loop is doing."""

import atexit
import threading
import time
from contextlib import suppress

from forj.core.errors import ForjError, QueueUnavailable
from forj.worker.lane import Lane
from forj.worker.standby.client import Standby


def keep_leases(lanes: list[Lane], lease: float, standby: Standby, stop: threading.Event) -> None:
    while not stop.is_set():
        began = time.monotonic()
        _renew(lanes)
        standby.renewals[lanes[0]] = began
        stop.wait(min(lease / 12, 0.25))


def _renew(lanes: list[Lane]) -> None:
    for lane in lanes:
        with suppress(QueueUnavailable):  # the lane's next exchange reports it
            lane.renew_if_due()


def hand_back(lanes: list[Lane]) -> None:
    for lane in lanes:
        with suppress(ForjError):  # then the leases bring the jobs back
            lane.hand_back_all()


def outlast_stragglers(lanes: list[Lane]) -> None:
    """Keep the leases of handlers that outlive their worker, until they or the process end."""

    def finish() -> None:
        atexit.unregister(finish)
        hand_back(lanes)

    def keep() -> None:
        while any(attempt.is_running for lane in lanes for attempt in lane.held.copy()):
            _renew(lanes)
            time.sleep(0.05)
        finish()

    atexit.register(finish)
    threading.Thread(target=keep, name="forj-stragglers", daemon=True).start()
