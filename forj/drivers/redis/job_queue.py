"""`JobQueue` on Redis. Each method is one script, whose file says what it takes and returns."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import cast

from forj.core.controls.pause import TenantPause
from forj.core.records import State, decode_header, status_of
from forj.drivers.protocol.jobs import (
    Claim,
    Duplicate,
    Exchange,
    FanOut,
    FanOutResult,
    Lease,
    NewJob,
    Renewal,
    Retention,
    Settlement,
)
from forj.drivers.protocol.rules import CANCELLATION, REMINDER
from forj.drivers.protocol.tasks import (
    Cancellation,
    Continuation,
    DueTasks,
    Refresh,
    Reminder,
    Task,
    TaskDone,
)
from forj.drivers.redis.keys import key_of
from forj.drivers.redis.memory import RoomMaker
from forj.drivers.redis.transport.server import Server
from forj.drivers.redis.wire import (
    exchange_arguments,
    job_arguments,
    optional,
    read_duplicates,
    read_exchange,
    texts,
)


class RedisJobQueue:
    def __init__(self, server: Server, room: RoomMaker, key: str) -> None:
        self._server = server
        self._room = room
        self._key = key

    def push(self, jobs: Sequence[NewJob]) -> dict[int, Duplicate]:
        return read_duplicates(self._room.store("push", self._key, job_arguments(jobs)))

    def fan_out(self, targets: FanOut, jobs: Sequence[NewJob]) -> FanOutResult:
        keys = "\0".join(map(key_of, targets.queues))
        arguments = [targets.key, targets.value, keys, targets.capacity, *job_arguments(jobs)]
        return cast(FanOutResult, self._room.store("fan_out", self._key, arguments).decode())

    def exchange(self, settlements: Sequence[Settlement], claim: Claim) -> Exchange:
        arguments = exchange_arguments(settlements, claim)
        return read_exchange(self._server.run("exchange", self._key, arguments))

    def renew(self, leases: Sequence[Lease], lease: int) -> Renewal:
        arguments = [lease, *chain.from_iterable(leases)]
        refused, cancelled = self._server.run("renew", self._key, arguments)
        return Renewal([leases[index] for index in refused], [leases[index] for index in cancelled])

    def cancel(self, ids: Sequence[str]) -> list[str]:
        return self._change("change", "cancel", ids)

    def retry(self, ids: Sequence[str]) -> list[str]:
        return self._change("change", "retry", ids)

    def restart(self, ids: Sequence[str]) -> list[str]:
        return self._change("change", "restart", ids)

    def expedite(self, ids: Sequence[str]) -> list[str]:
        return self._change("change", "expedite", ids)

    def set_paused(self, tenant: str, is_paused: bool) -> None:
        arguments = [TenantPause.of(tenant).key, "pause" if is_paused else "resume"]
        self._server.run("pause", self._key, arguments, is_durable=True)

    def delete(self, ids: Sequence[str], states: Collection[State]) -> list[str]:
        return self._change("delete", f" {' '.join(states)} ", ids)

    def trim(self, retention: Retention) -> int:
        arguments = [-1 if number is None else number for number in retention]
        return int(self._server.run("trim", self._key, arguments))

    def take_tasks(self, done: Sequence[TaskDone], limit: int, lease: int) -> DueTasks:
        arguments: list[object] = [limit, lease]
        for name, again_in in done:
            arguments += [name, -1 if again_in is None else again_in]
        taken, next_due_in = self._server.run("tasks", self._key, arguments)
        return DueTasks([_task(name.decode(), data) for name, data in taken], optional(next_due_in))

    def _change(self, script: str, how: str, ids: Sequence[str]) -> list[str]:
        arguments = [how, *dict.fromkeys(ids)]
        return texts(self._server.run(script, self._key, arguments, is_durable=True))


def _task(name: str, data: bytes | int) -> Task:
    if name.startswith(REMINDER):
        return Reminder(name)
    if isinstance(data, int):
        return Refresh(name, bool(data))
    if name.startswith(CANCELLATION):
        return Cancellation(name, data.decode().split("\n"))
    header, _, result = data.partition(b"\n")
    status = status_of(name.partition(" ")[0].partition(":")[0], is_due=False)
    return Continuation(name, decode_header(header), status, result)
