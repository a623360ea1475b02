"""Forks that run none of Python's hooks, as uWSGI's do."""

from textwrap import dedent

from forj import Status
from tests.support.stores import on_durable_stores

PRELUDE = """
import asyncio, ctypes, os, sys, time
from lab.models import Step
from lab.wiring import Jobs, SyncJobs

fork = ctypes.PyDLL(None).fork
jobs, async_jobs = SyncJobs(), Jobs()

def use_both_clients(name):
    assert not jobs.step_async.dispatch(Step(), id=name).duplicate
    assert jobs.step_async.dispatch(Step(), id=name).duplicate
    handles = asyncio.run(async_jobs.step_async.dispatch_many([Step()] * 2))
    assert asyncio.run(handles[0].status()) == "Waiting"
"""


@on_durable_stores
def test_children_share_no_connection_or_thread_with_their_parent(lab):
    lab.python(
        PRELUDE
        + dedent("""
            use_both_clients("at import")
            # Python itself hangs in the child if such a fork finds a thread waiting for the GIL.
            while all(top.f_code.co_name != "_serve" for top in sys._current_frames().values()):
                time.sleep(0.01)
            children = []
            for number in range(5):
                if not (pid := fork()):
                    for request in range(25 if number else 0):  # one just exits
                        use_both_clients(f"{number} {request}")
                    sys.exit()
                children.append(pid)
            for request in range(25):
                use_both_clients(f"parent {request}")
            assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 5
            use_both_clients("at last")
        """)
    )
    assert lab.counts() == {Status.Waiting: 3 * (2 + 5 * 25)}


def test_a_child_does_not_delete_the_log_of_a_sqlite_file_that_has_moved_on(lab):
    lab.python(
        PRELUDE
        + dedent("""
            import subprocess
            jobs.step_async.dispatch(Step())
            wait, go = os.pipe()
            if not (pid := fork()):
                os.read(wait, 1)
                jobs.step_async.dispatch(Step())
                sys.exit()
            jobs.close()
            crash = "from lab.wiring import SyncJobs; from lab.models import Step; import os; "
            crash += "SyncJobs().step_async.dispatch(Step()); os._exit(0)"
            subprocess.run([sys.executable, "-c", crash], check=True)
            os.write(go, b"!")
            assert os.waitpid(pid, 0)[1] == 0
        """)
    )
    assert lab.counts() == {Status.Waiting: 3}
