from pydantic import BaseModel
from shop import orders
from shop.more_jobs import Parcel
from shop.orders import Approval
from shop.wiring import Jobs

import forj

__all__ = ["Approval", "Jobs", "Order", "Shipment", "flow", "forj", "jobs", "order", "payload"]


class Order(orders.Order):
    parcels: list[Parcel]


class Shipment(BaseModel):
    labels: list[str]
    approved_by: str


jobs: Jobs
flow: forj.Flow
order: Order
payload: Order
