import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from forj import Status
from forj.ops.verify import stored_jobs
from forj.queues.batch_states import BatchState
from forj.queues.workflow_records import BATCHES
from tests.chaos.audit import audit, summary
from tests.chaos.schedules import Schedules
from tests.chaos.stores import STORES
from tests.chaos.storm import Storm
from tests.chaos.workflows import Workflows
from tests.support.waiting import wait_until


def run(name, folder, options):
    with closing(STORES[name](folder)) as store:
        storm = Storm(folder, store, options.seed)
        with closing(storm.project):
            sys.path.insert(0, str(storm.project.root))
            os.environ["QUEUE_URL"] = store.url
            from storm.wiring import SyncJobs

            jobs = SyncJobs()
            schedules = Schedules(jobs, storm.evidence, options.seed)
            workflows = Workflows(jobs, storm.project, options.seed)
            storm.rage(jobs, options.jobs, options.seconds)
            workflows.end()
            schedules.end()
            queues = [jobs._manager().queue(name) for name in jobs._manager().settings.queues]
            with suppress(AssertionError):  # the audit names what is stuck
                wait_until(lambda: not storm.select("SELECT id FROM forj_outbox"))
                wait_for_drain(queues)
            storm.observe()
            storm.evidence.orders = storm.select("SELECT job_id FROM orders")
            records = {job.id: job for q in queues for job in stored_jobs(q.store, q.physical_name)}
            runs = Counter(storm.ledger.read_text().splitlines())
            flow_ids = [id for id, job in records.items() if job.header.name.startswith("flow:")]
            flows = {id: records.pop(id) for id in flow_ids}
            problems = [*audit(storm.evidence, records, runs), *schedules.audit(records)]
            problems += workflows.audit(flows, runs)

    if len(storm.evidence.confirmed) < options.jobs:
        problems.append("the producer did not get all its jobs in")
    print(f"{name}, seed {options.seed}: {summary(storm.evidence, records, runs)}")
    print(workflows.summary(flows))
    print("\n".join([*problems[:10], f"  {len(problems)} broken promise(s)"]), flush=True)
    return not problems


def wait_for_drain(queues):
    """For as long as jobs keep succeeding: a large backlog is not a stuck one."""

    def succeeded():
        return sum(queue.inspector.stats().counts[Status.Succeeded] for queue in queues)

    def is_over():
        return all(map(has_drained, queues * 2))

    while not is_over():
        goal = succeeded() + 1_000
        wait_until(lambda goal=goal: is_over() or succeeded() >= goal, timeout=120)


def has_drained(queue):
    stats = queue.inspector.stats()
    if any(BatchState.decode(text).is_open for _, text in BATCHES.scan(queue)):
        return False  # a batch may yet be found silent
    unfinished = (Status.Waiting, Status.Scheduled, Status.Running)
    return not stats.continuations and not any(stats.counts[status] for status in unfinished)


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
