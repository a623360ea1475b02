"""What a workflow's handler calls. `worker/flows/` does the work."""

from collections.abc import Iterable
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast, overload
from uuid import UUID

from forj.client.steps import Step
from forj.core.durations import Duration
from forj.core.errors import JobCancelled, JobFailed
from forj.core.signals import Signal
from forj.queues.journals.entries import Call

R = TypeVar("R")
Key: TypeAlias = str | int | UUID


class Replaying(Protocol):
    """Each finds a call in the journal, or adds it."""

    def run(self, step: Step[Any], name: str | None, key: Key | None) -> Call: ...
    def gather(
        self, name: str, steps: Iterable[Step[Any]], key: Key | None, collects: bool
    ) -> Call: ...
    def sleep(self, name: str, duration: Duration, key: Key | None) -> Call: ...
    def wait(self, signal: Signal[Any], timeout: Duration | None, key: Key | None) -> Call: ...
    def added(self, name: str, key: Key | None) -> Call: ...


class Answering(Protocol):
    """Each waits until a call has ended, or else unwinds the handler."""

    async def answer(self, call: Call) -> object: ...
    def answer_in_thread(self, call: Call) -> object: ...


class _BaseFlow:
    def __init__(self, replay: Replaying, run: Answering) -> None:
        self._replay = replay
        self._run = run

    def added(self, name: str, *, key: Key | None = None) -> bool:
        """Guards new steps. It is False in a workflow that was already past here at the deploy.

            if flow.added("fraud-check"):
                await flow.run(jobs.fraud_check.step(order))

        A workflow keeps the answer that it first got. `name` must be a literal. `key` tells apart
        the calls that have one name, as in a loop.
        """
        return self._replay.added(name, key).is_taken


class Flow(_BaseFlow):
    """Makes a job a workflow, which waits for other jobs, for time and for signals.

    Annotate a parameter of an `async def` handler with this class. A `def` one takes `SyncFlow`.

    While it waits, a workflow is stored, and holds no slot. When it goes on, its handler runs again
    from the top, and each call that has ended gives its stored answer at once. So do the work in
    steps, and only decide in the handler. `asyncio.gather` runs calls side by side.

    Example:
        ```python
        @forj.job("orders:fulfil")
        async def fulfil(payload: Order, flow: forj.Flow, jobs: Jobs) -> Shipment:
            charge = await flow.run(jobs.payments_charge.step(payload))
            await flow.sleep("cooling-off", "1h")
            return await flow.run(jobs.orders_ship.step(charge))
        ```
    """

    async def run(self, step: Step[R], *, name: str | None = None, key: Key | None = None) -> R:
        """Dispatch a step, once, and give its result when it has ended.

            charge = await flow.run(jobs.payments_charge.step(order))

        Args:
            step: Any job's, in any queue. It has the workflow's tenant, unless it has its own.
            name: What the step is known by, in place of its job's name. It must be a literal.
            key: Tells apart the calls that have one name, as in a loop.

        Raises:
            JobFailed: The step has failed, and has no retries left.
            JobCancelled: The step was cancelled, or has expired.
        """
        return cast(R, await self._run.answer(self._replay.run(step, name, key)))

    @overload
    async def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    async def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: bool,
    ) -> list[R | JobFailed | JobCancelled]: ...

    async def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run steps side by side, and give their results in the same order.

            labels = await flow.gather("labels", [jobs.labels_print.step(each) for each in parcels])

        The first call fixes the steps. When the handler runs again, `steps` is not read.

        Args:
            name: What the call is known by. It must be a literal.
            steps: Any iterable. A workflow may have 100,000 steps in all.
            key: Tells apart the calls that have one name, as in a loop.
            return_exceptions: Wait for every step, and give each failure in its step's place.
                Otherwise the first failure is raised at once, and the other steps run on.
        """
        call = self._replay.gather(name, steps, key, return_exceptions)
        return cast(list[Any], await self._run.answer(call))

    async def sleep(self, name: str, duration: Duration, *, key: Key | None = None) -> None:
        """Go on this long after the first call, whatever restarts in between.

            await flow.sleep("cooling-off", "1h")

        `name` must be a literal. `key` tells apart the calls that have one name, as in a loop.
        """
        await self._run.answer(self._replay.sleep(name, duration, key))

    async def wait(
        self, signal: Signal[R], *, timeout: Duration | None = None, key: Key | None = None
    ) -> R:
        """Take the next signal of this kind, and give its value. One that came earlier counts.

            approval = await flow.wait(APPROVAL, timeout="3d")

        Args:
            signal: One of the job's `signals=`.
            timeout: Counted from the first call. None waits for ever.
            key: Tells apart the waits for one signal, as in a loop.

        Raises:
            TimeoutError: None came in time. One that comes later is kept for the next wait.
        """
        return cast(R, await self._run.answer(self._replay.wait(signal, timeout, key)))


class SyncFlow(_BaseFlow):
    """`Flow`, for a `def` handler: the same, without `await`.

    Example:
        ```python
        @forj.job("orders:fulfil")
        def fulfil(payload: Order, flow: forj.SyncFlow, jobs: SyncJobs) -> Shipment:
            charge = flow.run(jobs.payments_charge.step(payload))
            flow.sleep("cooling-off", "1h")
            return flow.run(jobs.orders_ship.step(charge))
        ```
    """

    def run(self, step: Step[R], *, name: str | None = None, key: Key | None = None) -> R:
        """Dispatch a step, once, and give its result when it has ended.

            charge = flow.run(jobs.payments_charge.step(order))

        Args:
            step: Any job's, in any queue. It has the workflow's tenant, unless it has its own.
            name: What the step is known by, in place of its job's name. It must be a literal.
            key: Tells apart the calls that have one name, as in a loop.

        Raises:
            JobFailed: The step has failed, and has no retries left.
            JobCancelled: The step was cancelled, or has expired.
        """
        return cast(R, self._run.answer_in_thread(self._replay.run(step, name, key)))

    @overload
    def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: bool,
    ) -> list[R | JobFailed | JobCancelled]: ...

    def gather(
        self,
        name: str,
        steps: Iterable[Step[R]],
        *,
        key: Key | None = None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        """Run steps side by side, and give their results in the same order.

            labels = flow.gather("labels", [jobs.labels_print.step(each) for each in parcels])

        The first call fixes the steps. When the handler runs again, `steps` is not read.

        Args:
            name: What the call is known by. It must be a literal.
            steps: Any iterable. A workflow may have 100,000 steps in all.
            key: Tells apart the calls that have one name, as in a loop.
            return_exceptions: Wait for every step, and give each failure in its step's place.
                Otherwise the first failure is raised at once, and the other steps run on.
        """
        call = self._replay.gather(name, steps, key, return_exceptions)
        return cast(list[Any], self._run.answer_in_thread(call))

    def sleep(self, name: str, duration: Duration, *, key: Key | None = None) -> None:
        """Go on this long after the first call, whatever restarts in between.

            flow.sleep("cooling-off", "1h")

        `name` must be a literal. `key` tells apart the calls that have one name, as in a loop.
        """
        self._run.answer_in_thread(self._replay.sleep(name, duration, key))

    def wait(
        self, signal: Signal[R], *, timeout: Duration | None = None, key: Key | None = None
    ) -> R:
        """Take the next signal of this kind, and give its value. One that came earlier counts.

            approval = flow.wait(APPROVAL, timeout="3d")

        Args:
            signal: One of the job's `signals=`.
            timeout: Counted from the first call. None waits for ever.
            key: Tells apart the waits for one signal, as in a loop.

        Raises:
            TimeoutError: None came in time. One that comes later is kept for the next wait.
        """
        return cast(R, self._run.answer_in_thread(self._replay.wait(signal, timeout, key)))
