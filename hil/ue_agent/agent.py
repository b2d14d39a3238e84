"""Joins a source, a position receiver, the spool and the broker."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.ue_readers.base import Clock, Measurement
from hil.drivers.ue_readers.position import Fix, Track
from hil.errors import DeviceFailed
from hil.mqtt.topics import Topics
from hil.stop import Stop
from hil.ue_agent.options import Options
from hil.ue_agent.spool import Spool
from hil.ue_agent.stamps import Stamps
from hil.ue_agent.tasks import task_group
from hil.ue_agent.uplink import Uplink
from hil.ue_agent.warn_once import WarnOnce

RETRY_S = 0.2

logger = logging.getLogger(__name__)


class Agent:
    """`clock` is the UE's, in Unix seconds. Building an agent touches nothing."""

    def __init__(self, options: Options, clock: Clock = time.time) -> None:
        self.stored = 0
        self._options = options
        self._clock = clock
        self._track = Track()
        self._source = options.source() or self._track
        self._receiver = options.receiver()
        self._stamps = Stamps(clock, self._track)

    async def run(self, stop: Stop) -> int:
        """Report until the input ends or a stop is requested. Returns how many reports are left on disk."""
        options = self._options
        with Spool(options.spool_file, round(options.spool_mb * 1e6)) as spool:
            uplink = Uplink(options.mqtt, Topics(options.bench), options.id, spool, self._stamps)
            async with task_group() as group:
                sending = group.create_task(uplink.run())
                await stop.guard(self._measure(spool, uplink))
                uplink.end()
                await stop.guard(self._drain(sending, uplink))
                if stop.requested:
                    await asyncio.wait([sending], timeout=options.mqtt.drain_s)
                sending.cancel()
            await uplink.settle(0.0)
            if spool.dropped:
                logger.warning("%d reports were dropped from the full spool", spool.dropped)
            return await spool.count()

    async def _drain(self, sending: asyncio.Task[None], uplink: Uplink) -> None:
        """Wait for as long as the broker keeps taking reports."""
        patience_s = self._options.mqtt.rejoin_s + self._options.mqtt.drain_s
        while not sending.done() and (left_s := uplink.progress_s + patience_s - time.monotonic()) > 0:
            await asyncio.wait([sending], timeout=left_s)

    async def _measure(self, spool: Spool, uplink: Uplink) -> None:
        trouble = WarnOnce("measuring again")

        async def emit(measurements: Sequence[Measurement]) -> None:
            trouble.clear()
            await spool.store(self._stamps.reports(measurements))
            self.stored += len(measurements)
            uplink.stored.set()

        try:
            async with task_group() as group:
                locating = group.create_task(self._locate())
                await _ride_through(lambda: self._source.run(emit, self._clock), trouble)
                locating.cancel()
        finally:
            await self._source.close()

    async def _locate(self) -> None:
        if (receiver := self._receiver) is None:
            return
        trouble = WarnOnce("the position is known")

        def found(fix: Fix) -> None:
            self._track.add(fix, self._clock())
            if fix.position:
                trouble.clear()
            else:
                trouble.tell("the position receiver has no fix")

        try:
            await _ride_through(lambda: receiver.run(found), trouble)
        finally:
            await receiver.close()


async def _ride_through(work: Callable[[], Awaitable[None]], trouble: WarnOnce) -> None:
    while True:
        try:
            return await work()
        except DeviceFault as fault:
            trouble.tell(f"still trying: {fault}")
        except DeviceUnusable as error:
            raise DeviceFailed(str(error)) from None
        await asyncio.sleep(RETRY_S)
