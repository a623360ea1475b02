from shop.more_jobs import Album, Image
from shop.reports import ReportRequest
from shop.wiring import Jobs

jobs: Jobs
request: ReportRequest
images: list[Image]
album: Album
