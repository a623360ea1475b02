"""Providers that note when they open and close. LAB_FAULT makes one of them misbehave."""

import asyncio
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import NewType

import forj
from lab.journal import is_open, note

Config = NewType("Config", str)
Pool = NewType("Pool", str)
Cache = NewType("Cache", str)
Transaction = NewType("Transaction", int)
Span = NewType("Span", str)


def has_fault(name: str) -> bool:
    return os.environ.get("LAB_FAULT") == name


@forj.provider
def config() -> Iterator[Config]:
    note("open config")
    try:
        yield Config("config")
    finally:
        note("close config")


@forj.provider
async def pool(config: Config) -> AsyncIterator[Pool]:
    if has_fault("open fails") or is_open("no database"):
        raise ConnectionError("no database")
    note("open pool")
    if has_fault("open hangs"):
        await asyncio.Event().wait()
    yield Pool("pool")
    if has_fault("close hangs"):
        await asyncio.Event().wait()
    if has_fault("close blocks"):
        time.sleep(600)
    note("close pool")


@forj.provider
@contextmanager
def cache(config: Config) -> Iterator[Cache]:
    note("open cache")
    yield Cache("cache")
    note("close cache")


@forj.provider(scope="job")
def transaction(pool: Pool) -> Iterator[Transaction]:
    thread = threading.get_ident()
    try:
        yield Transaction(thread)
    except Exception as error:  # swallowed on purpose
        note(f"rollback {error}")
    else:
        if has_fault("commit fails"):
            raise ConnectionError("commit failed")
        note("commit" if threading.get_ident() == thread else "commit in another thread")


@forj.provider(scope="job")
async def span(ctx: forj.Context) -> AsyncIterator[Span]:
    task = asyncio.current_task()
    try:
        yield Span(ctx.name)
    except Exception as error:
        note(f"span saw {error}")
        raise
    note("span ends" if asyncio.current_task() is task else "span ends in another task")


@forj.service
async def ticker(cache: Cache) -> None:
    note("service starts")
    try:
        while not is_open("crash service"):
            await asyncio.sleep(0.01)
        raise asyncio.CancelledError if has_fault("cancelled") else RuntimeError("it broke")
    finally:
        note("service stops")
