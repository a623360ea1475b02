import itertools

from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.protocol.inspection import ById, ByLabel, Everything, InState, Latest, Newest
from forj.drivers.protocol.jobs import Claim, NewJob, Settlement
from forj.drivers.protocol.rules import CHUNK_SIZE

HOUR = 3_600_000
AWKWARD = "{a} 'b' \"c\"\n\x1b[31m %s; -- é😀"


def walk(read):
    items, cursor = [], None
    while True:
        found, cursor, _ = read(cursor)
        items += found
        if cursor is None:
            return items


class QueueUnderTest:
    """One physical queue of a driver, in the words of the tests."""

    def __init__(self, driver, name):
        self.driver = driver
        self.name = name
        self.jobs, self.kv, self.inspector = (
            driver.jobs(name),
            driver.kv(name),
            driver.inspector(name),
        )
        self.tokens = {}
        self._numbers = itertools.count(1)

    def push(self, *ids, header=None, payload=b"{}", controls="", **options):
        """`controls` are given as they are stored."""
        options["controls"] = decode_controls(controls)
        jobs = [NewJob(id, header or Header("a:b"), payload, **options) for id in ids]
        return self.jobs.push(jobs)

    def exchange(self, settlements=(), limit=0, lease=HOUR, token=None, **options):
        token = token or f"worker/{next(self._numbers)}"
        result = self.jobs.exchange(settlements, Claim(token, limit, lease, **options))
        self.tokens |= {job.id: token for job in result.claimed}
        return result

    def claim(self, limit=100, **options):
        return [job.id for job in self.exchange(limit=limit, **options).claimed]

    def settle(self, id, outcome, **options):
        return self.exchange([Settlement(id, self.tokens[id], outcome, **options)])

    def run(self, id, outcome, **options):
        """Take a new job as far as an outcome."""
        self.push(id)
        assert self.claim() == [id]
        self.settle(id, outcome, **options)

    def record(self, id):
        return self.inspector.fetch([id], payloads=True)[0]

    def pages(self, read, *arguments):
        """Walk `tenants`, `limits` or `refreshes`."""
        return walk(lambda cursor: getattr(self.inspector, read)(*arguments, cursor))

    def browse(self, path, parts=(), limit=CHUNK_SIZE):
        return walk(lambda cursor: self.inspector.browse(path, parts, cursor, limit))

    def ids(self, path, **options):
        return [row.id for row in self.browse(path, **options)]

    def browse_a_little(self, tenant, *ids):
        """Two short pages of every path, and the counts. The metadata's key is "k"."""
        paths = [ById(ids), Everything(), Newest(tenant), InState("waiting"), InState("delayed", 1)]
        paths += [ByLabel("k", tenant), ByLabel("k", "", True), ByLabel("k", "v", tenant=tenant)]
        for path in [*paths, Latest("waiting")]:
            parts = ("header", "history", "payload", "result")
            cursor = self.inspector.browse(path, parts, None, 2).cursor
            self.inspector.browse(path, (), cursor, 2)
        self.pages("tenants", tenant)
        self.pages("tenants", None)
        self.pages("refreshes")

    def history(self, id):
        return [(entry.attempt, entry.outcome) for entry in self.record(id).history]

    def counts(self):
        return {status: n for status, n in self.inspector.stats().counts.items() if n}
