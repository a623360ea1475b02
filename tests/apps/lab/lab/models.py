import os
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field, SecretStr, field_validator


class Step(BaseModel):
    label: str = "job"
    gate: str | None = None  # wait until the test opens it
    raises: list[str] = []  # what to raise on each run, until the list is used up


class Login(BaseModel):
    user: str
    password: SecretStr


class Seen(BaseModel):
    context: dict[str, Any]


class Order(BaseModel):
    quantity: int

    @field_validator("quantity")
    @classmethod
    def _check(cls, quantity: int) -> int:
        if os.environ.get("LAB_FAULT") == "stricter model":
            raise ValueError("is too many")
        return quantity


class Values(BaseModel):
    large: int
    exact: Decimal
    empty: list[list[int]]
    endless: float
    secret: SecretStr
    text: str
    data: bytes = b""
    renamed: int = Field(alias="Renamed")
