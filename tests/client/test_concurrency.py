"""One client across forks, threads and event loops. Each runs in a Python of its own."""

from textwrap import dedent

from forj import Status
from tests.support.stores import on_durable_stores

PRELUDE = """
import asyncio, multiprocessing, os, threading
from concurrent.futures import ThreadPoolExecutor
from lab.wiring import Jobs, SyncJobs

jobs, sync_jobs = Jobs(), SyncJobs()
forking = multiprocessing.get_context("fork")

def use_both_clients():
    assert sync_jobs.text_repeat.dispatch(1).status() == "Waiting"

    async def use():
        assert await (await jobs.text_repeat.dispatch(1)).status() == "Waiting"

    asyncio.run(use())

def in_forks(count, function):
    children = [forking.Process(target=function) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * count
"""


def run(lab, source):
    return lab.python(PRELUDE + dedent(source)).stdout


@on_durable_stores
def test_a_client_is_forked_while_other_threads_use_it(lab):
    uses = run(
        lab,
        """
        def keep_using():
            uses = 0
            while not forked.is_set():
                use_both_clients()
                uses += 1
            return uses

        use_both_clients()
        forked = threading.Event()
        with ThreadPoolExecutor(3) as threads:
            users = [threads.submit(keep_using) for _ in range(3)]
            try:
                in_forks(12, use_both_clients)
            finally:
                forked.set()
        use_both_clients()
        print(2 + 12 + sum(user.result() for user in users))
        """,
    )
    assert lab.counts() == {Status.Waiting: 2 * int(uses)}


@on_durable_stores
def test_many_threads_and_loops_share_a_bounded_number_of_connections(lab):
    opened = run(
        lab,
        """
        def use_together(_):
            barrier.wait()
            use_both_clients()

        use_both_clients()
        before = len(os.listdir("/dev/fd"))
        barrier = threading.Barrier(120)
        with ThreadPoolExecutor(120) as threads:
            list(threads.map(use_together, range(120)))
        print(len(os.listdir("/dev/fd")) - before)
        """,
    )
    assert lab.counts() == {Status.Waiting: 2 * 121}
    assert int(opened) <= 32


@on_durable_stores
def test_16_processes_open_a_new_store_together(lab):
    run(
        lab,
        """
        import forj.drivers.redis.driver, forj.drivers.sql.driver, forj.drivers.sqlite.file

        def use_together():
            barrier.wait()
            use_both_clients()

        barrier = forking.Barrier(16)
        in_forks(16, use_together)
        """,
    )
    assert lab.counts() == {Status.Waiting: 32}
