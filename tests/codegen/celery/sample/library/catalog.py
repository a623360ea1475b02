import celery
from celery.exceptions import SoftTimeLimitExceeded

from library import celery_app
from library.journal import note


@celery_app.task
def heartbeat() -> None:
    note("heartbeat")


@celery.shared_task(serializer="json")
def isbn(digits: str, at: str = "-") -> str:
    return at.join([digits[:3], digits[3:]])


@celery_app.task
def tags(book: dict[str, list[str]], limit: int | None) -> list[str]:
    return sorted(book["tags"])[:limit]


@celery_app.task
def take_stock() -> str:
    return "counted"


@celery_app.task
def untyped(title):
    return title.upper()


@celery_app.task
def double(number: int) -> int:
    return 2 * number


@celery_app.task
def join(*words: str) -> str:
    return " ".join(words)


@celery_app.task(soft_time_limit=5)
def index() -> str:
    try:
        return "indexed"
    except SoftTimeLimitExceeded:
        return "partly"


@celery_app.task(bind=True)
def scan(self) -> int:
    self.update_state(state="PROGRESS")
    return 100


@celery_app.task(priority=9)
def urgent() -> str:
    return "now"


@celery_app.task(name="catalog.count")
def count_books() -> int:
    return 12


@celery_app.task
def polled() -> str:
    return "done"
