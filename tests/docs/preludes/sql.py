from pydantic import BaseModel
from shop.wiring import Jobs

jobs: Jobs
