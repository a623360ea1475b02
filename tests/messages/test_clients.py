"""The two clients offer the same methods, and a type checker sees through what they share."""

import inspect
import subprocess
import sys

import pytest

from forj.messages import Messages, SyncMessages
from tests.support.projects import REPOSITORY

METHODS = [
    name
    for name, member in vars(SyncMessages).items()
    if inspect.isfunction(member) and not name.startswith("_")
]

PROGRAM = """
from typing import Any, assert_type

from forj.messages import Messages, QueueMessage, Subscription, SyncMessages, SyncSubscription

def on_text(message: QueueMessage[str]) -> None: ...

async def use(mq: Messages, sync: SyncMessages) -> None:
    assert_type(await mq.purge("orders", dead=True), int)
    assert_type(sync.purge("orders", dead=True), int)
    assert_type(await mq.receive("orders"), list[QueueMessage[Any]])
    assert_type(sync.receive("orders", into=int), list[QueueMessage[int]])
    assert_type(await mq.subscribe("orders", on_text, into=str), Subscription[str])
    assert_type(sync.subscribe("orders"), SyncSubscription[Any])
    untyped = await mq.receive("orders")
    untyped[0].body["id"]
    # Under --strict, an ignore that is not needed is an error.
    await mq.purge("orders", daed=True)  # type: ignore[call-arg]
    await mq.ack(7, [])  # type: ignore[arg-type]
    await mq.subscribe("orders", on_text, into=int)  # type: ignore[arg-type]
"""


@pytest.mark.parametrize("name", METHODS)
def test_a_method_has_the_same_parameters_and_docstring_in_both(name):
    def described(method):
        parameters = inspect.signature(method).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters], method.__doc__

    assert inspect.iscoroutinefunction(getattr(Messages, name))
    assert getattr(Messages, name).__doc__
    assert described(getattr(Messages, name)) == described(getattr(SyncMessages, name))


def test_both_are_fully_typed():
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "-c", PROGRAM]
    command += ["--follow-imports=silent"]
    checked = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
