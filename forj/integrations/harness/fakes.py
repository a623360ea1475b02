"""Stand-ins for handlers, so that a test can decide how a workflow's steps end."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

from forj.client.kinds import JobKind
from forj.core.context import Context
from forj.core.errors import InvalidOption
from forj.core.outcomes import Permanent
from forj.core.quoting import quoted
from forj.worker.wiring.registry import Call

P = TypeVar("P")
R = TypeVar("R")


class Fakes:
    """One harness's."""

    def __init__(self) -> None:
        self.handlers: dict[str, Call[Any, Any]] = {}  # by the job's name
        self.failures: list[BaseException] = []  # which the test has asked for


class Fake(Generic[P, R]):
    """Says what a job does in place of its handler. `Harness.fake` gives one.

    The job is still dispatched and run as usual, with its limits, middleware and hooks. Its
    providers are not opened. The latest call counts.
    """

    def __init__(self, kind: JobKind, fakes: Fakes) -> None:
        self._kind = kind
        self._fakes = fakes

    def returns(self, result: R) -> None:
        """Succeed with this result.

            test.fake(test.jobs.payments_charge).returns(Charge(id="ch_1"))

        Raises:
            InvalidPayload: It does not fit the job's result type.
        """
        self._kind.types.result.encode(result, self._kind.manager().settings.max_payload_bytes)

        async def succeed(_payload: P, _context: Context) -> R:
            return result

        self._use(succeed)

    def fails(self, error: Exception | str) -> None:
        """Fail for good, with no retry. A workflow gets `JobFailed`, and a drain does not raise.

            test.fake(test.jobs.payments_charge).fails(CardDeclined())

        Args:
            error: An exception or a message, which is recorded as the job's error.
        """
        if not isinstance(error, Exception | str):
            raise InvalidOption(f"fails() takes an exception or a message, not {quoted(error)}")

        async def fail(_payload: P, _context: Context) -> R:
            failure = Permanent(error)
            self._fakes.failures.append(failure)
            raise failure

        self._use(fail)

    def calls(self, function: Callable[[P], R | Awaitable[R]]) -> None:
        """Call a `def` or `async def` function with the payload, as if it were the handler.

            test.fake(test.jobs.labels_print).calls(lambda parcel: Label(parcel=parcel.id))

        What it raises is retried, and raised by a drain, as a handler's exception is.
        """
        if not callable(function):
            raise InvalidOption(f"calls() takes a function of the payload, not {quoted(function)}")

        def call(payload: P, _context: Context) -> Any:
            return function(payload)

        async def call_async(payload: P, context: Context) -> Any:
            return await call(payload, context)

        self._use(call_async if inspect.iscoroutinefunction(function) else call)

    def _use(self, handler: Call[P, Any]) -> None:
        self._fakes.handlers[self._kind.declared.name] = handler
