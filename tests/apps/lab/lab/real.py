"""Handlers that do what real ones do: commit, fork, run programs, hold the GIL, raise anything."""

import asyncio
import ctypes
import multiprocessing
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NewType

import forj
from lab.journal import is_open, note

Ledger = NewType("Ledger", str)


@forj.provider(scope="job")
def ledger() -> Iterator[Ledger]:
    try:
        yield Ledger("ledger")
    except Exception as error:
        note(f"rollback: {type(error).__name__}")
        raise
    note("committing")
    while is_open("slow commit") and not is_open("commit"):
        time.sleep(0.005)
    note("commit")


def result_of(how: str) -> Any:
    return {"large": "x" * 2**21, "wrong": object()}.get(how, "done")


@forj.job("commit:sync", backoff="10ms")
def commit_sync(payload: str, ctx: forj.Context, ledger: Ledger) -> str:
    note("start")
    while payload == "wait" and not ctx.cancelled and not is_open("go"):
        time.sleep(0.005)
    return str(result_of(payload)) if payload != "wrong" else result_of(payload)


@forj.job("commit:async", backoff="10ms")
async def commit_async(payload: str, ledger: Ledger) -> str:
    note("start")
    with suppress(asyncio.CancelledError):
        while payload == "wait" and not is_open("go"):
            await asyncio.sleep(0.005)
    return str(result_of(payload)) if payload != "wrong" else result_of(payload)


@forj.job("children:pool")
def use_a_pool() -> None:
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.apply(abs, (-1,))


def wait_at_the_gate() -> None:
    note("child runs")
    while not is_open("go"):
        time.sleep(0.005)


@forj.job("children:executor")
def use_an_executor() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        executor.submit(wait_at_the_gate).result()


@forj.job("children:run", backoff="10ms")
def run_a_program(payload: str) -> None:
    subprocess.run(payload, shell=True, check=True)


@forj.job("children:system", backoff="10ms")
def call_system(payload: str) -> None:
    if status := os.system(payload):
        raise OSError(status)


@forj.job("children:async", backoff="10ms")
async def await_a_program(payload: str) -> None:
    if status := await (await asyncio.create_subprocess_shell(payload)).wait():
        raise OSError(status)


@forj.job("gil:hold")
def hold_the_gil_for(payload: int) -> None:
    note("start gil")
    ctypes.PyDLL(None).sleep(payload)
    note("end gil")


class Unspeakable(Exception):
    def __str__(self) -> str:
        raise SystemExit


class Empty(Exception):
    def __len__(self) -> int:
        return 0


@dataclass(frozen=True)
class Frozen(Exception):
    code: int = 1


class Opaque(Exception):
    def __getattribute__(self, name: str) -> Any:
        raise KeyboardInterrupt


def deep_group() -> BaseException:
    error: BaseException = ValueError()
    for _ in range(5_000):
        error = BaseExceptionGroup("deep", [error])
    return error


ERRORS: dict[str, Any] = {
    **{kind.__name__: kind for kind in (Unspeakable, Empty, Frozen, Opaque, BaseException)},
    **{kind.__name__: kind for kind in (GeneratorExit, KeyboardInterrupt, MemoryError)},
    **{kind.__name__: kind for kind in (StopIteration, StopAsyncIteration)},
    "group": lambda: BaseExceptionGroup("mixed", [GeneratorExit(), SystemExit()]),
    "deep": deep_group,
    "huge": lambda: ValueError("x" * 20_000_000),
}


@forj.job("raise:sync")
def raise_sync(payload: str) -> None:
    raise ERRORS[payload]()


@forj.job("raise:async")
async def raise_async(payload: str) -> None:
    raise ERRORS[payload]()


@forj.job("raise:scoped")
async def raise_scoped(payload: str, ledger: Ledger) -> None:
    raise ERRORS[payload]()
