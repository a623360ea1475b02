from shop.more_jobs import Export, Part
from shop.reports import ReportRequest
from shop.wiring import Jobs

__all__ = ["Export", "Part", "export", "jobs", "request"]

jobs: Jobs
request: ReportRequest
export: Export
