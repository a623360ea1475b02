"""Jobs that the docs mention and the example lacks."""

from pydantic import BaseModel
from shop.emails import Receipt
from shop.orders import Order
from shop.reports import ReportRequest

import forj


class Image(BaseModel):
    path: str


class Album(BaseModel):
    id: int


@forj.job("images:resize")
def resize(payload: Image) -> None: ...


@forj.job("albums:publish")
def publish(payload: Album) -> None: ...


@forj.job("albums:alert")
def alert(payload: Album) -> None: ...


@forj.job("users:welcome")
def welcome(user_id: int) -> Receipt: ...


@forj.job("users:remind")
def remind(user_id: int) -> None: ...


@forj.job("documents:retitle")
def retitle(document_id: int, title: str, notify: bool = False) -> None: ...


class Export(BaseModel):
    id: int


class Part(BaseModel):
    rows: int


@forj.job("exports:part")
def export_part(page: int) -> Part: ...


@forj.job("exports:combine")
def combine(payload: Export, parts: forj.Results[Part]) -> int: ...


@forj.job("exports:alert")
def alert_export(payload: Export) -> None: ...


@forj.job("reports:alert")
def alert_report(payload: ReportRequest) -> None: ...


class Parcel(BaseModel):
    id: int


@forj.job("labels:print")
def print_label(payload: Parcel) -> str: ...


@forj.job("fraud:check")
def check_for_fraud(payload: Order) -> None: ...
