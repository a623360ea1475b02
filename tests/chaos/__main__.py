import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from forj import Status
from forj.ops.verify import stored_jobs
from tests.chaos.audit import audit, summary
from tests.chaos.stores import STORES
from tests.chaos.storm import Storm
from tests.support.waiting import wait_until


def run(name, folder, options):
    with closing(STORES[name](folder)) as store:
        storm = Storm(folder, store, options.seed)
        with closing(storm.project):
            sys.path.insert(0, str(storm.project.root))
            os.environ["QUEUE_URL"] = store.url
            from storm.wiring import SyncJobs

            jobs = SyncJobs()
            storm.rage(jobs, options.jobs, options.seconds)
            queues = [jobs._manager().queue(name) for name in jobs._manager().settings.queues]
            with suppress(AssertionError):  # the audit names what is stuck
                wait_until(lambda: not storm.select("SELECT id FROM forj_outbox"))
                wait_until(lambda: all(map(has_drained, queues * 2)), timeout=120)
            storm.observe()
            storm.evidence.orders = storm.select("SELECT job_id FROM orders")
            records = {job.id: job for q in queues for job in stored_jobs(q.store, q.physical_name)}
            runs = Counter(storm.ledger.read_text().splitlines())
            problems = list(audit(storm.evidence, records, runs))

    if len(storm.evidence.confirmed) < options.jobs:
        problems.append("the producer did not get all its jobs in")
    print(f"{name}, seed {options.seed}: {summary(storm.evidence, records, runs)}")
    print("\n".join([*problems[:10], f"  {len(problems)} broken promise(s)"]), flush=True)
    return not problems


def has_drained(queue):
    stats = queue.store.driver.stats(queue.physical_name)
    if queue.store.driver.chores(queue.physical_name, [], 0, 0).next_due_in is not None:
        return False  # a batch may yet be found silent
    unfinished = (Status.Waiting, Status.Scheduled, Status.Running)
    return not stats.relays and not any(stats.counts[status] for status in unfinished)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos")
    parser.add_argument("--stores", nargs="+", choices=STORES, default=list(STORES))
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=60, help="to spread the dispatches over")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for variable in [name for name in os.environ if name.startswith("QUEUE_")]:
        del os.environ[variable]  # faults must never reach a real queue
    verdicts = []
    for name in options.stores:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(run(name, Path(folder), options))
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
