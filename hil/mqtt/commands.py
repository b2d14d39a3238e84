"""Takes an operator's commands from the broker, and passes on only those meant for this run, once."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Literal

import aiomqtt
from pydantic import BaseModel, Field, ValidationError

from hil.drivers.token_bucket import TokenBucket
from hil.mqtt.client import Client

LARGEST_COMMAND_BYTES = 16 << 10
LONGEST_NOTE = 1000
COMMANDS_PER_S = 5
COMMANDS_AT_ONCE = 50
IDS_PER_TOKEN = 10_000


class Command(BaseModel):
    command: Literal["pause", "resume", "stop", "mark"]
    run_id: str
    token: str
    id: str = Field(min_length=1, max_length=128)
    note: str | None = Field(None, max_length=LONGEST_NOTE)


class Commands:
    """`token` is no secret. It ties a command to this start of the controller, as `id` does to one use."""

    def __init__(self, topic: str, run_id: str, obey: Callable[[Command], None]) -> None:
        self.token = secrets.token_hex(8)
        self._topic, self._run_id, self._obey = topic, run_id, obey
        self._used_ids: set[str] = set()
        self._allowance = TokenBucket(COMMANDS_PER_S, COMMANDS_AT_ONCE)
        self._heard: dict[str, Command] = {}
        self._news = asyncio.Event()

    @contextlib.asynccontextmanager
    async def listening(self, client: Client) -> AsyncIterator[None]:
        self._heard.clear()
        client.call_on_message(self._hear)
        await client.subscribe(self._topic, qos=1)
        passing_on = asyncio.create_task(self._pass_on(client))
        try:
            yield
        finally:
            passing_on.cancel()

    def _hear(self, _topic: str, payload: bytes, retained: bool) -> None:
        if len(payload) > LARGEST_COMMAND_BYTES:
            return
        try:
            command = Command.model_validate_json(payload)
        except ValidationError:
            return
        if retained:
            self._heard.pop(command.id, None)
        if (command.run_id, command.token) != (self._run_id, self.token) or command.id in self._used_ids:
            return
        self._used_ids.add(command.id)
        if len(self._used_ids) >= IDS_PER_TOKEN:  # The ids can be forgotten once their token is void.
            self.token, self._used_ids = secrets.token_hex(8), set()
        if not retained and (command.command == "stop" or self._allowance.take()):
            self._heard[command.id] = command
            self._news.set()

    async def _pass_on(self, client: Client) -> None:
        with contextlib.suppress(aiomqtt.MqttError):  # The publisher shares this connection, and renews it.
            while await self._news.wait():
                self._news.clear()
                ids = list(self._heard)
                # A broker clears the retain flag for those already subscribed. Subscribing again shows it,
                # and the second answer comes after whatever the first one brought.
                for _ in range(2):
                    await client.subscribe(self._topic, qos=1)
                for command in filter(None, [self._heard.pop(id_, None) for id_ in ids]):
                    self._obey(command)
