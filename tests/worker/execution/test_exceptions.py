"""Whatever a handler raises, its job is settled."""

import pytest


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_any_exception_fails_its_job_and_is_logged_briefly(lab, log_format):
    from lab.real import ERRORS

    jobs = (lab.jobs.raise_sync, lab.jobs.raise_async, lab.jobs.raise_scoped)
    handles = [handle for job in jobs for handle in job.dispatch_many(ERRORS)]
    log = lab.burst("-q", "default", "--log-format", log_format).stderr
    assert [lab.outcomes(handle) for handle in handles] == [[(1, "failed")]] * len(handles)
    assert not any("TimeoutError" in lab.show(handle)["error"] for handle in handles)
    assert all(handle.id in log for handle in handles)
    assert len(log) < 400_000


def test_a_stored_traceback_begins_at_the_users_code(lab):
    handles = [job.dispatch("Empty") for job in (lab.jobs.raise_sync, lab.jobs.raise_scoped)]
    lab.burst("-q", "default")
    for handle in handles:
        lines = lab.show(handle)["attempts"][0]["traceback"].splitlines()
        assert (lines[0], "lab/real.py" in lines[1]) == ("Traceback (most recent call last):", True)
