"""Calls a handler through the application's middleware."""

from functools import partial

from forj.core.context import Context
from forj.core.declarations import Next
from forj.core.outcomes import Permanent
from forj.worker.wiring.registry import MiddlewareCall


async def call_through(
    middleware: list[MiddlewareCall], context: Context, handler: Next, needs_result: bool
) -> object:
    """Returns the handler's last result, whether or not each middleware has passed it on."""
    results = []

    async def innermost() -> object:
        results.append(await handler())
        return results[-1]

    call_next: Next = innermost
    for each in reversed(middleware):
        call_next = partial(each, context, call_next)
    await call_next()
    if needs_result and not results:
        raise Permanent("a middleware returned, though the handler had given no result")
    return results[-1] if results else None
