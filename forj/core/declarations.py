"""The decorators. `forj generate` reads them from source; at run time they only leave a mark.

A worker compares that mark with the wiring, to refuse wiring that is out of date.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, overload

from forj.core.backoff import Backoff, to_backoff
from forj.core.bounds import check_priority, check_retries
from forj.core.controls import to_limits
from forj.core.controls.concurrency import Concurrency
from forj.core.controls.debounce import Debounce, to_debounce
from forj.core.controls.expiry import to_expires
from forj.core.controls.floating import Floating
from forj.core.controls.ordered import Ordered
from forj.core.controls.rate import Rate
from forj.core.controls.unique import Unique, to_unique
from forj.core.durations import Duration, to_seconds
from forj.core.env import Env, check_or_defer
from forj.core.schedules import Cron, Every, to_schedule
from forj.core.signals import Signal

F = TypeVar("F", bound=Callable[..., object])
S = TypeVar("S", bound=Callable[..., Awaitable[object]])

Next: TypeAlias = Callable[[], Awaitable[object]]
"""The type of a middleware's `call_next` parameter.

`await call_next()` runs the rest of the attempt. It returns the handler's result, or raises its
exception.
"""

_MARK = "__forj__"


def _to_timeout(value: object) -> float | None:
    return None if value is None else to_seconds(value, "timeout")


# By option of `job`: the function that checks its value, and converts it for the `JobSpec`.
POLICY_READERS: dict[str, Callable[[Any], object]] = {
    "retries": lambda value: check_or_defer(value, check_retries),
    "backoff": to_backoff,
    "timeout": lambda value: check_or_defer(value, _to_timeout),
    "priority": lambda value: check_or_defer(value, check_priority),
    "permanent": tuple,
    "aliases": tuple,
    "unique": to_unique,
    "debounce": to_debounce,
    "expires": to_expires,
    "limits": to_limits,
    "schedule": to_schedule,
}


@dataclass(frozen=True)
class Mark:
    """What a decorator leaves on its target: which one it was, and its options."""

    kind: Literal["job", "provider", "service", "middleware", "on_dispatch", "on_outcome"]
    options: dict[str, Any]


def mark_of(target: object) -> Mark | None:
    """The target's own mark. It ignores a base class's, and runs no `__getattr__`."""
    try:
        mark = object.__getattribute__(target, "__dict__").get(_MARK)
    except (AttributeError, TypeError):
        return None
    return mark if isinstance(mark, Mark) else None


def _marking(mark: Mark) -> Callable[[F], F]:
    def decorate(target: F) -> F:
        with suppress(AttributeError, TypeError):  # another decorator made it read-only
            setattr(target, _MARK, mark)
        return target

    return decorate


def job(
    name: str,
    *,
    queue: str = "default",
    retries: int | Env = 0,
    backoff: Duration | Env | Backoff = "1s",
    timeout: Duration | Env | None = None,
    priority: int | Env = 50,
    permanent: tuple[type[BaseException], ...] = (),
    aliases: tuple[str, ...] = (),
    unique: bool | Unique = False,
    debounce: Debounce | None = None,
    expires: Duration | Env | None = None,
    limits: tuple[Concurrency | Rate | Floating | Ordered, ...] = (),
    schedule: Cron | Every | tuple[Cron | Every, ...] | None = None,
    signals: tuple[Signal[Any], ...] = (),
) -> Callable[[F], F]:
    """Declare a module-level function as a job's handler. Then run `forj generate`.

    Parameters whose types are data, such as `int` or a pydantic model, are the job's arguments.
    Or else one parameter named `payload` is all of its data. The others are injected by their
    annotations. The return annotation is the type of the result. An `async def` runs on the
    worker's event loop, and a `def` in a thread. A job runs at least once: after a crash, twice.

    The function is returned unchanged, so a test can call it. The generator reads the options
    without running your code: write them as literals, constants or forj's own values, such as
    `Env`. A duration is seconds, a `timedelta`, or text such as "250ms" or "1h30m". To share
    options, make a preset: `billing_job = functools.partial(forj.job, queue="billing")`.

    Example:
        ```python
        @forj.job("emails:welcome", queue="emails", retries=3, timeout="30s")
        async def send_welcome(email: str, mailer: Mailer) -> None:
            await mailer.send(email)


        await Jobs().emails_welcome.dispatch("new@example.com")
        ```

    Args:
        name: Two or more words joined by ":" or ".". "emails:welcome" is `jobs.emails_welcome`.
        queue: A queue from `[tool.forj.queues]` in pyproject.toml.
        retries: How many more attempts the job gets if the first one raises.
        backoff: The delay before the first retry, which then doubles up to an hour, plus up to 20%
            at random. Pass a `Backoff` for another curve.
        timeout: The longest that one attempt may run. None takes the worker's `--timeout`, and 0
            means no limit.
        priority: From 0 (first) to 99. Within a priority, tenants take turns, and each one's
            jobs start in the order of dispatch.
        permanent: Exception types that fail the job at once, with no retry.
        aliases: Former names of the job, so that jobs stored under them still run.
        unique: With True, a dispatch adds nothing while a job with an equal payload is waiting to
            start or to be retried. Pass a `Unique` to compare only some fields, or to set a window.
        debounce: A `Debounce`, by which a burst of dispatches makes one run.
        expires: A job that has not started this long after it fell due is cancelled.
        limits: `Concurrency`, `Rate` and `Floating` limits on how many of these jobs may run or
            start, and `Ordered` keys. They hold across all workers.
        schedule: A `Cron` or an `Every`, or a tuple of them, by which workers dispatch the job
            themselves. Each may have a `payload`. `jobs.schedules` sets others at run time.
        signals: The `Signal`s that a workflow may be sent. A workflow is a job whose handler takes
            a `Flow` or a `SyncFlow`.
    """
    return _marking(Mark("job", dict(locals())))  # its only locals are the arguments


@overload
def provider(target: F, /) -> F: ...
@overload
def provider(*, scope: Literal["app", "job"] = "app") -> Callable[[F], F]: ...
def provider(
    target: F | None = None, /, *, scope: Literal["app", "job"] = "app"
) -> F | Callable[[F], F]:
    """Declare how to build a dependency, which handlers then ask for by its type.

    A provider is a function, a generator or a context-manager function, sync or async; or a class.
    It provides the type that it is annotated to return or yield, and its own parameters are
    injected. What follows a `yield` is its teardown. To tell two providers of one type apart, label
    them, as in `Annotated[Database, "replica"]`.

    A class also serves as each Protocol or base class that it declares, unless that has a provider
    of its own. A generic provider (`-> Repo[T]`) is built once for each `Repo[...]` that is asked
    for, and a `type[T]` parameter gets the class.

    Example:
        ```python
        @forj.provider
        async def mailer(settings: Settings) -> AsyncIterator[Mailer]:
            async with Mailer(settings.smtp_url) as client:
                yield client
        ```

    Args:
        scope: With "app", it is built once for a worker, and closed at shutdown. With "job", it is
            built for each attempt and closed before the job is settled, so a failed commit fails
            the attempt. It then sees an exception whenever the attempt will not count.
    """
    mark = Mark("provider", {"scope": scope})
    return _marking(mark) if target is None else _marking(mark)(target)


def service(target: S, /) -> S:
    """Declare a long-running coroutine, such as a web server, to run beside the workers.

    `bin/app run` starts it once its providers are open, and cancels it at shutdown, after the
    running jobs have ended. Its parameters are injected. If it raises, the process exits with
    status 1. With `--processes`, it runs in the first process only.

    Example:
        ```python
        @forj.service
        async def api(settings: Settings, jobs: Jobs) -> None:
            await serve(settings.port, jobs)
        ```
    """
    return _marking(Mark("service", {}))(target)


@overload
def middleware(target: S, /) -> S: ...
@overload
def middleware(*, order: int = 0) -> Callable[[S], S]: ...
def middleware(target: S | None = None, /, *, order: int = 0) -> S | Callable[[S], S]:
    """Declare a coroutine that runs around every attempt of every job, within its timeout.

    It takes a `forj.Next`, which it awaits to run the handler. It may also ask for the `Context`
    and for app-scoped providers. The handler's result is stored whether or not the middleware
    returns it, and an exception that the middleware raises counts as the handler's own.

    Example:
        ```python
        @forj.middleware(order=10)
        async def audit(ctx: forj.Context, call_next: forj.Next, log: AuditLog) -> None:
            try:
                await call_next()
            finally:
                await log.write(ctx.name, ctx.id)
        ```

    Args:
        order: Its place among the middleware. The lowest is outermost.
    """
    mark = Mark("middleware", {"order": order})
    return _marking(mark) if target is None else _marking(mark)(target)


def on_dispatch(target: F, /) -> F:
    """Declare a function that sees every job before it is stored, and may add to its metadata.

    It is a plain `def` with one parameter, a `forj.Dispatching`. It runs in the process that
    dispatches, which has no providers. If it raises, the dispatch raises, and nothing is stored.
    A client imports the hook's module, so keep it apart from the handlers.

    Example:
        ```python
        @forj.on_dispatch
        def tag(job: forj.Dispatching) -> None:
            job.metadata["request_id"] = request_id.get()
        ```
    """
    return _marking(Mark("on_dispatch", {}))(target)


def on_outcome(target: F, /) -> F:
    """Declare a function that a worker calls after each attempt, however that has ended.

    It is a `def` or an `async def` that takes a `forj.Outcome`. Its other parameters are injected.
    If it raises, the error is logged, and the job is not affected.

    Example:
        ```python
        @forj.on_outcome
        def record(outcome: forj.Outcome, db: Database) -> None:
            db.set_status(outcome.id, outcome.kind)
        ```
    """
    return _marking(Mark("on_outcome", {}))(target)
