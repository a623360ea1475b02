"""Workflows that run throughout a storm, with signals from producers that are killed."""

import itertools
import json
import random
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from contextlib import suppress

import forj
from forj.core.serialization.sidecar import json_of
from forj.drivers.protocol.rules import KILLER_ERROR

PER_SECOND = 10
WIDTHS = [2, 2, 4, 24]  # of its gather. After the widest, a workflow waits in memory.
VOTES = 3


class Workflows:
    def __init__(self, jobs, project, seed):
        self._jobs = jobs
        self._project = project
        self._chance = random.Random(seed)
        self._widths = {}  # by the id of each workflow whose dispatch has returned
        self._ballots = []  # the signals that no producer has confirmed, in order
        self._voters_killed = 0
        self._stop = threading.Event()
        self._dispatcher = threading.Thread(target=self._keep_dispatching, daemon=True)
        self._voter = threading.Thread(target=self._keep_voting, daemon=True)
        self._dispatcher.start()
        self._voter.start()

    def end(self):
        self._stop.set()
        self._dispatcher.join()
        self._voter.join()
        if self._ballots:
            self._vote([*self._ballots, self._ballots[-1]])  # so that it dies in a repeat

    def audit(self, records, runs):
        """A confirmed signal is never sent again, so a lost one leaves its workflow stuck."""
        ids = defaultdict(set)  # of the jobs of each workflow's each step, stored or only run
        for line in runs:
            if line.startswith("step "):
                _, workflow, label, id = line.split()
                ids[workflow, label].add(id)
        for record in records.values():
            if record.header.name.endswith("step"):
                leg = json.loads(json_of(record.payload))
                ids[leg["workflow"], leg["label"]].add(record.id)
                if sum(entry.outcome == "succeeded" for entry in record.history) > 1:
                    yield f"the step {record.id} has succeeded twice: {record.history}"
        for (workflow, label), found in ids.items():
            if len(found) > 1:
                yield f"{workflow} dispatched its step {label} twice: {sorted(found)}"
        for id, width in self._widths.items():
            record = records.get(id)
            expected = ["first", *map(str, range(width)), "last", *range(VOTES)]
            if record is None:
                yield f"the workflow {id} is lost"
            elif record.status is not forj.Status.Succeeded:
                if KILLER_ERROR not in (record.error or ""):
                    yield f"{id} lacks a signal or a step's ending: {record}"
            elif (result := json.loads(json_of(record.result))) != expected:
                yield f"{id} should have come to {expected}, and has {result}"
            elif record.attempts_spent != 1:
                yield f"{id} has spent attempts on waiting: {record.history}"

    def summary(self, records):
        names = Counter(record.header.name for record in records.values())
        return (
            f"  workflows: {len(self._widths):,}, with "
            f"{names['flow:step'] + names['flow:thread_step']:,} steps and "
            f"{len(self._widths) * VOTES:,} signals, from {self._voters_killed} killed producers"
        )

    def _keep_dispatching(self):
        for number in itertools.count():
            id, width = f"flow-{number}", self._chance.choice(WIDTHS)
            name = self._chance.choice(["flow_async", "flow_sync"])
            tenant = self._chance.choice([None, "acme"])
            while id not in self._widths:
                with suppress(forj.QueueUnavailable):
                    getattr(self._jobs, name).dispatch(width, id=id, tenant=tenant)
                    self._widths[id] = width
            self._ballots += [f"{name},{id},{vote}" for vote in range(VOTES)]
            if self._stop.wait(1 / PER_SECOND):
                return

    def _keep_voting(self):
        while not self._stop.wait(1):
            if count := len(self._ballots):
                self._vote(self._ballots[: self._chance.randint((count + 1) // 2, count)])

    def _vote(self, ballots):
        delay = str(self._chance.uniform(0, 0.005))
        voter = self._project.spawn(sys.executable, "-m", "storm.voter", delay, *ballots)
        with suppress(subprocess.TimeoutExpired):
            voter.popen.wait(120)
        self._voters_killed += 1
        del self._ballots[: sum(line.startswith("flow_") for line in voter.log.splitlines())]
