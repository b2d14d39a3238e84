"""The controller's own connection to the broker, which receives UEs' reports and sends them pings."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Any

from hil.config.mqtt import MqttSettings
from hil.drivers.remote import Remote
from hil.mqtt.client import ANSWER_TIMEOUT_S, MqttClient, MqttError, explain, keep_connected
from hil.mqtt.topics import Topics
from hil.record.reader import read_lines
from hil.record.writer import write_event

_log = logging.getLogger("hil")
_LONGEST_RETRY_S = 0.2  # Short, to be back before the agents are, should the broker have forgotten us.


class UeSubscriber:
    """Connects a `Remote` to the broker. With `persistent`, that keeps reports while we are away."""

    def __init__(
        self, settings: MqttSettings, topics: Topics, run_id: str, events_file: Path, persistent: bool
    ) -> None:
        self.problem: str | None = None
        self._settings, self._topics, self._events_file = settings, topics, events_file
        self._identifier = f"hil-{topics.bench_name}-{run_id}-ue"
        self._persistent = persistent
        self._client: MqttClient | None = None

    def ping(self, sender: str, payload: bytes) -> None:
        """Send a clock ping to the UE with this id, if connected."""
        if self._client:
            self._client.send(self._topics.ue(sender, "ping"), payload)

    def record(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Append an event to the run's record."""
        write_event(self._events_file, kind, **fields)

    def recorded(self) -> Iterable[Mapping[str, Any]]:
        """The events in the run's record so far."""
        return read_lines(self._events_file)

    @contextlib.asynccontextmanager
    async def serving(self, remote: Remote) -> AsyncIterator[None]:
        """Pass messages to `remote` during the block, which begins after the first try to connect."""
        topics = {
            self._topics.ue(ue, leaf): (ue, leaf) for ue in remote.ue_ids for leaf in ("report", "pong")
        }
        tried = asyncio.Event()

        def receive(topic: str, payload: bytes, retained: bool) -> None:
            if topic in topics:
                remote.receive(*topics[topic], payload, retained)

        def new_client() -> MqttClient:
            client = MqttClient(self._settings, self._identifier, persistent=self._persistent)
            client.call_on_message(receive)
            return client

        async def listen(client: MqttClient) -> None:
            await client.subscribe({topic: int(leaf == "report") for topic, (_, leaf) in topics.items()})
            self._note(client, None)
            tried.set()
            await client.idle()

        def fail(error: MqttError) -> None:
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
            with contextlib.suppress(MqttError):
                async with MqttClient(self._settings, self._identifier):
                    pass

    def _note(self, client: MqttClient | None, problem: str | None) -> None:
        changed = bool(problem) != bool(self.problem)
        self._client, self.problem = client, problem
        if changed and problem:
            _log.warning("No reports can arrive for now. %s.", problem)
            self.record("broker_lost", {"message": problem})
        elif changed:
            self.record("broker_back", {})
