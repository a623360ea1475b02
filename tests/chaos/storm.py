"""One run: a producer and four workers, under faults."""

import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from tests.chaos.producer import Producer
from tests.support.projects import Project

LEASE = 2.0
WORKERS = 4


@dataclass
class Fault:
    kind: str
    pid: int | None  # None where it hit the store, and so everyone
    began: float
    ended: float


@dataclass
class Evidence:
    confirmed: dict = field(default_factory=dict)  # by id: the payload of a dispatch that returned
    uncertain: set = field(default_factory=set)  # the numbers of the payloads of one that raised
    batches: list = field(default_factory=list)  # each handle, with its members by id
    chains: list = field(default_factory=list)  # each payload, and the handles of its dispatches
    duplicates: list = field(default_factory=list)  # the twin's id, and when the dispatch began
    edits: list = field(default_factory=list)  # each debounced dispatch's job id and payload
    cut_batches: list = field(default_factory=list)  # the number of each killed producer's payloads
    orders: list = field(default_factory=list)  # the job of each row that such a one committed
    faults: list = field(default_factory=list)
    memory: list = field(default_factory=list)  # MiB, of the one worker that is never replaced
    deaths: list = field(default_factory=list)  # of workers that nobody killed


class Storm:
    def __init__(self, folder, store, seed):
        shutil.copytree(Path(__file__).with_name("app"), folder / "app")
        self.project = Project(folder / "app", folder).generate()
        self.ledger = folder / "ledger"
        self.project.env |= {
            "QUEUE_URL": store.url,
            "QUEUE_LEASE": str(LEASE),
            "QUEUE_SHUTDOWN_TIMEOUT": "100ms",
            "STORM_LEDGER": str(self.ledger),
            "STORM_DATABASE": str(folder / "app.db"),
        }
        self._database = folder / "app.db"
        self.project.python("from storm.database import *; metadata.create_all(connect())")
        self.evidence = Evidence()
        self._store = store
        self._seed = seed
        self._workers = [self._start_worker() for _ in range(WORKERS)]

    def rage(self, jobs, count, seconds):
        """Dispatch `count` jobs over at least `seconds`, with faults until the last is in."""
        producer = threading.Thread(target=self._produce, args=(jobs, count, seconds), daemon=True)
        producer.start()
        chance = random.Random(self._seed)
        kinds = ["SIGKILL", "SIGKILL", "SIGSTOP", "SIGTERM", "producer", *self._store.faults]
        give_up_at = time.monotonic() + 5 * seconds + 60
        while producer.is_alive() and time.monotonic() < give_up_at:
            time.sleep(chance.uniform(0.2, 1.2))
            self._inflict(
                chance.choice(kinds), chance.randrange(WORKERS), chance.uniform(0, 1.5 * LEASE)
            )
            self.observe()

    def select(self, sql):
        with closing(sqlite3.connect(self._database)) as database:
            return [value for (value,) in database.execute(sql)]

    def observe(self):
        for worker in self._workers:
            if worker.popen.poll() is not None:
                self.evidence.deaths.append(worker.log[-2_000:])
        command = ["ps", "-o", "rss=", "-p", str(self._workers[0].popen.pid)]
        self.evidence.memory.append(int(subprocess.check_output(command)) / 1_024)

    def _start_worker(self):
        return self.project.worker("--log-level", "warning")

    def _kill_a_producer(self):
        number = -1 - len(self.evidence.cut_batches)
        self.evidence.uncertain.add(number)
        self.evidence.cut_batches.append(number)
        producer = self.project.spawn(sys.executable, "-m", "storm.doomed", str(number))
        producer.wait_for("halfway").kill_group()
        self.evidence.faults.append(Fault("producer", producer.popen.pid, 0, 0))

    def _inflict(self, kind, index, seconds):
        if kind == "producer":
            self._kill_a_producer()
            return
        if kind in ("SIGKILL", "SIGTERM"):
            index = index or 1
        worker, began = self._workers[index], time.time()
        pid = worker.popen.pid
        if kind in self._store.faults:
            self._store.faults[kind](seconds)
            pid = None
        elif kind == "SIGSTOP":
            worker.freeze()
            pid = None if self._store.is_blocked() else pid
            time.sleep(seconds)
            worker.thaw()
        else:
            worker.send(signal.Signals[kind])
            if worker.exit_status() != 0 and kind == "SIGTERM":
                self.evidence.deaths.append(worker.log[-2_000:])
        self.evidence.faults.append(Fault(kind, pid, began, time.time()))
        if worker.popen.poll() is not None:
            self._workers[index] = self._start_worker()

    def _produce(self, jobs, count, seconds):
        producer, began = Producer(jobs, self.evidence, self._seed), time.monotonic()
        while (done := len(self.evidence.confirmed)) < count:
            time.sleep(max(began + seconds * done / count - time.monotonic(), 0))
            producer.dispatch_some(at_most=count - done)
