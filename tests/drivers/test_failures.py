"""The index of failed jobs, and its counts: exact, whatever happens to the jobs."""

import json
from collections import Counter

from forj import Status
from forj.core.records import Header
from forj.drivers.protocol.inspection import Failures, Latest
from forj.drivers.protocol.jobs import Retention, Settlement
from forj.drivers.protocol.rules import FAIL_AFTER_LOSSES, KILLER_ERROR, PAGE_SIZE
from tests.drivers.queue import AWKWARD, HOUR, walk
from tests.support.stores import on_every_engine, on_every_store


def fail(queue, errors, header=None, **detail):
    """`errors` are by id."""
    queue.push(*errors, header=header)
    settlements = [
        Settlement(
            id, queue.tokens[id], "failed", detail=json.dumps({"error": errors[id], **detail})
        )
        for id in queue.claim(len(errors))
    ]
    queue.exchange(settlements)


def messages_of(queue, cause, limit=PAGE_SIZE):
    return walk(lambda cursor: queue.inspector.messages(cause.key, cursor, limit))


def counted(queue):
    """Each cause's counts by message, once every list has been found to agree with them."""
    causes, everyone = [], []
    for cause in queue.pages("causes"):
        messages = messages_of(queue, cause)
        ids = queue.ids(Failures("cause", cause.key))
        assert (len(ids), len(messages), ids[0]) == (cause.jobs, cause.messages, cause.last_id)
        counts = Counter(job.error for job in queue.inspector.fetch(ids))
        assert [each.jobs for each in messages] == sorted(counts.values(), reverse=True)
        for each in messages[:5]:
            assert queue.inspector.message(each.key) == each
            assert len(queue.ids(Failures("message", each.key))) == each.jobs
        causes.append(dict(counts))
        everyone += ids
    assert sorted(everyone) == sorted(queue.ids(Latest("failed")))
    return sorted(causes, key=lambda counts: sorted(counts.items()))


@on_every_engine
def test_a_cause_is_a_name_a_type_and_a_place(queue):
    here = {"error_type": "builtins.KeyError", "raised_in": "shop.f: raise KeyError(id)"}
    fail(queue, {"1": "a 1", "2": "a 2", "3": "a 2"}, **here)
    fail(queue, {"4": "b"}, **here | {"raised_in": "shop.f: users[id]"})
    fail(queue, {"5": "c"}, **here | {"error_type": "shop.KeyError"})
    fail(queue, {"6": "d"}, Header("other:job"), **here)
    fail(queue, {"7": "Old: 1", "8": "Old: 2", "9": "Older: 1"})
    assert counted(queue) == [
        {"Old: 1": 1, "Old: 2": 1},
        {"Older: 1": 1},
        {"a 1": 1, "a 2": 2},
        *({error: 1} for error in "bcd"),
    ]


@on_every_store
def test_any_text_is_a_message(queue):
    errors = [f"E: {AWKWARD}\0\ud800{end}" for end in ("", "\\", '\\"', '","error":"', "x" * 2_000)]
    header = Header("a b\\é", tenant=AWKWARD, metadata={"name": "x"})
    fail(
        queue, dict(zip([AWKWARD, *"abcd"], errors, strict=True)), header, logs=[[0, "error", "x"]]
    )
    assert counted(queue) == [dict.fromkeys(errors, 1)]
    for path in (Failures("name", header.name), Failures("tenant", AWKWARD)):
        assert sorted(queue.ids(path, limit=2)) == sorted([AWKWARD, *"abcd"])
    assert queue.ids(Failures("name", "a")) == queue.ids(Failures("cause", "0" * 16)) == []
    assert queue.inspector.message("0" * 16) is None


@on_every_store
def test_the_counts_follow_retries_deletes_and_retention(clock, queue):
    began = queue.kv.now()
    for id, error in zip("abcde", ["E: 1", "E: 1", "E: 2", "E: 2", "F"], strict=True):
        fail(queue, {id: error}, Header("a:b", tenant="acme"))
        clock.advance(10)
    large = max(queue.pages("causes"), key=lambda cause: cause.jobs)
    assert large[1:] == (4, 2, began, began + 30, "d")
    assert queue.ids(Failures("tenant", "acme"), limit=2) == [*"edcba"]

    queue.jobs.retry(["c", "c"])
    assert counted(queue) == [{"E: 1": 2, "E: 2": 1}, {"F": 1}]
    queue.settle(*queue.claim(), "failed", detail='{"error":"F"}')
    queue.jobs.delete(["d"], ["failed"])
    assert counted(queue) == [{"E: 1": 2}, {"F": 2}]
    assert queue.ids(Failures("name", "a:b")) == [*"ceba"]
    queue.jobs.trim(Retention(HOUR, 9, HOUR, failed_age=45))
    assert counted(queue) == [{"E: 1": 1}, {"F": 2}]
    queue.jobs.trim(Retention(HOUR, 9, HOUR, failed_age=0))
    assert counted(queue) == queue.ids(Failures("tenant", "acme")) == []


@on_every_store
def test_only_a_job_that_has_failed_for_good_counts_even_if_no_worker_said_so(clock, queue):
    queue.run("later", "retried", delay=HOUR, detail='{"error":"E"}')
    queue.push("killer")
    for _ in range(FAIL_AFTER_LOSSES + 1):
        queue.claim(lease=1, takes_suspect=True)
        clock.advance(2)
    assert queue.counts() == {Status.Failed: 1, Status.Scheduled: 1}
    assert counted(queue) == [{KILLER_ERROR: 1}]


@on_every_store
def test_causes_and_messages_come_in_pages(queue):
    fail(queue, {f"a{n}": f"E{n}" for n in range(PAGE_SIZE + 5)})
    fail(queue, {f"b{n}": f"Many: {max(n, 2)}" for n in range(12)})
    causes = queue.pages("causes")
    assert len({cause.key for cause in causes}) == len(causes) == PAGE_SIZE + 6
    messages = messages_of(queue, max(causes, key=lambda cause: cause.jobs), limit=3)
    assert [each.jobs for each in messages] == [3] + [1] * 9
    assert len({each.key for each in messages}) == 10
