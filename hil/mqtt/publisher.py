"""Publishes a run's folder to the broker, through outages, until the run has ended and all is sent."""

import collections
import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import orjson

from hil.config.mqtt import MqttSettings
from hil.mqtt.backlog import Backlog, LineFollower
from hil.mqtt.client import NO_ANSWER, MqttClient, MqttError, explain, keep_connected
from hil.mqtt.commands import CommandReceiver
from hil.mqtt.topics import Topics
from hil.record.schema import ENDED_STATES

POLL_S = 0.025  # About one TTI on hardware.
STATUS_INTERVAL_S = 0.2  # Often enough for a live page.
SMALLEST_BATCH_BYTES, LARGEST_BATCH_BYTES = 8 << 10, 256 << 10  # For a poor cellular link, and for loopback.
QUICK_ANSWER_S = 0.4  # A batch that is acknowledged later than this is too large for the link.
FIRST_REJOIN_S = 1.5  # A paho subscriber first tries to reconnect after 1 s.
FAILURES_WHILE_ENDING = 3  # A broker that keeps dropping us must not hold up a run's end for ever.


class _SizeLimit:
    """Learns what is too large for the broker or the link. MQTT 3.1.1 only hangs up, or times out."""

    def __init__(self) -> None:
        self._delivered_bytes = 2 * SMALLEST_BATCH_BYTES
        self._lost_bytes: collections.deque[int] = collections.deque(maxlen=2)  # One loss may be an outage.

    @property
    def most_bytes(self) -> float:
        suspects = [size for size in self._lost_bytes if size > self._delivered_bytes]
        return max(0.9 * min(suspects), self._delivered_bytes) if len(suspects) == 2 else math.inf

    @contextlib.contextmanager
    def trying(self, size_bytes: int) -> Iterator[None]:
        try:
            yield
        except MqttError:
            if size_bytes > self._delivered_bytes:
                self._lost_bytes.append(size_bytes)
            raise
        self._delivered_bytes = max(self._delivered_bytes, size_bytes)


class Publisher:
    """Publishes one run. One message is in flight at a time, so order holds and an outage repeats little.

    `pace` is awaited before each batch, and lets the embedded broker hold us to its subscribers' speed.
    `retained` holds the latest payload for each of the run's retained topics, by the topic's last word.
    `problem` says what is wrong with the broker now, and `last_problem` what was wrong most recently.
    """

    def __init__(
        self,
        settings: MqttSettings,
        topics: Topics,
        run_id: str,
        folder: Path,
        pace: Callable[[], Awaitable[None]] | None = None,
        commands: CommandReceiver | None = None,
    ) -> None:
        self.backlog = Backlog(folder)
        self._followers = {"steps": self.backlog.steps, "events": self.backlog.events}
        self._status: dict[str, Any] = {"state": "running", "time": time.time()}
        self.problem: str | None = None
        self.last_problem: str | None = None
        self._settings, self._topics, self._run_id = settings, topics, run_id
        self._manifest_path = folder / "manifest.json"
        self._pace = pace
        self._commands = commands
        self.retained: dict[str, bytes] = {}
        self._sent_retained: dict[str, bytes] = {}  # On this connection, and with the manifest.
        self._ending = False
        self._waiting_since = 0.0
        self._absent_since: float | None = None
        self._timed_out = False
        self._failures_while_ending = 0
        self._next_will = b""
        self._will: bytes | None = None  # That of the last connection that could have carried steps.
        self._batch_bytes = SMALLEST_BATCH_BYTES
        self._limit = _SizeLimit()
        self._sent_status: dict[str, Any] = {}
        self._status_due = 0.0

    async def run(self) -> None:
        """Returns after `end`, once everything is acknowledged."""
        await keep_connected(self._new_client, self._publish, self._note_failure)

    def set_status(self, status: dict[str, Any]) -> None:
        """Replace the retained status. One that ends the run is sent after the last step."""
        self._status = status
        if _has_ended(status):
            for follower in self._followers.values():
                follower.rescan()

    def end(self, *, lost: bool = False) -> None:
        """Nothing more will be written, since the run is over or its controller is `lost`. Acts only once."""
        if self._ending:
            return
        status = {"state": "lost", "time": time.time()} if lost else self._status
        self.set_status(status | ({} if _has_ended(status) else {"state": "stopped"}))
        self._ending = True
        self._waiting_since = max(self._waiting_since, time.monotonic())

    @property
    def stuck(self) -> bool:
        """Whether the run has ended and the broker is not taking the rest."""
        waited_s = time.monotonic() - self._waiting_since
        dropped_often = self._failures_while_ending >= FAILURES_WHILE_ENDING
        return self._ending and (waited_s > self._settings.drain_s or dropped_often)

    def _new_client(self) -> MqttClient:
        self._next_will = orjson.dumps({"state": "lost", "run_id": self._run_id, "connected": time.time()})
        will = self._topics.bench("status"), self._next_will
        # With one name for all its connections, a new one replaces a half-open one, whose will cannot come later.
        return MqttClient(self._settings, f"hil-{self._topics.bench_name}-{self._run_id}", will)

    def _note_failure(self, error: MqttError) -> None:
        if self._ending and self.problem is None:
            self._failures_while_ending += 1
        self.problem = self.last_problem = explain(error, self._settings)
        if self._absent_since is None:
            self._absent_since = time.monotonic()
            self._timed_out = str(error) == NO_ANSWER

    async def _publish(self, client: MqttClient) -> None:
        self.problem = None
        self._waiting_since = time.monotonic()
        self._batch_bytes = SMALLEST_BATCH_BYTES
        self._sent_status, self._sent_retained = {}, {}
        returning = self._absent_since is not None and self._will is not None
        kept_state = returning and await client.retained(self._topics.bench("status")) == self._will
        async with self._commands.listening(client) if self._commands else contextlib.nullcontext():
            await self._recover(client, kept_state)
            await self._follow(client)

    async def _follow(self, client: MqttClient) -> None:
        while True:
            # Taken before the lines are read, so that a final status never overtakes a step.
            ending, status, manifest = self._ending, self._status, self._read_manifest()
            if "manifest" not in self._sent_retained:
                await self._retain(client, "manifest", manifest)
            for leaf, payload in list(self.retained.items()):
                await self._retain(client, leaf, payload)
            behind = any([await self._send_lines(client, *stream) for stream in self._followers.items()])
            if not behind:
                await self._retain(client, "manifest", manifest)
                await self._send_status(client, status)
                if ending:
                    return
                await client.idle(0 if self._ending else POLL_S)
            elif not _has_ended(status):
                await self._send_status(client, status)

    async def _recover(self, client: MqttClient, kept_state: bool) -> None:
        """Make up for what the broker forgot while it was away.

        `kept_state` says that it retains the will of our last connection, and so has forgotten nothing.
        If not, it may have lost acknowledged steps. Unless it only fell silent, as on a bad link, it has
        probably dropped its subscribers too, and they need time to come back.
        """
        if self._absent_since is None:
            self._will = self._next_will
            return
        if not kept_state:
            for follower in self._followers.values():
                follower.rewind()
        if not (kept_state and self._timed_out):
            await self._retain(client, "manifest", self._read_manifest())
            if not _has_ended(self._status):
                await self._send_status(client, self._status)
            # A client that doubles its delay between tries stays away for up to the outage's length again.
            rejoin_s = min(FIRST_REJOIN_S + time.monotonic() - self._absent_since, self._settings.rejoin_s)
            self._waiting_since = time.monotonic() + rejoin_s
            await client.idle(rejoin_s)
        self._will, self._absent_since = self._next_will, None

    async def _send_lines(self, client: MqttClient, leaf: str, follower: LineFollower) -> bool:
        """Send one batch, and say whether more is waiting."""
        batch = follower.read(self._batch_bytes)
        if batch is None:
            return False
        if "manifest" not in self._sent_retained:  # It was written while we looked for lines.
            await self._retain(client, "manifest", self._read_manifest())
        if self._pace:
            self._waiting_since = math.inf
            await self._pace()
        began = self._waiting_since = time.monotonic()
        await self._deliver(client, self._topics.run(self._run_id, leaf), batch.payload)
        follower.acknowledge(batch)
        # Batches suit the link, so that a slow one still acknowledges each well within the timeout.
        if time.monotonic() - began > QUICK_ANSWER_S:
            self._batch_bytes = max(self._batch_bytes // 2, SMALLEST_BATCH_BYTES)
        elif batch.full and 2 * len(batch.payload) < self._limit.most_bytes:
            self._batch_bytes = min(self._batch_bytes * 2, LARGEST_BATCH_BYTES)
        return batch.full

    async def _retain(self, client: MqttClient, leaf: str, payload: bytes | None) -> None:
        if payload and payload != self._sent_retained.get(leaf):
            await self._deliver(client, self._topics.run(self._run_id, leaf), payload, retain=True)
            self._sent_retained[leaf] = payload

    async def _send_status(self, client: MqttClient, status: dict[str, Any]) -> None:
        urgent = self._ending or status.get("state") != self._sent_status.get("state")
        if status is not self._sent_status and (urgent or time.monotonic() >= self._status_due):
            token = self._commands.token if self._commands and not _has_ended(status) else None
            ours = {"run_id": self._run_id, "commands": bool(token), "command_token": token}
            payload = orjson.dumps(status | ours)
            await self._deliver(client, self._topics.bench("status"), payload, retain=True)
            self._sent_status, self._status_due = status, time.monotonic() + STATUS_INTERVAL_S

    async def _deliver(self, client: MqttClient, topic: str, payload: bytes, *, retain: bool = False) -> None:
        if retain and len(payload) > self._limit.most_bytes:  # Or no step would ever get past it.
            cause = f"{topic} is left out, as {len(payload):,} bytes do not get through"
            self.last_problem = explain(cause, self._settings)
            return
        with self._limit.trying(len(payload)):
            await client.deliver(topic, payload, retain=retain)
        self._waiting_since = time.monotonic()

    def _read_manifest(self) -> bytes | None:
        try:
            return self._manifest_path.read_bytes()
        except FileNotFoundError:
            return None


def _has_ended(status: dict[str, Any]) -> bool:
    return status.get("state") in (*ENDED_STATES, "lost")
