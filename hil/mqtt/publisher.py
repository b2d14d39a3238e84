"""Carries a run's folder to the broker, through outages, until the run has ended and all of it is sent."""

import collections
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import aiomqtt
import orjson

from hil.config.mqtt import MqttSettings
from hil.mqtt.backlog import Backlog, Tail
from hil.mqtt.client import Client, explain, keep_connected, make_client
from hil.mqtt.commands import Commands
from hil.mqtt.topics import Topics

POLL_S = 0.025
STATUS_INTERVAL_S = 0.2
SMALLEST_BATCH_BYTES = 8 << 10
LARGEST_BATCH_BYTES = 256 << 10
QUICK_ANSWER_S = 0.4
FIRST_REJOIN_S = 1.5
FAILURES_WHILE_ENDING = 3
ENDED_STATES = ("done", "stopped", "failed", "lost")


class SizeLimit:
    """Learns what is too large for the broker or the link. MQTT 3.1.1 only hangs up, or times out."""

    def __init__(self) -> None:
        self._taken_bytes = 2 * SMALLEST_BATCH_BYTES
        self._lost_bytes: collections.deque[int] = collections.deque(maxlen=2)  # One may be an outage.

    @property
    def most_bytes(self) -> float:
        suspects = [size for size in self._lost_bytes if size > self._taken_bytes]
        return max(0.9 * min(suspects), self._taken_bytes) if len(suspects) == 2 else math.inf

    def taken(self, size_bytes: int) -> None:
        self._taken_bytes = max(self._taken_bytes, size_bytes)

    def lost(self, size_bytes: int) -> None:
        if size_bytes > self._taken_bytes:
            self._lost_bytes.append(size_bytes)


class Publisher:
    """One message is in flight at a time, so order holds and a lost connection repeats little.

    `make_room` is awaited before each batch, and lets the embedded broker hold us to its subscribers' pace.
    """

    def __init__(
        self,
        settings: MqttSettings,
        topics: Topics,
        run_id: str,
        folder: Path,
        make_room: Callable[[], Awaitable[None]] | None = None,
        commands: Commands | None = None,
    ) -> None:
        self.backlog = Backlog(folder)
        self._status: dict[str, Any] = {"state": "running", "time": time.time()}
        self.problem: str | None = None
        self.last_problem: str | None = None
        self._settings = settings
        self._topics = topics
        self._run_id = run_id
        self._manifest_path = folder / "manifest.json"
        self._make_room = make_room
        self._commands = commands
        self._views: dict[str, bytes] = {}
        self._sent_views: dict[str, bytes] = {}
        self._ending = False
        self._waiting_since = 0.0
        self._absent_since: float | None = None
        self._fell_silent = False
        self._failures_while_ending = 0
        self._next_will = b""
        self._will: bytes | None = None  # of the last connection that could have carried steps
        self._batch_bytes = SMALLEST_BATCH_BYTES
        self._limit = SizeLimit()
        self._sent_manifest: bytes | None = None
        self._sent_status: dict[str, Any] = {}
        self._status_due = 0.0

    async def run(self) -> None:
        """Returns after `end`, once everything is acknowledged."""
        await keep_connected(self._new_client, self._publish, self._note_failure)

    def set_status(self, status: dict[str, Any]) -> None:
        self._status = status
        if self._has_ended(status):
            self.backlog.steps.look_everywhere()
            self.backlog.events.look_everywhere()

    def set_view(self, topic: str, payload: bytes) -> None:
        """Retain this on the topic. Only the latest is sent."""
        self._views[topic] = payload

    def end(self) -> None:
        """Nothing more will be written."""
        self.set_status(self._status | ({} if self._has_ended(self._status) else {"state": "stopped"}))
        self._ending = True
        self._waiting_since = max(self._waiting_since, time.monotonic())

    @property
    def stuck(self) -> bool:
        """Whether the run has ended and the broker is not taking the rest."""
        waited_s = time.monotonic() - self._waiting_since
        dropped_often = self._failures_while_ending >= FAILURES_WHILE_ENDING
        return self._ending and (waited_s > self._settings.drain_s or dropped_often)

    def _new_client(self) -> Client:
        self._next_will = orjson.dumps({"state": "lost", "run_id": self._run_id, "connected": time.time()})
        will = aiomqtt.Will(self._topics.status, self._next_will, qos=1, retain=True)
        # With one name for all its connections, a new one replaces a half-open one, whose will cannot come later.
        return make_client(self._settings, f"hil-{self._topics.bench_name}-{self._run_id}", will)

    def _note_failure(self, error: aiomqtt.MqttError) -> None:
        if self._ending and self.problem is None:
            self._failures_while_ending += 1
        self.problem = self.last_problem = explain(error, self._settings)
        if self._absent_since is None:
            self._absent_since = time.monotonic()
            self._fell_silent = isinstance(error.__cause__, TimeoutError)

    async def _publish(self, client: Client) -> None:
        self.problem = None
        self._waiting_since = time.monotonic()
        self._batch_bytes = SMALLEST_BATCH_BYTES
        self._sent_manifest, self._sent_status, self._sent_views = None, {}, {}
        returning = self._absent_since is not None and self._will is not None
        remembers = returning and await client.retained(self._topics.status) == self._will
        async with self._commands.listening(client) if self._commands else contextlib.nullcontext():
            await self._recover(client, remembers)
            await self._follow(client)

    async def _follow(self, client: Client) -> None:
        streams = {
            self._topics.steps(self._run_id): self.backlog.steps,
            self._topics.events(self._run_id): self.backlog.events,
        }
        while True:
            # Taken before the lines are read, so that news of the end never overtakes a step.
            ending, status, manifest = self._ending, self._status, self._read_manifest()
            if self._sent_manifest is None:
                await self._send_manifest(client, manifest)
            await self._send_views(client)
            behind = any([await self._send_lines(client, topic, tail) for topic, tail in streams.items()])
            if not behind:
                await self._send_manifest(client, manifest)
            if not (behind and self._has_ended(status)):
                await self._send_status(client, status)
            if not behind:
                if ending:
                    return
                await client.idle(0 if self._ending else POLL_S)

    async def _recover(self, client: Client, remembers: bool) -> None:
        """Make up for what the broker forgot while it was away.

        If it retains the will of our last connection, it outlived that connection with its memory whole.
        If not, it may have lost acknowledged steps. Unless it only fell silent, as on a bad link, it has
        probably dropped its subscribers too, and they need time to come back.
        """
        if self._absent_since is None:
            self._will = self._next_will
            return
        if not remembers:
            self.backlog.steps.rewind()
            self.backlog.events.rewind()
        if not (remembers and self._fell_silent):
            await self._send_manifest(client, self._read_manifest())
            if not self._has_ended(self._status):
                await self._send_status(client, self._status)
            # A client that doubles its delay between tries stays away for up to the outage's length again.
            rejoin_s = min(FIRST_REJOIN_S + time.monotonic() - self._absent_since, self._settings.rejoin_s)
            self._waiting_since = time.monotonic() + rejoin_s
            await client.idle(rejoin_s)
        self._will, self._absent_since = self._next_will, None

    async def _send_lines(self, client: Client, topic: str, tail: Tail) -> bool:
        """Send one batch, and say whether more is waiting."""
        batch = tail.read(self._batch_bytes)
        if batch is None:
            return False
        if self._sent_manifest is None:  # it was written while we looked for lines
            await self._send_manifest(client, self._read_manifest())
        if self._make_room:
            self._waiting_since = math.inf
            await self._make_room()
        began = self._waiting_since = time.monotonic()
        await self._deliver(client, topic, batch.payload)
        tail.acknowledge(batch)
        # Batches suit the link, so that a slow one still acknowledges each well within the timeout.
        if time.monotonic() - began > QUICK_ANSWER_S:
            self._batch_bytes = max(self._batch_bytes // 2, SMALLEST_BATCH_BYTES)
        elif batch.full and 2 * len(batch.payload) < self._limit.most_bytes:
            self._batch_bytes = min(self._batch_bytes * 2, LARGEST_BATCH_BYTES)
        return batch.full

    async def _send_manifest(self, client: Client, manifest: bytes | None) -> None:
        if manifest and manifest != self._sent_manifest:
            await self._deliver(client, self._topics.manifest(self._run_id), manifest, retain=True)
            self._sent_manifest = manifest

    async def _send_views(self, client: Client) -> None:
        for topic, payload in list(self._views.items()):
            if payload is not self._sent_views.get(topic):
                await self._deliver(client, topic, payload, retain=True)
                self._sent_views[topic] = payload

    async def _send_status(self, client: Client, status: dict[str, Any]) -> None:
        urgent = self._ending or status.get("state") != self._sent_status.get("state")
        if status is not self._sent_status and (urgent or time.monotonic() >= self._status_due):
            token = self._commands.token if self._commands and not self._has_ended(status) else None
            ours = {"run_id": self._run_id, "commands": bool(token), "command_token": token}
            payload = orjson.dumps(status | ours)
            await self._deliver(client, self._topics.status, payload, retain=True)
            self._sent_status, self._status_due = status, time.monotonic() + STATUS_INTERVAL_S

    async def _deliver(self, client: Client, topic: str, payload: bytes, *, retain: bool = False) -> None:
        if retain and len(payload) > self._limit.most_bytes:  # Or no step would ever get past it.
            cause = f"{topic} is left out, as {len(payload):,} bytes do not get through"
            self.last_problem = explain(aiomqtt.MqttError(cause), self._settings)
            return
        try:
            await client.deliver(topic, payload, retain=retain)
        except aiomqtt.MqttError:
            self._limit.lost(len(payload))
            raise
        self._limit.taken(len(payload))
        self._waiting_since = time.monotonic()

    def _read_manifest(self) -> bytes | None:
        try:
            return self._manifest_path.read_bytes()
        except FileNotFoundError:
            return None

    @staticmethod
    def _has_ended(status: dict[str, Any]) -> bool:
        return status.get("state") in ENDED_STATES
