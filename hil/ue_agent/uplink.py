"""Sends the spool to the broker, fresh reports ahead of old ones, and answers the controller's pings."""

import asyncio
import collections
import contextlib
import functools
import time

import aiomqtt
import orjson

from hil.config.mqtt import MqttSettings
from hil.mqtt.backlog import REPEAT_S
from hil.mqtt.client import Client, explain, keep_connected, make_client
from hil.mqtt.topics import Topics
from hil.ue_agent.spool import Spool
from hil.ue_agent.stamps import Stamps
from hil.ue_agent.tasks import task_group
from hil.ue_agent.warn_once import WarnOnce

# Together they stay within paho's 20 messages in flight, so no fresh report queues behind an old one.
FRESH_IN_FLIGHT = 14
OLD_IN_FLIGHT = 6
OLD_PER_S = 200  # A broker drops what its subscriber cannot take.
MAX_PING_BYTES = 1024


class Uplink:
    def __init__(
        self, settings: MqttSettings, topics: Topics, ue_id: str, spool: Spool, stamps: Stamps
    ) -> None:
        self.settings, self.spool, self.stamps = settings, spool, stamps
        self.topic = functools.partial(topics.ue, ue_id)
        self.stored = asyncio.Event()
        self.ending = False
        self.acknowledged: collections.deque[tuple[float, int]] = collections.deque()  # When, and which.
        self.progress_s = time.monotonic()
        self._first_fresh = spool.newest
        self._has_failed = False
        self._trouble = WarnOnce("the broker is back")

    async def run(self) -> None:
        """Returns after `end`, once all is delivered."""
        await keep_connected(lambda: make_client(self.settings), self._serve, self._failed)

    def end(self) -> None:
        self.ending, self.progress_s = True, time.monotonic()
        self.stored.set()

    async def settle(self, age_s: float) -> None:
        """Remove from the spool what the broker acknowledged at least this long ago."""
        before_s, numbers = time.monotonic() - age_s, []
        while self.acknowledged and self.acknowledged[0][0] <= before_s:
            numbers.append(self.acknowledged.popleft()[1])
        if numbers:
            await self.spool.remove(numbers)

    async def _serve(self, client: Client) -> None:
        await client.listen({self.topic("ping"): 0})
        self._trouble.clear()
        newest_old = self.spool.newest if self._has_failed else self._first_fresh
        await _Connection(self, client, newest_old, self._has_failed).serve()

    def _failed(self, error: aiomqtt.MqttError) -> None:
        self._has_failed = True
        self.acknowledged.clear()  # A broker that crashed may not have passed them on, so they go again.
        self._trouble.tell(f"{explain(error, self.settings)}; keeping reports in {self.spool.file}")


class _Connection:
    """After an outage the controller may come back later than we do, and would miss what is sent before.

    So old reports wait for its ping, or else for `rejoin_s`. Fresh ones go at once, and then once more.
    """

    def __init__(self, uplink: Uplink, client: Client, newest_old: int, after_outage: bool) -> None:
        self._uplink, self._client, self._spool = uplink, client, uplink.spool
        self._newest_old = self._newest_taken = newest_old
        self._repeating = after_outage
        self._pinged = asyncio.Event()

    async def serve(self) -> None:
        async with task_group() as group:
            answering = group.create_task(self._answer_pings())
            await asyncio.wait([group.create_task(self._send_fresh()), group.create_task(self._send_old())])
            answering.cancel()

    async def _send_fresh(self) -> None:
        uplink, room = self._uplink, asyncio.Semaphore(FRESH_IN_FLIGHT)
        async with task_group() as group:
            while not uplink.ending or self._newest_taken < self._spool.newest:
                uplink.stored.clear()
                newest = self._spool.newest
                if self._newest_taken == newest:
                    await uplink.stored.wait()
                    continue
                reports = await self._spool.read(self._newest_taken, newest)
                self._newest_taken = reports[-1][0] if reports else newest
                if self._repeating:
                    self._newest_old = self._newest_taken
                for number, payload in reports:
                    await room.acquire()
                    group.create_task(self._deliver(number, payload, room, counts=number > self._newest_old))

    async def _send_old(self) -> None:
        if self._repeating or await self._spool.read(0, self._newest_old):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._uplink.settings.rejoin_s):
                    await self._pinged.wait()
        self._repeating, number, room = False, 0, asyncio.Semaphore(OLD_IN_FLIGHT)
        async with task_group() as group:
            while reports := await self._spool.read(number, self._newest_old):
                for number, payload in reports:
                    await room.acquire()
                    group.create_task(self._deliver(number, payload, room, counts=True))
                    await asyncio.sleep(1 / OLD_PER_S)

    async def _deliver(self, number: int, payload: bytes, room: asyncio.Semaphore, counts: bool) -> None:
        uplink = self._uplink
        await self._client.deliver(uplink.topic("report"), payload)
        room.release()
        uplink.progress_s = time.monotonic()
        if counts:
            uplink.acknowledged.append((uplink.progress_s, number))
        # This acknowledgement shows that the broker outlived the earlier ones. They go a second's worth at a time.
        if uplink.acknowledged and uplink.acknowledged[0][0] < uplink.progress_s - REPEAT_S - 1:
            await uplink.settle(REPEAT_S)

    async def _answer_pings(self) -> None:
        stamps = self._uplink.stamps
        async for message in self._client.messages:
            agent, received = stamps.agent(), stamps.clock()
            nonce = None if message.retain else _nonce(message.payload)
            if nonce is not None and stamps.agent() == agent:
                pong = {"nonce": nonce, "agent": agent, "received": received, "sent": stamps.clock()}
                self._client.send(self._uplink.topic("pong"), orjson.dumps(pong))
                self._pinged.set()


def _nonce(payload: bytes) -> str | None:
    with contextlib.suppress(orjson.JSONDecodeError):
        match len(payload) <= MAX_PING_BYTES and orjson.loads(payload):
            case {"nonce": str(nonce)}:
                return nonce
    return None
