"""Runs every task, and prints what came of it."""

import json
import time
from datetime import UTC, datetime

from celery import chain
from library import catalog, celery_app
from library.journal import count
from library.loans import renew_loan
from library.loans import tasks as loans
from library.mail import tasks as mail
from library.mail.tasks import connect, send


def outcome(run):
    try:
        return run()
    except Exception:
        return "failed"


def wait_for(key):
    deadline = time.monotonic() + 60
    while not count(key) and time.monotonic() < deadline:
        time.sleep(0.02)
    return count(key) > 0


def main():
    fees, options = [1.5, 2], {"rate": 0.5}
    loans.remind_all.delay(["a", "b"])
    loans.find_overdue.apply_async()
    named = loans.whoami.apply_async(task_id="chosen")
    polled = catalog.polled.delay()
    results = [
        loans.due_date.delay("2030-01-01").get(),
        loans.due_date.apply_async(("2030-01-01", 1), countdown=0.1).get(timeout=60),
        loans.due_date("2030-02-01", days=2),
        renew_loan.apply_async(kwargs={"id": 7, "times": 2}, task_id="renew-7").get(),
        loans.fee.apply_async([4], options, eta=datetime.now(UTC)).get(),
        loans.total.apply_async(
            args=[fees],  # in euros
            countdown=0,
        ).get(),
        loans.clear.delay().get(),
        loans.clear.delay(ids=[1, 2]).get(),
        loans.reserve.delay("Emma", branch="north").get(),
        named.id,
        named.get(),
        loans.unbound.delay("abc").get(),
        loans.report.apply_async(({"a": 1, "b": 5},), queue="reports").get(),
        outcome(lambda: loans.refuse.delay("no").get()),
        send.delay("a@example.com").get(),
        outcome(lambda: mail.give_up.delay().get()),
        outcome(lambda: mail.crash.delay("key").get()),
        outcome(lambda: mail.twice.delay().get()),
        outcome(lambda: mail.bounce.delay().get()),
        connect.delay("relay").get(),
        outcome(lambda: mail.greylisted.delay().get()),
        outcome(lambda: mail.spared.delay().get()),
        mail.back_off.delay().get(),
        catalog.isbn.apply_async(["9781234", "/"]).get(),
        catalog.tags.delay({"tags": ["b", "a"]}, None).get(),
        catalog.take_stock.delay().get(),
        catalog.untyped.delay("emma").get(),
        chain(catalog.double.s(1), catalog.double.s())().get(),
        catalog.join.delay("a", "b").get(),
        catalog.index.delay().get(),
        catalog.scan.delay().get(),
        catalog.urgent.delay().get(),
        celery_app.send_task("catalog.count").get(),
        [polled.get(), polled.ready()],
    ]
    waited = ("remind-a", "remind-b", "overdue", "heartbeat")
    tries = "reserve refuse send give_up crash twice bounce connect greylisted spared back_off"
    print(json.dumps([results, list(map(wait_for, waited)), {k: count(k) for k in tries.split()}]))


main()
