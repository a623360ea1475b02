"""What is kept of messages that are done with."""

from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages import groups
from tests.support.stores import on_durable_stores

pytestmark = on_durable_stores


def test_trimming_keeps_up_with_large_acknowledgements(mq, monkeypatch):
    monkeypatch.setattr(groups, "_KEPT", groups._KEPT._replace(limit=0, spared_age=0))
    monkeypatch.setattr("forj.queues.trimming.monotonic", lambda: 0.0)  # so no pause ever ends
    for _ in range(4):
        mq.publish_many("orders", range(CHUNK_SIZE))
    ids = [message.ack_id for _ in range(4) for message in mq.receive("orders", CHUNK_SIZE)]
    assert mq.ack("orders", ids) == 4 * CHUNK_SIZE
    assert mq.queue_stats("orders").throughput == 0


def test_what_was_dropped_does_not_come_back_as_a_dead_letter(clock, mq):
    mq.create_queue("orders", dead_letter_enabled=False, max_retries=0)
    mq.publish_many("orders", range(3))
    for _ in range(2):
        mq.nack("orders", mq.receive("orders")[0].ack_id)
    assert len(mq.receive("orders")) == 1
    clock.advance(31_000)
    assert mq.queue_stats("orders").in_flight == 0
    mq.create_queue("orders", dead_letter_enabled=True)
    assert mq.dead_letter("orders") == []
