"""The clients' methods as tools for a tool-calling program: names, aliases and arguments.

Each model's docstring and field descriptions are shown to that program, by `Messages.actions`.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import from_json, to_json

from forj.core.errors import InvalidOption
from forj.core.serialization.codec import field_errors
from forj.core.text import suggest
from forj.drivers.protocol.rules import CHUNK_SIZE
from forj.messages.subscription import Subscription
from forj.messages.sync_subscription import SyncSubscription

_Count = Annotated[int, Field(ge=1, le=CHUNK_SIZE, description="The most messages to return.")]
_AckIds = Annotated[list[str], Field(description="The ack_id of each received message.")]
_OneGroup = Annotated[str | None, Field(description="Only this consumer group.")]
_OwnGroup = Annotated[str | None, Field(description="The consumer group, if the queue has any.")]


class _Action(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    aliases: ClassVar[tuple[str, ...]] = ()


class _OnQueue(_Action):
    queue: str = Field(description="The queue's name.")


class _CreateQueue(_OnQueue):
    """Create a queue, or change the settings that are given and add consumer groups."""

    max_size: int | None = Field(
        None, ge=0, description="Unacknowledged messages; 0 is any number."
    )
    dead_letter_enabled: bool | None = Field(None, description="Keep failed messages (default).")
    max_retries: int | None = Field(None, ge=0, description="Redeliveries before a message fails.")
    consumer_groups: list[str] | None = Field(None, description="Each gets every later message.")


class _Publish(_OnQueue):
    """Publish a message, creating the queue if need be. Returns the message's id."""

    aliases = ("publier", "envoyer", "send", "emit")
    body: JsonValue = Field(description="Any JSON value.")
    priority: int = Field(5, ge=0, le=9, description="0 goes first.")
    delay_seconds: float = Field(0, ge=0, description="Deliver it no sooner.")
    headers: dict[str, str] | None = None
    consumer_group: _OneGroup = None


class _Subscribe(_OnQueue):
    """Have messages delivered as they arrive. Returns the subscription's id."""

    aliases = ("abonner", "ecouter", "listen")
    consumer_group: _OwnGroup = None
    headers: dict[str, str] | None = Field(None, description="Only messages with these headers.")
    max_in_flight: int = Field(10, ge=1, le=CHUNK_SIZE, description="Messages handled at once.")


class _Unsubscribe(_Action):
    """Stop a subscription. No message is lost."""

    subscription: str = Field(description="The id that subscribe returned.")


class _Receive(_OnQueue):
    """Take messages, waiting for the first. Unless acknowledged, they are delivered again."""

    aliases = ("recevoir", "pull", "poll")
    count: _Count = 1
    timeout: float = Field(5, ge=0, description="Seconds to wait while there are none.")
    ack_mode: Literal["manual", "auto"] = Field("manual", description="auto acknowledges at once.")
    consumer_group: _OwnGroup = None


class _Ack(_OnQueue):
    """Acknowledge messages that have been dealt with. Returns how many were in time."""

    aliases = ("confirmer", "acknowledge")
    ack_ids: _AckIds


class _Nack(_OnQueue):
    """Reject messages. Returns how many were in time."""

    aliases = ("rejeter", "reject")
    ack_ids: _AckIds
    requeue: bool = Field(True, description="Deliver them again; false makes them dead letters.")


class _Peek(_OnQueue):
    """Show the next messages without taking them."""

    count: _Count = 5
    consumer_group: _OneGroup = None


class _QueueStats(_OnQueue):
    """Show a queue's depth, messages in flight, delayed and dead, consumers and throughput."""


class _ListQueues(_Action):
    """List the queues' names."""


class _DeleteQueue(_OnQueue):
    """Delete a queue and all its messages, for good."""

    consumer_group: _OneGroup = None


class _Purge(_OnQueue):
    """Remove a queue's messages, for good, and keep the queue. Returns how many."""

    consumer_group: _OneGroup = None
    dead: bool = Field(False, description="Remove the dead letters instead.")


class _DeadLetter(_OnQueue):
    """Show the messages that were rejected, or ran out of retries."""

    aliases = ("lettres_mortes", "dlq")
    count: _Count = 10
    consumer_group: _OneGroup = None


class _Redrive(_OnQueue):
    """Send the dead letters back to be delivered again. Returns how many."""

    consumer_group: _OneGroup = None


_ACTIONS: Mapping[str, type[_Action]] = {
    "create_queue": _CreateQueue,
    "publish": _Publish,
    "subscribe": _Subscribe,
    "unsubscribe": _Unsubscribe,
    "receive": _Receive,
    "ack": _Ack,
    "nack": _Nack,
    "peek": _Peek,
    "queue_stats": _QueueStats,
    "list_queues": _ListQueues,
    "delete_queue": _DeleteQueue,
    "purge": _Purge,
    "dead_letter": _DeadLetter,
    "redrive": _Redrive,
}
_NAMES = {word: name for name, action in _ACTIONS.items() for word in (name, *action.aliases)}


def describe_actions() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "aliases": list(action.aliases),
            "description": action.__doc__,
            "schema": action.model_json_schema() | {"title": name},
        }
        for name, action in _ACTIONS.items()
    ]


def bind(
    word: str, arguments: Mapping[str, Any] | None, on_message: object
) -> tuple[str, dict[str, Any]]:
    """Check an action's arguments. Returns the name of the method to call, and its keywords."""
    name = _NAMES.get(str(word).removeprefix("queue."))
    if name is None:
        raise InvalidOption(f'unknown action "{word}"; {suggest(str(word), _NAMES)}')
    action = _ACTIONS[name]
    try:
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments
        keywords = dict(action.model_validate({} if given is None else given))
    except ValidationError as error:
        takes = ", ".join(action.model_fields) or "nothing"
        raise InvalidOption(f"{name} takes {takes}; {field_errors(error)}") from None
    if name == "subscribe":
        keywords["callback"] = on_message
    return name, keywords


def as_json(answer: object) -> Any:
    if isinstance(answer, Subscription | SyncSubscription):
        return answer.id
    return from_json(to_json(answer, inf_nan_mode="strings"))
