"""The built-in job that `probe` sends. Its payload is the seconds for which to hold a slot."""

PROBE = "forj-probe"  # one part, so no application's job can have this name


def holder_key(job_id: str) -> str:
    """The key of the entry in which a worker says that it is holding this probe.

    The job's history names the worker too, but only once the attempt has ended.
    """
    return f"probe {job_id}"
