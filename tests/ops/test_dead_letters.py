"""Pages of dead letters, their search, and sending back or deleting one."""

import json

import pytest
from pydantic import BaseModel, SecretStr

from forj.ops.dead_letters import DeadLetters
from forj.ops.messages import messages_of
from tests.support.stores import on_durable_stores


class Login(BaseModel):
    user: str
    password: SecretStr


@pytest.fixture
def client(manager):
    with messages_of(manager.settings) as opened:
        opened.create_queue("orders", consumer_groups=["audit", "billing"])
        yield opened


def kill(client, group, count):
    taken = client.receive("orders", count, consumer_group=group)
    assert client.nack("orders", [each.ack_id for each in taken], requeue=False) == count


def everything(letters, *, after=None, **options):
    page = letters.page(25, after, **options)
    return page["dead"] + (
        everything(letters, after=page["next"], **options) if page["next"] else []
    )


@on_durable_stores
def test_every_dead_letter_is_reached_once_in_either_order(clock, manager, client):
    ids = client.publish_many("orders", [{"n": n} for n in range(60)])
    began = clock.now
    for group in ("audit", "billing") * 2:
        kill(client, group, 30)
        clock.advance(1_000)
    letters = DeadLetters(manager.settings, "orders", None)
    for newest_first in (False, True):
        dead = everything(letters, newest_first=newest_first)
        assert sorted(each.id for each in dead) == sorted(ids * 2)
        times = [round(each.died_at - began / 1_000) for each in dead]
        assert times == sorted([0, 1, 2, 3] * 30, reverse=newest_first)
    assert client.dead_letter("orders")[0].died_at == began / 1_000

    # A page keeps its place when the ones before it go.
    first = letters.page(25)
    DeadLetters(manager.settings, "orders", "audit").delete([each.id for each in first["dead"]])
    assert len(everything(letters, after=first["next"])) == 95

    assert [each.body for each in everything(letters, search='"N": 59')] == [{"n": 59}] * 2
    assert letters.page(2, search='"n": 59')["next"] is None
    assert len(everything(letters, search=f" {ids[59].upper()} ")) == 2
    assert letters.page(25, search="nowhere", patience=0)["is_cut_short"]
    assert len(everything(letters, search='"n": 59', patience=0)) == 2


def test_a_search_cannot_guess_a_secret(manager, client):
    client.publish("orders", Login(user="ada", password="hush"), headers={"kind": "login"})
    kill(client, "audit", 1)
    letters = DeadLetters(manager.settings, "orders", None)
    found = [len(letters.page(5, search=text)["dead"]) for text in ("ada", "kind=login", "hush")]
    assert found == [1, 1, 0]


@on_durable_stores
def test_one_is_sent_back_or_deleted_from_a_shell(depot, client):
    first, second, alive = client.publish_many("orders", [1, 2, 3])
    for group in ("audit", "billing"):
        kill(client, group, 2)

    def run(action, *arguments, **options):
        return depot.app(f"message:{action}", "orders", *arguments, **options)

    assert run("redrive", "--id", first, "-g", "audit").stdout == "Sent back 1 message(s).\n"
    refusal = run("purge", "--dead", "--id", second, "--id", alive, "-f", status=1)
    assert (
        "Removed 2" in refusal.stdout and f"no dead letter with the id '{alive}'" in refusal.stderr
    )
    (left,) = json.loads(run("dead_letter", "--json").stdout)
    assert (left["id"], left["consumer_group"]) == (first, "billing")
    groups = client.queue_stats("orders").groups
    assert (groups["audit"].depth, groups["billing"].depth) == (2, 1)


def test_the_command_pages_and_an_id_never_purges_live_messages(depot, client):
    ids = client.publish_many("orders", [1, 2, 3])
    kill(client, "audit", 3)
    page = depot.app("message:dead_letter", "orders", "-n", "2")
    assert "died (UTC)" in page.stdout and ids[2] not in page.stdout
    rest = depot.app("message:dead_letter", "orders", "--after", page.stderr.split()[-1]).stdout
    assert [each in rest for each in ids] == [False, False, True]
    assert "--dead" in depot.app("message:purge", "orders", "--id", ids[0], "-f", status=2).stderr
    assert client.queue_stats("orders").depth == 3
