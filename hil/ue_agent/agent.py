"""The UE agent's main loop: measure, add the position, store on disk and publish."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.ue_readers.base import Clock, Measurement
from hil.drivers.ue_readers.position import GnssFix, PositionHistory
from hil.errors import DeviceFailed
from hil.mqtt.topics import Topics
from hil.stop import Stop
from hil.ue_agent.failures import WarnOnce, task_group
from hil.ue_agent.options import UeAgentOptions
from hil.ue_agent.reports import ReportBuilder
from hil.ue_agent.sender import ReportSender
from hil.ue_agent.spool import Spool

RETRY_S = 0.2  # Between tries of a device that has failed: one default reading period.

logger = logging.getLogger(__name__)


class UeAgent:
    """Reports for one UE. `clock` gives Unix seconds, and `stored` counts reports. Only `run` does I/O."""

    def __init__(self, options: UeAgentOptions, clock: Clock = time.time) -> None:
        self.stored = 0
        self._options = options
        self._clock = clock
        self._track = PositionHistory()
        self._source = options.source() or self._track
        self._receiver = options.receiver()
        self._builder = ReportBuilder(clock, self._track)

    async def run(self, stop: Stop) -> int:
        """Report until the input ends or a stop is requested. Returns how many reports are left on disk."""
        options = self._options
        with Spool(options.spool_file, round(options.spool_mb * 1e6)) as spool:
            sender = ReportSender(options.mqtt, Topics(options.bench), options.id, spool, self._builder)
            async with task_group() as group:
                sending = group.create_task(sender.run())
                await stop.guard(self._measure(sender))
                sender.end()
                await stop.guard(sender.wait_while_delivering(sending))
                if stop.requested:
                    await asyncio.wait([sending], timeout=options.mqtt.drain_s)
                sending.cancel()
            await sender.remove_acknowledged(0.0)
            if spool.dropped:
                logger.warning("%d reports were dropped from the full spool", spool.dropped)
            return await spool.count()

    async def _measure(self, sender: ReportSender) -> None:
        warning = WarnOnce("measuring again")

        async def emit(measurements: Sequence[Measurement]) -> None:
            warning.clear()
            await sender.submit(self._builder.reports(measurements))
            self.stored += len(measurements)

        try:
            async with task_group() as group:
                locating = group.create_task(self._locate())
                await _retry_on_fault(lambda: self._source.run(emit, self._clock), warning)
                locating.cancel()
        finally:
            await self._source.close()

    async def _locate(self) -> None:
        if (receiver := self._receiver) is None:
            return
        warning = WarnOnce("the position is known")

        def found(fix: GnssFix) -> None:
            self._track.add(fix, self._clock())
            if fix.position:
                warning.clear()
            else:
                warning.warn("the position receiver has no fix")

        try:
            await _retry_on_fault(lambda: receiver.run(found), warning)
        finally:
            await receiver.close()


async def _retry_on_fault(work: Callable[[], Awaitable[None]], warning: WarnOnce) -> None:
    while True:
        try:
            return await work()
        except DeviceFault as fault:
            warning.warn(f"still trying: {fault}")
        except DeviceUnusable as error:
            raise DeviceFailed(str(error)) from None
        await asyncio.sleep(RETRY_S)
