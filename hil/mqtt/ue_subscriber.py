"""The controller's own connection to the broker, over which UEs are heard and pinged."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any

import aiomqtt

from hil.config.mqtt import MqttSettings
from hil.drivers.remote import Remote
from hil.mqtt.client import ANSWER_TIMEOUT_S, Client, explain, keep_connected, make_client
from hil.mqtt.topics import Topics
from hil.record.run import read_lines
from hil.record.writer import write_event

_log = logging.getLogger("hil")
_LONGEST_RETRY_S = 0.2  # Short, to be back before the agents are, should the broker have forgotten us.


class UeSubscriber:
    """With `persistent`, the broker keeps the reports that come while we are away, until `leave`."""

    def __init__(
        self, settings: MqttSettings, topics: Topics, run_id: str, events_file: Path, persistent: bool
    ) -> None:
        self.problem: str | None = None
        self._settings, self._topics, self._events_file = settings, topics, events_file
        self._identifier = f"hil-{topics.bench_name}-{run_id}-ue"
        self._persistent = persistent
        self._client: Client | None = None

    def ping(self, sender: str, payload: bytes) -> None:
        if self._client:
            self._client.send(self._topics.ue(sender, "ping"), payload)

    def record(self, kind: str, fields: Mapping[str, Any]) -> None:
        write_event(self._events_file, kind, **fields)

    def recorded(self) -> Iterable[Mapping[str, Any]]:
        return read_lines(self._events_file)

    @contextlib.asynccontextmanager
    async def serving(self, remote: Remote) -> AsyncIterator[None]:
        """Begins once the broker has answered or failed to. Either way it keeps trying."""
        topics = {
            self._topics.ue(ue, leaf): (ue, leaf) for ue in remote.senders for leaf in ("report", "pong")
        }
        tried = asyncio.Event()

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            if topic in topics:
                remote.receive(*topics[topic], payload, retained)

        def new_client() -> Client:
            client = make_client(self._settings, self._identifier, persistent=self._persistent)
            client.call_on_message(receive)
            return client

        async def listen(client: Client) -> None:
            await client.listen({topic: int(leaf == "report") for topic, (_, leaf) in topics.items()})
            self._note(client, None)
            tried.set()
            while True:
                await client.idle(60)

        def fail(error: aiomqtt.MqttError) -> None:
            self._note(None, explain(error, self._settings))
            tried.set()

        async with remote.listening():
            connected = asyncio.create_task(keep_connected(new_client, listen, fail, _LONGEST_RETRY_S))
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(ANSWER_TIMEOUT_S):
                        await tried.wait()
                yield
            finally:
                self._client = None
                connected.cancel()
                await asyncio.wait([connected])
            if not connected.cancelled():
                connected.result()

    async def leave(self) -> None:
        """The run is over, so the broker need keep nothing more for it."""
        if self._persistent and not self.problem:
            with contextlib.suppress(aiomqtt.MqttError):
                async with make_client(self._settings, self._identifier):
                    pass

    def _note(self, client: Client | None, problem: str | None) -> None:
        changed = bool(problem) != bool(self.problem)
        self._client, self.problem = client, problem
        if changed and problem:
            _log.warning("No reports can arrive for now. %s.", problem)
            self.record("broker_lost", {"message": problem})
        elif changed:
            self.record("broker_back", {})
