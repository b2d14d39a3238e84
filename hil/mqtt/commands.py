"""Takes an operator's commands from the broker, and passes on only those meant for this run, once."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from hil.drivers.token_bucket import TokenBucket
from hil.mqtt.client import MqttClient, MqttError

LONGEST_NOTE = 1000  # Characters: a paragraph.
LARGEST_COMMAND_BYTES = 16 << 10  # Holds the longest note with every character escaped.
COMMANDS_PER_S, COMMANDS_AT_ONCE = 5, 50  # More than a person sends, and too few to fill the disk.
IDS_PER_TOKEN = 10_000  # Bounds the memory for used ids.


class Command(BaseModel):
    """A message on a bench's `command` topic. `token` comes from the status, and `id` is random."""

    command: Literal["pause", "resume", "stop", "mark"]
    run_id: str
    token: str
    id: str = Field(min_length=1, max_length=128)
    note: str | None = Field(None, max_length=LONGEST_NOTE)


class CommandReceiver:
    """Calls `on_command` with each valid one. `token` is no secret: it ties them to this process."""

    def __init__(self, topic: str, run_id: str, on_command: Callable[[Command], None]) -> None:
        self.token = secrets.token_hex(8)
        self._topic, self._run_id, self._on_command = topic, run_id, on_command
        self._used_ids: set[str] = set()
        self._rate_limit = TokenBucket(COMMANDS_PER_S, COMMANDS_AT_ONCE)
        self._pending: dict[str, Command] = {}
        self._arrived = asyncio.Event()

    @contextlib.asynccontextmanager
    async def listening(self, client: MqttClient) -> AsyncIterator[None]:
        """Receive commands on this connection for the length of the block."""
        self._pending.clear()
        client.call_on_message(self._receive)
        await client.subscribe({self._topic: 1})
        forwarding = asyncio.create_task(self._forward(client))
        try:
            yield
        finally:
            forwarding.cancel()

    def _receive(self, _topic: str, payload: bytes, retained: bool) -> None:
        if len(payload) > LARGEST_COMMAND_BYTES:
            return
        try:
            command = Command.model_validate_json(payload)
        except ValidationError:
            return
        if retained:
            self._pending.pop(command.id, None)
        if (command.run_id, command.token) != (self._run_id, self.token) or command.id in self._used_ids:
            return
        self._used_ids.add(command.id)
        if len(self._used_ids) >= IDS_PER_TOKEN:  # The ids can be forgotten once their token is void.
            self.token, self._used_ids = secrets.token_hex(8), set()
        if not retained and (command.command == "stop" or self._rate_limit.take()):
            self._pending[command.id] = command
            self._arrived.set()

    async def _forward(self, client: MqttClient) -> None:
        with contextlib.suppress(MqttError):  # The publisher shares this connection, and renews it.
            while await self._arrived.wait():
                self._arrived.clear()
                ids = list(self._pending)
                # A broker clears the retain flag for those already subscribed. Subscribing again shows it,
                # and the second answer comes after whatever the first one brought.
                for _ in range(2):
                    await client.subscribe({self._topic: 1})
                for command in filter(None, [self._pending.pop(id_, None) for id_ in ids]):
                    self._on_command(command)
