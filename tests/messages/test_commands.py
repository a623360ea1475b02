import json
import re

from tests.messages.test_guards import Order
from tests.support.waiting import wait_until


def test_every_action_from_a_shell(lab, mq):
    def run(action, *arguments, **options):
        return lab.app(f"message:{action}", *arguments, cwd="/", **options)

    def ask(action, *arguments):
        return json.loads(run(action, *arguments, "--json").stdout)

    run("create_queue", "orders", "-g", "a", "-g", "b", "--max-size", "9")
    id = run("publish", "orders", "-", "--header", "k=v=w", input='\ufeff"\\u001b[31m"\r\n').stdout
    mq.publish("orders", Order(id=2, card="4242"))
    shown = run("peek", "orders").stdout
    assert ("\x1b" in shown, "4242" in shown, id.strip() in shown) == (False, False, True)
    first, second = ask("receive", "orders", "-g", "a", "-n", "2")
    assert (first["body"], first["headers"]) == ("\x1b[31m", {"k": "v=w"})
    run("nack", "orders", second["ack_id"], "--no-requeue")
    refusal = run("ack", "orders", first["ack_id"], second["ack_id"], status=1)
    assert ("Acknowledged 1" in refusal.stdout, "1 ack_id(s) were refused" in refusal.stderr) == (
        True,
    ) * 2
    assert ask("dead_letter", "orders")[0]["queue"] == "dlq:lab:orders"
    assert re.search(r"orders \(messages\) +2 +0 +0 +1 ", lab.app("queue:list").stdout)
    assert run("redrive", "orders").stdout == "Sent back 1 message(s).\n"

    stream = lab.start("message:subscribe", "orders", "-g", "b").wait_for('"card": "4242"')
    wait_until(lambda: not mq.queue_stats("orders").groups["b"].in_flight)
    assert stream.stop() == 0
    assert re.search(r"a +1 +0 .*\n +b +0 +0 ", run("queue_stats", "orders").stdout)
    assert run("purge", "orders", "-f").stdout == "Removed 1 message(s).\n"
    assert ask("list_queues") == ["orders"]
    run("delete_queue", "orders", "-f")
    assert mq.list_queues() == []
