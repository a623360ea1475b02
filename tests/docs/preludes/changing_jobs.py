from pydantic import BaseModel

import forj
from forj import runtime


class Order(BaseModel):
    id: int


class Jobs:
    fraud_check: runtime.Job[Order, bool]
    payments_charge: runtime.Job[Order, str]
    courier_book: runtime.Job[Order, None]
    post_book: runtime.Job[Order, None]


flow: forj.Flow
jobs: Jobs
order: Order
