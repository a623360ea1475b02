import os
from datetime import timedelta

from celery import Celery
from celery.schedules import crontab

app = Celery(
    "library",
    broker=os.environ["BROKER"],
    # It is polled. With results in Redis, `get` has hung on a busy machine.
    backend=f"file://{os.environ['JOURNAL']}",
    include=["library.loans.tasks", "library.mail.tasks", "library.catalog"],
)
app.conf.update(
    timezone="Europe/Berlin",
    task_routes={"library.mail.*": {"queue": "mail"}},
)
app.conf.beat_schedule = {
    "heartbeat": {"task": "library.catalog.heartbeat", "schedule": timedelta(milliseconds=500)},
    # Before opening and after closing.
    "overdue": {
        "task": "loans.find_overdue",
        "schedule": crontab(minute=30, hour="7,19", day_of_week="monday-friday"),
    },
    # Only a Monday among the first seven days.
    "first monday": {
        "task": "library.catalog.take_stock",
        "schedule": crontab(0, 6, day_of_week=1, day_of_month="1-7"),
    },
}
