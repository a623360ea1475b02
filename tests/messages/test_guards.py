"""Bad input, and what is out of a client's reach."""

import json
from datetime import date
from itertools import count

import pytest
from pydantic import BaseModel, SecretStr, field_validator

import forj
from forj import Status
from forj.messages import Messages, SyncMessages
from tests.messages.conftest import bodies, drain
from tests.support.proxy import Proxy

ACK_ID = "default.000000~000000000000~1~1~00000000-0000-4000-8000-000000000000"
ARGUMENTS = {"publish": {"body": 1}, "ack": {"ack_ids": [ACK_ID]}, "nack": {"ack_ids": [ACK_ID]}}


class Order(BaseModel):
    id: int
    card: SecretStr | None = None


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    "body",
    [
        b"x",
        {1},
        object(),
        date.min,
        float("nan"),
        {1: 2},
        [{"a": {None: 1}}],
        "\ud800",
        nested(201),
    ],
    ids=map(str, range(9)),
)
def test_what_is_not_json_is_refused(mq, body):
    with pytest.raises(forj.InvalidPayload, match="body is not JSON"):
        mq.publish_many("orders", ["fine", body])
    assert mq.list_queues() == []


def test_other_bad_input(mq, client):
    with pytest.raises(forj.InvalidPayload, match="over the limit of 1,048,576"):
        mq.publish("orders", "x" * 2**20)
    for wrong in (
        lambda: mq.publish("orders", 1, priority=10),
        lambda: mq.publish("orders", 1, delay_seconds=-1),
        lambda: mq.publish("orders", 1, headers={"a": 1}),
        lambda: mq.publish_many("orders", [1] * 1_001),
        lambda: mq.receive("orders", count=0),
        lambda: mq.receive("orders", ack_mode="yes"),
        lambda: mq.ack("orders", ["an id"]),
        lambda: mq.ack("orders", [None]),
        lambda: mq.create_queue("orders", consumer_groups="billing"),
        lambda: mq.subscribe("orders", "print"),
        lambda: client(app="a:b"),
        lambda: client(allowed_queues="orders"),
        lambda: client(visibility_timeout=0),
        *(lambda name=name: mq.publish(name, 1) for name in ("", "a#b", "a:b", "{a}", "a\n", None)),
    ):
        with pytest.raises(forj.InvalidOption):
            wrong()
    assert mq.list_queues() == []


def test_allowed_queues_holds_for_every_action(mq, client):
    mq.publish("secret", 1)
    confined = client(allowed_queues=["orders"])
    on_a_queue = [a["name"] for a in confined.actions() if "queue" in a["schema"]["properties"]]
    assert len(on_a_queue) == 12
    for name in on_a_queue:
        with pytest.raises(forj.ConfigError, match="not among allowed_queues"):
            confined.call(name, {"queue": "secret", **ARGUMENTS.get(name, {})})
    assert (confined.list_queues(), drain(mq, "secret")) == ([], [1])


def test_jobs_and_other_apps_are_out_of_reach(lab, step, mq, client):
    lab.jobs.step_async.dispatch(step())
    other = client(app="other")
    other.publish_many("default", [1, 2])
    (theirs,) = other.receive("default")
    for name in ("default", "lab.default"):
        mq.create_queue(name)
        assert (drain(mq, name), mq.ack(name, theirs.ack_id), mq.purge(name)) == ([], 0, 0)
        mq.delete_queue(name)
    assert (lab.counts(), other.queue_stats("default").in_flight) == ({Status.Waiting: 1}, 1)
    refusal = lab.app("about", env={"QUEUE_DEFAULT_NAME": "mq:lab:orders"}, status=2).stderr
    assert "which is for messages" in refusal


def test_settings_are_stored_and_only_what_is_given_changes(client):
    client(max_retries=7).publish("orders", 1)
    client().create_queue("orders", max_size=9, dead_letter_enabled=False)
    client().create_queue("orders")
    stats = client().queue_stats("orders")
    assert (stats.max_retries, stats.max_size, stats.dead_letter_queue, stats.depth) == (
        7,
        9,
        None,
        1,
    )


def test_typed_bodies_and_one_that_does_not_fit(mq):
    mq.create_queue("orders", max_retries=0)
    mq.publish_many("orders", [Order(id=1, card="4242"), {"id": "one"}, {"id": 3}])
    with pytest.raises(forj.InvalidPayload, match="id: Input should be a valid integer"):
        mq.receive("orders", 3, ack_mode="auto", into=Order)
    first, third = mq.receive("orders", 3, into=Order)
    assert (first.body, third.body, first.attempts) == (Order(id=1, card="4242"), Order(id=3), 1)
    assert bodies(mq.dead_letter("orders")) == [{"id": "one"}]


def test_actions_by_name_and_alias(mq):
    actions = json.loads(json.dumps(mq.actions()))
    assert len(actions) == 14
    for action in actions:
        assert hasattr(Messages, action["name"]) and hasattr(SyncMessages, action["name"])
    for word in ("publish", "queue.publish", "publier", "envoyer", "send", "emit"):
        mq.call(word, {"queue": "orders", "body": word, "delay_seconds": 0})
    first, second = mq.call("recevoir", {"queue": "orders", "count": 2})
    assert mq.call("confirmer", {"queue": "orders", "ack_ids": [first["ack_id"]]}) == 1
    mq.call("rejeter", {"queue": "orders", "ack_ids": [second["ack_id"]], "requeue": False})
    assert [each["body"] for each in mq.call("dlq", {"queue": "orders"})] == ["queue.publish"]
    assert (mq.call("queue_stats", {"queue": "orders"})["depth"], mq.call("list_queues")) == (
        4,
        ["orders"],
    )
    subscription = mq.call("ecouter", {"queue": "orders"}, on_message=lambda message: None)
    assert mq.call("unsubscribe", {"subscription": subscription}) is True
    with pytest.raises(forj.InvalidOption, match='did you mean "publish"'):
        mq.call("pubish", {})
    with pytest.raises(forj.InvalidOption, match=r"queue: Field required; .*bogus: Extra"):
        mq.call("peek", {"count": 0, "bogus": 1})


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_lost_replies_and_what_a_deleted_queue_leaves(redis_server, store_url):
    with (
        Proxy(redis_server.port) as proxy,
        SyncMessages(f"redis://127.0.0.1:{proxy.port}", "lab") as mq,
    ):
        mq.create_queue("orders", max_size=1, consumer_groups=["a", "b"])
        proxy.drop_next_reply(request=b"unusual", reply=b"stored")
        mq.publish("orders", "unusual")
        proxy.drop_next_reply(reply=b"unusual")
        (message,) = mq.receive("orders", 5, consumer_group="a")
        proxy.drop_next_reply(request=b"succeeded\r\n$1\r\n0")
        assert (message.attempts, mq.ack("orders", message.ack_id)) == (1, 1)
        assert (proxy.dropped_replies, drain(mq, group="b")) == (3, ["unusual"])
        assert all(key.startswith(b"forj:{mq:lab") for key in redis_server.client.keys())  # noqa: SIM118
        mq.delete_queue("orders")
    assert redis_server.client.keys("*orders*") == []


def test_the_harness_takes_messages_too(lab, monkeypatch):
    from lab.wiring.testing import harness

    monkeypatch.chdir(lab.root)
    mq = SyncMessages()
    with harness():
        mq.publish("orders", 1)
        assert drain(mq) == [1]
    assert mq.list_queues() == []


@pytest.mark.parametrize("given", ["abc", {"id": 7}, Order(id=7), count()])
def test_publish_many_takes_a_list_that_ends(mq, given):
    with pytest.raises(forj.InvalidOption, match=r"list of bodies|at most 1,000"):
        mq.publish_many("orders", given)
    assert mq.list_queues() == []


def test_a_consumers_mistake_is_refused_before_it_takes_anything(mq):
    mq.publish("orders", 1)
    for consume in (mq.receive, mq.subscribe):
        with pytest.raises(forj.InvalidOption, match="into must be a type"):
            consume("orders", into=Proxy)
    with pytest.raises(forj.InvalidOption, match="must not yield"):
        mq.subscribe("orders", lambda message: (yield))
    assert [each.attempts for each in mq.receive("orders")] == [1]


def test_a_validator_that_crashes_rejects_only_its_message(mq):
    class Divided(BaseModel):
        n: float
        _invert = field_validator("n")(lambda n: 1 / n)

    mq.publish_many("orders", [{"n": 0}, {"n": 2}])
    with pytest.raises(forj.InvalidPayload, match="ZeroDivisionError"):
        mq.receive("orders", 2, into=Divided)
    assert mq.queue_stats("orders").in_flight == 0
    with mq.subscribe("orders", into=Divided) as subscription:
        assert next(subscription).body.n == 0.5


def test_a_dead_letter_queues_name_points_to_its_actions(mq):
    with pytest.raises(forj.InvalidOption, match="give dead_letter or redrive"):
        mq.peek("dlq:lab:orders")


def test_the_app_comes_from_the_project_around_or_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (project := tmp_path / "pyproject.toml").write_text('\ufeff[project]\r\nname = "My-Shop"\r\n')
    assert SyncMessages()._app.name == "my_shop"
    project.write_text("[broken")
    with pytest.raises(forj.ConfigError, match='pass app="shop"'):
        SyncMessages()
