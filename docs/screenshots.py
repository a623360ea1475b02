"""Takes the manual's picture of the dashboard, on a copy of the example app with made-up traffic.

    .venv/bin/python docs/screenshots.py              # replaces docs/operating/dashboard.png
    .venv/bin/python docs/screenshots.py --all shots  # every page, on a desktop and on a phone

It needs chromium on PATH.
"""

import argparse
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import forj
from forj.core.durations import now_millis
from forj.drivers import open_driver
from forj.drivers.protocol.jobs import Claim
from forj.messages import SyncMessages
from forj.queues.heartbeats import Registration
from forj.queues.manager import QueueManager
from forj.queues.store import Store
from forj.queues.throughput import AttemptCounts

REPOSITORY = Path(__file__).resolve().parents[1]
APP = [sys.executable, "-m", "shop.wiring"]
SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 760}},
    "phone": {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True},
}
MINUTE = 60_000
# For one job of each queue: its attempts a minute, and the seconds that each takes.
TRAFFIC = {
    "payments:charge": (140, 0.3),
    "emails:welcome": (620, 0.08),
    "reports:generate": (30, 4),
}
# The pages that the top bar does not have: an address, and perhaps what to click there.
INNER_PAGES = {
    "job": ("/job?id=order-1", None),
    "failure-group": ("/failures", "tbody th a"),
    "bulk": ("/failures", "tbody button"),
    "chains": ("/chains", None),
    "chain": ("/chains?id=report-7", None),
    "batches": ("/batches", None),
    "batch": ("/batches?id=spring-campaign", None),
    "limit": ("/limits", "tbody th a"),
    "message-queue": ("/messages?name=orders", None),
}


def seed_jobs(jobs):
    """Some that a real worker has ended, and some in each other status."""
    from shop.emails import Welcome
    from shop.orders import Order
    from shop.reports import ReportRequest

    def welcome(user, address="{}@example.com", **options):
        payload = Welcome(user_id=user, email=address.format(user))
        jobs.emails_welcome.dispatch(payload, tenant=("acme", "globex")[user % 2], **options)

    for user in range(40):
        welcome(user, "{}@example.com" if user >= 12 else "user {}")
    jobs.orders_fulfil.dispatch(Order(product="Lamp", quantity=1, cents=4_900), id="order-1")
    greetings = [Welcome(user_id=n, email=f"{n}@example.com" if n else "nobody") for n in range(4)]
    jobs.batch(map(jobs.emails_welcome.step, greetings)).dispatch(id="spring-campaign")
    subprocess.run([*APP, "worker", "--burst"], check=True, capture_output=True)

    for user in range(40, 52):
        welcome(user, delay="1h" if user > 48 else 0)
    for month, tenant in enumerate(("acme", "globex", "initech", "hooli", "umbrella"), 1):
        request = ReportRequest(month=f"2026-{month:02}", email=f"owner@{tenant}.example")
        jobs.reports_generate.dispatch(request, tenant=tenant)
        step = jobs.reports_generate.step(request, tenant=tenant)
        jobs.schedules.set(f"report-{tenant}", forj.Cron("0 8 1 * *", tz="Asia/Tokyo"), step)
    jobs.schedules.pause("report-hooli")
    jobs.chain(step).then(jobs.reports_archive).dispatch(id="report-7")
    for name, count in (("emails", 4), ("reports", 1)):
        jobs._manager().queue(name).jobs.exchange([], Claim("web-1/1", count, 60 * MINUTE))


def seed_messages():
    with SyncMessages() as messages:
        messages.publish_many("orders", [{"order": number} for number in range(5)])
        dead = [message.ack_id for message in messages.receive("orders", 3)]
        messages.nack("orders", dead, requeue=False)


def seed_charts(settings):
    """A day of attempts, counted as workers count them, by a clock that runs through that day."""
    chance, end = random.Random(7), now_millis()
    now = end
    manager = QueueManager(settings, lambda url: Store(url, open_driver(url, lambda: now)))
    for name, (rate, run_seconds) in TRAFFIC.items():
        queue, counts = manager.queue(settings.app.job(name).queue), AttemptCounts()
        ages = [*range(1_440, 60, -10), *range(60, -1, -1)]
        for age in ages:
            now, minutes = end - age * MINUTE, 10 if age > 60 else 1
            tide = 0.75 + 0.2 * math.cos(age / 229) + 0.1 * math.cos(age / 9)
            succeeded = round(rate * minutes * tide * chance.uniform(0.9, 1.1))
            is_bad_spell = queue.name == "emails" and (19 <= age <= 22 or 700 <= age <= 780)
            failed = minutes * (chance.randint(12, 24) if is_bad_spell else 0)
            failed += chance.random() < 0.15
            for number in range(succeeded + failed):
                spread = chance.lognormvariate(0, 0.6)
                counts.by_name[name].add(round(40 * spread), run_seconds * spread, number < failed)
            counts.save(queue)
    manager.close()


def send_heartbeats(manager):
    for queue in manager.queues():
        running = queue.inspector.stats().counts[forj.Status.Running]
        for host, in_use in (("web-1", running), ("web-2", 0)):
            info = {"host": host, "pid": 7, "queues": list(manager.settings.queues)}
            info |= {"slots": queue.settings.workers, "slots_in_use": in_use, "stopping": False}
            Registration(queue, f"{host}:7", 30, info.copy).renew()


def take_pictures(url, manager, folder):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])

        def take(page, address, file, click=None):
            send_heartbeats(manager)
            page.goto(address)
            if click:
                with page.expect_navigation():
                    page.locator(click).first.click()
            page.screenshot(path=file, full_page=True)
            print(file)

        if folder is None:
            page = browser.new_page(base_url=url, **SCREENS["desktop"])
            take(page, "/", REPOSITORY / "docs" / "operating" / "dashboard.png")
            return
        for screen, options in SCREENS.items():
            page = browser.new_page(base_url=url, **options)
            page.goto("/")
            addresses = [link.get_attribute("href") for link in page.locator(".top nav a").all()]
            pages = {address[1:] or "overview": (address, None) for address in addresses}
            for name, (address, click) in (pages | INNER_PAGES).items():
                take(page, address, folder / f"{name}-{screen}.png", click)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--all", metavar="FOLDER", type=lambda text: Path(text).resolve())
    folder = parser.parse_args().all
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "shop")
        own_state = shutil.ignore_patterns(".*", "var")
        os.chdir(shutil.copytree(REPOSITORY / "app_example", root, ignore=own_state))
        sys.path.insert(0, str(root))
        for name in [name for name in os.environ if name.startswith(("QUEUE_", "FORJ_", "SHOP_"))]:
            del os.environ[name]  # which could point it at a real store
        from shop.wiring import SyncJobs

        jobs = SyncJobs()
        seed_charts(jobs._manager().settings)
        seed_jobs(jobs)
        seed_messages()
        command = [*APP, "dashboard", "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(line.split()[-1] for line in server.stderr if "dashboard is at" in line)
                take_pictures(url, jobs._manager(), folder)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
