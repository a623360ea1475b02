import asyncio
import os
import time
from pathlib import Path

from django.contrib.auth.models import User
from django.tasks import task

import forj


class Refused(Exception):
    pass


def house_task(function):
    return task(function)


@task
def echo(*args, **kwargs):
    return args, kwargs


@house_task
def greet(name):
    return f"hello {name}"


@task
def refuse():
    raise Refused("as asked")


@task
def return_a_set():
    return {1}


@task(takes_context=True, backend="patient")
def succeed_at(context, attempt):
    if context.attempt < attempt:
        raise Refused(context.attempt)
    result = context.task_result
    return [result.id, result.status, len(result.errors)]


@task(takes_context=True, queue_name="emails")
async def count_users(context):
    return [context.attempt, await User.objects.acount()]


@task
async def refuse_async():
    raise forj.Permanent(KeyError("gone"))


@task(backend="hasty")
async def hang_async():
    await asyncio.Event().wait()


@task(backend="hasty")
def hang():
    while True:
        time.sleep(0.01)


@task(takes_context=True)
def crash_once(context):
    if not Path("crashed").exists():
        Path("crashed").touch()
        os.kill(os.getpid(), 9)
    return context.attempt
