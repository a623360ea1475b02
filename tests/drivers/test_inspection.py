"""Every driver reads in bulk alike."""

import itertools

import pytest

from forj import Status
from forj.core.controls import decode_controls
from forj.core.records import Header
from forj.drivers.labels import LABEL_BYTES
from forj.drivers.protocol.inspection import ById, ByLabel, Everything, InState, Latest, Newest
from forj.drivers.protocol.jobs import NewJob, Retention, Settlement
from forj.drivers.protocol.kv import Swap
from forj.drivers.protocol.rules import CHUNK_SIZE, PAGE_BYTES, PAGE_SIZE
from tests.drivers.queue import AWKWARD, HOUR
from tests.support.stores import on_every_engine
from tests.support.waiting import wait_until

pytestmark = on_every_engine

PARTS = ("header", "history", "payload", "result")
OWNED = Header("a:b", tenant=AWKWARD, metadata={AWKWARD: AWKWARD})
PATHS = [Everything(), InState("waiting"), Newest(AWKWARD), ByLabel(AWKWARD, AWKWARD)]
PATHS += [Latest("waiting")]


def test_a_row_has_the_parts_that_were_asked_for(queue):
    queue.push(AWKWARD, header=OWNED, payload=b"[1,\n2]", priority=7, controls="c//k=1")
    queue.claim()
    queue.settle(AWKWARD, "succeeded", result=b"3")
    queue.push("plain")
    queue.claim()
    record = queue.record(AWKWARD)
    (row,) = queue.browse(ById((AWKWARD, "missing", AWKWARD)), PARTS)
    times = (record.enqueued_at, record.changed_at, record.due_at)
    assert row[1:11] == (AWKWARD, AWKWARD, "succeeded", 7, *times, 1, "c//k=1", "")
    assert (row.header, row.payload, row.result) == (OWNED.encoded, b"[1,\n2]", b"3")
    assert row.history.startswith('[1,"succeeded",')
    for part in PARTS:
        others = dict.fromkeys(set(PARTS) - {part})
        assert queue.browse(Newest(AWKWARD), [part]) == [row._replace(**others)]
    (plain,) = queue.browse(InState("running"), PARTS)
    assert (plain.tenant, plain.history, plain.result) == (None, "", None)
    assert (plain.token, plain.seq > row.seq) == (queue.tokens["plain"], True)
    assert queue.browse(ById(())) == []


def test_a_walk_survives_the_jobs_that_it_has_met_leaving(queue):
    ids = {AWKWARD, "é", "Z", *map(str, range(600))}
    for path in [*PATHS, InState("delayed"), ById(tuple(ids))]:
        queue.push(*ids, header=OWNED, delay=HOUR * (path == InState("delayed")))
        seen, cursor = [], None
        for page in itertools.count():
            rows, cursor, _ = queue.inspector.browse(path, (), cursor, 70)
            assert len(rows) <= 70
            seen += [row.id for row in rows]
            if cursor is None:
                break
            queue.jobs.delete(seen[-1:] * (page % 2), ["waiting", "delayed"])
        assert sorted(seen) == sorted(ids), path
        queue.jobs.delete(seen, ["waiting", "delayed"])


def test_a_page_ends_at_its_bytes(queue):
    ids = tuple("abcde")
    queue.push(*ids, header=OWNED, payload=b"1" * (PAGE_BYTES // 2))
    for path in [*PATHS, ById(ids)]:
        assert len(queue.inspector.browse(path, ["payload"], None, CHUNK_SIZE).items) == 2
        assert sorted(queue.ids(path, parts=["payload"])) == list(ids)
        assert len(queue.inspector.browse(path, ["result"], None, CHUNK_SIZE).items) == 5


def test_a_tenants_newest_come_first_and_then_by_id(queue):
    header = Header("a:b", tenant="t")
    queue.push("old", header=header)
    then = queue.record("old").enqueued_at
    wait_until(lambda: queue.kv.now() > then)
    queue.push("😀", "a", "\uffff", "Z", "a b", header=header)
    for other in ("t ", "t!", "T", "%74"):
        queue.push(other, header=Header("a:b", tenant=other))
    assert queue.ids(Newest("t"), limit=2) == ["Z", "a", "a b", "\uffff", "😀", "old"]


def test_labels_are_found_by_value_and_by_prefix(queue):
    long = "x" * (LABEL_BYTES - 1) + "é" * 2_000
    values = {"empty": "", "a": "a", "ab": "ab", "wild": "%_*", "far": "a😀", "long": long}
    for id, value in values.items():
        queue.push(id, header=Header("a:b", tenant=id, metadata={"k": value, "kk": "a"}))
    queue.push("a", header=Header("a:b", metadata={"k": "of a refused twin"}))
    for id, value in values.items():
        assert queue.ids(ByLabel("k", value)) == queue.ids(ByLabel("kk", "a", tenant=id)) == [id]
    for prefix in ("", "a", "%", "_", "of", long[:-1]):
        expected = sorted(id for id, value in values.items() if value.startswith(prefix))
        assert sorted(queue.ids(ByLabel("k", prefix, is_prefix=True), limit=2)) == expected


def test_the_longest_texts_and_the_most_labels_fit(queue):
    wide = "".join(chr(0x10000 + n * 7_919 % 0xFFFFF) for n in range(255))
    many = {chr(0x100 + n): "" for n in range(4_100)}
    queue.push(wide[::-1], header=Header("a:b", tenant=wide, metadata={wide: wide, **many}))
    for path in (Newest(wide), ByLabel(wide, wide, tenant=wide), ByLabel(max(many), "")):
        assert queue.ids(path) == [wide[::-1]]
    assert queue.jobs.delete([wide[::-1]], ["waiting"])
    assert queue.ids(ByLabel(max(many), "")) == []


def test_due_times_bound_a_state(queue):
    at = queue.kv.now() + HOUR
    for n in range(4):
        queue.push(str(n), at=at + n)
    assert queue.ids(InState("delayed", at + 1, at + 2), limit=1) == ["1", "2"]
    assert queue.ids(InState("delayed", latest=at)) == ["0"]
    assert queue.ids(InState("delayed", at + 2, at + 1)) == queue.ids(InState("delayed", -9, 0))
    assert queue.ids(InState("delayed", -9, 0)) == []


def test_a_tenants_job_that_has_fallen_due_is_waiting(queue):
    queue.push("soon", header=OWNED, delay=1)
    queue.push("late", header=OWNED, delay=HOUR)
    queue.push("nobody's", delay=1)
    expected = [(AWKWARD, {Status.Waiting: 1, Status.Scheduled: 1})]
    wait_until(lambda: queue.pages("tenants", AWKWARD) == expected)
    assert queue.pages("tenants", None) == expected
    assert queue.pages("tenants", "other") == queue.pages("tenants", "") == []


def test_many_tenants_come_once_each_and_go_with_their_jobs(queue):
    names = [f"t {n}" for n in range(CHUNK_SIZE + 5)]
    for some in (names[:CHUNK_SIZE], names[CHUNK_SIZE:]):
        queue.jobs.push([NewJob(n, Header("a:b", tenant=n), b"1") for n in some])
    done = queue.claim(CHUNK_SIZE)
    queue.exchange([Settlement(id, queue.tokens[id], "succeeded") for id in done])
    queue.jobs.trim(Retention(HOUR, 2 * CHUNK_SIZE, 0))
    statuses = dict.fromkeys(names, Status.Waiting) | dict.fromkeys(done, Status.Succeeded)
    assert sorted(queue.pages("tenants", None)) == [(n, {statuses[n]: 1}) for n in sorted(names)]
    queue.jobs.trim(Retention(0, 0, 0))
    assert sorted(name for name, _ in queue.pages("tenants", None)) == sorted(
        set(names) - set(done)
    )


@pytest.mark.parametrize("keys", [1, PAGE_SIZE + 1])
def test_limits_and_refreshes_are_listed(queue, keys):
    names = sorted(f"f/t//{n}" for n in range(keys))
    jobs = [
        NewJob(f"{k}{n}", OWNED, b"1", controls=decode_controls(f"{k}=1"))
        for k in names
        for n in "abc"
    ]
    queue.jobs.push(jobs)
    queue.push("r1", "r2", controls=f"r/{HOUR}//r=1")
    queue.push("relayed", controls="relay=0")
    queue.claim(CHUNK_SIZE)
    queue.settle("relayed", "failed")
    queue.kv.swap(Swap(names[0], None, "1 noted"))
    uses = [(key, *use) for key in names for use in [("holders", 1), ("waiters", 2)]]
    assert sorted(queue.pages("limits")) == [*uses, (f"r/{HOUR}//r", "waiters", 1)]
    pending = queue.pages("refreshes")
    notes = {f"{key}=1": None for key in names} | {f"{names[0]}=1": "1 noted"}
    assert {each.control: each.entry for each in pending} == notes
    assert 0 <= queue.kv.now() - pending[0].due_at < HOUR


def test_a_state_is_walked_backwards_from_a_cursor_that_outlasts_its_job(queue):
    queue.push(*"abcdefg")
    queue.exchange([Settlement(id, queue.tokens[id], "failed") for id in queue.claim()])
    backwards = queue.ids(InState("failed"))[::-1]
    assert (len(backwards), queue.ids(Latest("failed"), limit=2)) == (7, backwards)

    cursor = queue.inspector.browse(Latest("failed"), (), None, 3).cursor
    queue.jobs.delete([backwards[2]], ["failed"])
    queue.run("newer", "failed")
    rest = queue.inspector.browse(Latest("failed"), (), cursor, 10)
    assert ([row.id for row in rest.items], rest.cursor) == (backwards[3:], None)
