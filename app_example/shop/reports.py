"""Sales reports. The work is blocking, so the handlers are plain `def`s."""

import csv
import gzip
import sqlite3
from datetime import datetime
from pathlib import Path

import forj
from pydantic import BaseModel, Field

from shop.emails import ReportReady
from shop.settings import Settings
from shop.wiring import SyncJobs

_SALES = """
SELECT product, sum(quantity), sum(cents) FROM orders
WHERE substr(day, 1, 7) = ? GROUP BY product ORDER BY product
"""


class ReportRequest(BaseModel):
    month: str = Field(pattern=r"^\d{4}-\d{2}$")
    email: str


class Report(BaseModel):
    path: Path
    products: int
    revenue_cents: int


@forj.job(
    "reports:generate",
    queue="reports",
    retries=1,
    timeout="5m",
    limits=(forj.Concurrency("month:{month}", 1),),  # they would write the same file
)
def generate_report(
    payload: ReportRequest,
    ctx: forj.Context,
    database: sqlite3.Connection,
    settings: Settings,
    jobs: SyncJobs,
) -> Report:
    """Write a month's sales as CSV, and mail them."""
    sales = database.execute(_SALES, (payload.month,)).fetchall()
    settings.reports.mkdir(exist_ok=True)
    path = settings.reports / f"sales-{payload.month}.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("product", "quantity", "cents"), *sales])
    ctx.log.info("wrote %d products to %s", len(sales), path.name)

    # A fixed id, so that a second attempt at this job sends no second mail.
    ready = ReportReady(email=payload.email, report=path)
    jobs.emails_report.dispatch(ready, id=f"{ctx.id}-mail")
    revenue = sum(cents for _, _, cents in sales)
    return Report(path=path, products=len(sales), revenue_cents=revenue)


@forj.job("reports:archive", queue="reports", retries=3)
def archive_report(payload: Report) -> Path:
    """Keep a compressed copy of a report."""
    archive = payload.path.with_suffix(".csv.gz")
    archive.write_bytes(gzip.compress(payload.path.read_bytes()))
    return archive


@forj.job(
    "reports:nightly",
    queue="reports",
    schedule=forj.Cron("0 3 * * *", tz="Europe/Berlin"),
)
def nightly(ctx: forj.Context, jobs: SyncJobs) -> None:
    """Report on the month so far, and archive the report."""
    day = ctx.metadata.get("scheduled_for") or datetime.now().isoformat()
    request = ReportRequest(month=day[:7], email="owner@example.com")
    generate = jobs.reports_generate.step(request)
    jobs.chain(generate).then(jobs.reports_archive).dispatch()
