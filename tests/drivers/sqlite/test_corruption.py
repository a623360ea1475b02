"""A SQLite file that has been damaged."""

import re
import shutil
import sqlite3
from contextlib import closing

import pytest

import forj
from forj import Status
from forj.drivers.sqlite import file


def damage(lab, table):
    """Overwrite a table's first page, and the three after it."""
    path = lab.scratch / "jobs.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        sql = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        page = table if isinstance(table, int) else database.execute(sql, [table]).fetchone()[0]
    # In another process, because closing the file here would drop this one's locks on it.
    lab.python(f"""
        with open({str(path)!r}, "r+b") as file:
            file.seek({page - 1} * 4096)
            file.write(b"\\xa5" * 16384)
    """)


@pytest.mark.parametrize("arguments", [(), ("--processes", "2")])
def test_a_worker_that_meets_damage_exits_and_then_dispatches_fail(lab, step, arguments):
    lab.jobs.step_async.dispatch_many([step(label="x" * 300)] * 2_000)
    damage(lab, 100)
    unchecked = f"from {file.__name__} import __dict__ as file; file['_LARGEST_CHECKED'] = 0"
    worker = lab.start_patched(unchecked, "worker", "--log-level", "error", *arguments)
    assert worker.exit_status() == 2
    assert "is corrupt" in worker.log
    assert "Traceback" not in worker.log
    with pytest.raises(forj.QueueUnavailable, match=r"is corrupt.*queue:recover"):
        lab.jobs.step_async.dispatch(step())  # from a producer that has had it open throughout


@pytest.mark.parametrize("place", [1, 2, 5, 100, "forj_counts", "forj_slots"])
def test_recovery_saves_every_job_that_can_be_read(lab, step, place):
    lab.jobs.step_async.dispatch_many(
        [step(label="x" * 300)] * 1_990 + [step(label="y" * 9_000)] * 10
    )
    lab.jobs.close()
    damage(lab, place)
    assert "is corrupt" in lab.app("job:dispatch", "step:async", "--payload", "{}", status=1).stderr
    report = lab.app("queue:recover").stdout.replace(",", "")
    saved, lost = map(int, re.findall(r"(\d+) (?:job|are known)", report))
    assert (saved + lost, lost < 100) == (2_000, True)
    assert "is not corrupt" in lab.app("queue:recover").stdout
    lab.jobs.step_async.dispatch(step())
    lab.burst("--log-level", "warning")
    assert lab.counts() == {Status.Succeeded: saved + 1}


def test_recovery_gives_a_schedule_its_reminder_again(lab, step):
    lab.jobs.schedules.set("s", forj.Every("1h"), lab.jobs.step_async.step(step()))
    lab.jobs.step_async.dispatch(step())
    lab.jobs.close()
    damage(lab, "forj_chores")
    lab.app("queue:recover")
    assert len(lab.queue().jobs.take_tasks([], 9, 1_000).taken) == 1


def test_a_backup_that_is_copied_over_the_file_is_used(lab, step):
    handle = lab.jobs.step_async.dispatch(step())
    lab.jobs.close()
    backup = shutil.copy(lab.scratch / "jobs.db", lab.scratch / "backup")
    damage(lab, "forj_jobs")
    lab.app("worker", status=2)
    shutil.copy(backup, lab.scratch / "jobs.db")
    lab.burst()
    assert handle.result(timeout=0) == "job"


def test_a_file_with_nothing_to_save_is_left_alone(lab):
    (lab.scratch / "jobs.db").write_bytes(garbage := b"not a database" * 1_000)
    assert "no job can be read" in lab.app("queue:recover", status=2).stderr
    assert (lab.scratch / "jobs.db").read_bytes() == garbage
