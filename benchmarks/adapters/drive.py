"""Runs in a library's own environment: drive.py LIBRARY ACTION COUNT. Prints rates as JSON.

An adapter, on_LIBRARY.py, defines `work(concurrency)` and `enqueue(payload)`, and may define
`enqueue_many(payloads)` and a context manager `producer()`. Each function may be async.
"""

import asyncio
import importlib
import inspect
import json
import logging
import sys
import time
from contextlib import nullcontext

from probe import VARIANT

try:
    from uvloop import run
except ImportError:
    from asyncio import run

BATCH, KEYS, COROUTINES, MESSAGE_BATCH = 1_000, 1_000, 64, 100


def payloads(count):
    template = "x" * 2_048 if VARIANT == "realistic" else "welcome"
    users = range(count)
    if VARIANT == "keys in turn":
        users = (n % KEYS for n in users)
    elif VARIANT == "key by key":
        users = (n * KEYS // count for n in users)
    return [{"user_id": user, "template": template} for user in users]


def batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


async def seconds(function, items, coroutines=1):
    async def call_each(share):
        for item in share:
            await function(item)

    began = time.perf_counter()
    if inspect.iscoroutinefunction(function):
        await asyncio.gather(*(call_each(items[n::coroutines]) for n in range(coroutines)))
    else:
        for item in items:
            function(item)
    return time.perf_counter() - began


async def single(adapter, count, coroutines=1):
    items = payloads(count)
    await seconds(adapter.enqueue, items[:coroutines], coroutines)  # connects, so is not timed
    items = items[coroutines:]
    return {"dispatch_s": len(items) / await seconds(adapter.enqueue, items, coroutines)}


async def concurrent(adapter, count):
    return await single(adapter, count, COROUTINES)


async def fill(adapter, count):
    if not hasattr(adapter, "enqueue_many"):
        return await single(adapter, count)
    first, *rest = payloads(count)
    await seconds(adapter.enqueue_many, [[first]])
    calls = batches(rest, count if VARIANT == "batch" else BATCH)
    return {"dispatch_s": len(rest) / await seconds(adapter.enqueue_many, calls)}


async def ping(adapter, count):
    for _ in range(count):
        await asyncio.sleep(0.01)
        result = adapter.enqueue({"user_id": time.monotonic_ns(), "template": "ping"})
        if inspect.iscoroutinefunction(adapter.enqueue):
            await result
    return {}


async def messages(adapter, count):
    bodies = batches(payloads(count), MESSAGE_BATCH)
    await seconds(adapter.publish, bodies[:1])
    await seconds(adapter.consume, bodies[:1])
    publishing = await seconds(adapter.publish, bodies)
    consuming = await seconds(adapter.consume, bodies)
    return {
        "publish_s": count / publishing,
        "consume_s": count / consuming,
        "cycle_s": count / (publishing + consuming),
    }


ACTIONS = {action.__name__: action for action in (single, concurrent, fill, ping, messages)}


async def produce(adapter, action, count):
    async with getattr(adapter, "producer", nullcontext)():
        return await ACTIONS[action](adapter, count)


def main(library, action, count):
    logging.basicConfig(level=logging.WARNING)
    adapter = importlib.import_module(f"on_{library}")
    if action != "work":
        print(json.dumps(run(produce(adapter, action, int(count)))))
    elif inspect.iscoroutinefunction(adapter.work):
        run(adapter.work(int(count)))
    else:
        adapter.work(int(count))


if __name__ == "__main__":
    main(*sys.argv[1:])
