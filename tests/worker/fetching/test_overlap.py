"""On Redis a worker awaits replies on its loop, and in a backlog has two exchanges under way."""

import asyncio
import socket
import threading
from collections import Counter

import pytest
import redis

from forj import Status
from forj.core.errors import Outage
from forj.drivers.redis.transport.nodes import Node
from forj.drivers.urls import Address
from forj.queues.inline import Inline
from forj.queues.throughput import read_throughput
from forj.worker.execution.threads import HandlerThreads
from tests.support.proxy import Proxy
from tests.support.stores import on_stores
from tests.support.waiting import wait_until

WATCHED = """
    from forj.worker.fetching.consumer import QueueConsumer
    from lab.journal import note

    def send(consumer, *arguments, real=QueueConsumer._send_from_loop):
        if consumer._calls > 1:
            note("overlap")
        return real(consumer, *arguments)

    QueueConsumer._send_from_loop = send
"""


@on_stores("redis")
@pytest.mark.parametrize("fault", ["reply", "cut", "script"])
def test_a_backlog_runs_once_through_faults(lab, step, use, redis_server, fault):
    with Proxy(redis_server.port) as proxy:
        use(f"redis://127.0.0.1:{proxy.port}")
        steps = [step(label=str(n), gate="go" if n >= 300 else None) for n in range(600)]
        lab.jobs.step_async.dispatch_many(steps)
        proxy.drop_next_reply(reply=b'"label":"150"' if fault == "reply" else b"never")
        arguments = ("worker", "--burst", "-q", "default", "-c", "20")
        worker = lab.start_patched(WATCHED, *arguments, env={"QUEUE_LEASE": "1h"})
        wait_until(
            lambda: lab.counts().get(Status.Succeeded) == 300 == lab.counts()["Waiting"] + 20
        )
        assert lab.counts()[Status.Running] == 20
        {"cut": proxy.cut, "script": redis_server.client.script_flush}.get(fault, str)()
        lab.open_gate("go")
        assert worker.exit_status() == 0
        assert lab.counts() == {Status.Succeeded: 600}
        periods = read_throughput(lab.queue("default"))
    assert proxy.dropped_replies == (fault == "reply")
    lines = Counter(lab.journal())
    assert lines.pop("overlap") > 0
    assert (len(lines), set(lines.values())) == (1_200, {1})
    assert [sum(period.succeeded for period in span) for span in periods.values()] == [600, 600]


@pytest.mark.parametrize("blocked", [1, 7])
def test_handlers_that_block_hold_up_no_other(blocked):
    async def main():
        threads, gate = HandlerThreads(), threading.Event()
        waiting = [threads.start(gate.wait, 60) for _ in range(blocked)]
        quick = [threads.start(abs, -number) for number in range(20)]
        await asyncio.gather(*(call.done for call in quick))
        assert [call.value for call in quick] == list(range(20))
        await threads.run(gate.set)
        await asyncio.gather(*(call.done for call in waiting))
        threads.close()
        return {call.value for call in waiting}

    assert asyncio.run(main()) == {True}


class Reply:
    timeout = 60

    def __init__(self):
        self.ours, self.theirs = socket.socketpair()
        self.ours.setblocking(False)
        self.socket = self.ours.fileno()

    def read(self):
        try:
            data = self.ours.recv(9)
        except BlockingIOError:
            return None
        if not data:
            raise Outage("closed")
        return data

    def close(self):
        self.ours.close()
        self.theirs.close()


def test_another_thread_takes_a_reply_that_a_blocked_loop_cannot():
    async def main():
        reply = Reply()
        inline = Inline(reply, lambda data: (data, threading.current_thread().name))
        answer = asyncio.create_task(inline.answer())
        await asyncio.sleep(0)
        reply.theirs.send(b"jobs")
        renewer = threading.Thread(target=inline.rescue, name="renewer")
        renewer.start()
        renewer.join()  # which blocks the loop
        return await answer

    assert asyncio.run(main()) == (b"jobs", "renewer")


def test_an_interrupted_command_leaves_its_reply_to_no_other(redis_server, monkeypatch):
    def interrupt(connection):
        raise KeyboardInterrupt  # as a signal may, between the sending and the reading

    options = {"max_connections": 1, "timeout": 5, "socket_timeout": 5, "protocol": 2}
    node = Node(Address("127.0.0.1", redis_server.port), options)
    node.ask("PING")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(redis.Connection, "read_response", interrupt)
        node.ask("ECHO", "first")
    assert node.ask("ECHO", "second") == b"second"
    node.close_idle()
