"""The lease renewer: a thread for each store, so that a blocked event loop loses no job."""

import atexit
import threading
import time
from contextlib import suppress

from forj.core.errors import ForjError
from forj.worker.fetching.consumer import QueueConsumer
from forj.worker.leases.standby.client import Standby


def renew_leases(
    consumers: list[QueueConsumer], lease: float, standby: Standby, stop: threading.Event
) -> None:
    """Renew the leases of one store's consumers until `stop` is set."""
    while not stop.is_set():
        began = time.monotonic()
        for consumer in consumers:
            consumer.try_renew()
        standby.renewals[consumers[0]] = began
        stop.wait(min(lease / 12, 0.25))


def hand_back(consumers: list[QueueConsumer]) -> None:
    """Stop and settle every job that these consumers hold. Blocks."""
    for consumer in consumers:
        with suppress(ForjError):  # then the jobs come back when their leases run out
            consumer.hand_back_all()


def renew_until_handlers_return(consumers: list[QueueConsumer]) -> None:
    """Keep the leases of handlers that outlive their worker, until they or the process end."""

    def finish() -> None:
        atexit.unregister(finish)
        hand_back(consumers)

    def renew() -> None:
        while any(attempt.is_running for consumer in consumers for attempt in consumer.held.copy()):
            for consumer in consumers:
                consumer.try_renew()
            time.sleep(0.05)
        finish()

    atexit.register(finish)
    threading.Thread(target=renew, name="forj-leases", daemon=True).start()
