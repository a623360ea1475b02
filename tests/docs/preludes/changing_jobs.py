from pydantic import BaseModel

import forj
from forj import runtime


class Parcel(BaseModel):
    id: int


class Order(BaseModel):
    id: int
    parcels: list[Parcel]


class Jobs:
    fraud_check: runtime.Job[Order, bool]
    payments_charge: runtime.Job[Order, str]
    courier_book: runtime.Job[Order, None]
    labels_print: runtime.Job[Parcel, str]
    post_book: runtime.Job[Order, None]


flow: forj.Flow
jobs: Jobs
order: Order
