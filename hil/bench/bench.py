"""A bench's devices, driven as one: apply an arm, measure, and recover from faults."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from hil.bench.arms import Arms
from hil.bench.devices import Calls, DeviceSet, gather
from hil.bench.failures import BenchFailure, BenchFault, bench_error
from hil.clock import sleep_until
from hil.config.bench_file import BenchFile
from hil.drivers import (
    ContextSource,
    Controllable,
    DeviceFault,
    Meter,
    PendingReading,
    Reading,
    Simulated,
    Verifiable,
)
from hil.drivers.remote import Remote

Result = TypeVar("Result")
VIRTUAL_TTI_MS = 1.0  # Of a simulated bench that states none.
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.05, 2.0  # The pause between attempts to reconnect doubles each time.
_LONG_MEASUREMENT_S = 0.05  # Long enough for a board to reset in.
_FAULTS_BEFORE_GIVING_UP = 5  # So that one slow timeout does not use up `reconnect_s`.


class Bench(DeviceSet):
    """The only way to hardware. A call raises `BenchFault` if `recover` may help, or else `BenchFailure`."""

    def __init__(
        self,
        file: BenchFile,
        resolved: dict[str, Any],
        devices: dict[str, Any],
        controls: list[str],
        meter: str,
        arms: Arms,
    ) -> None:
        super().__init__(devices)
        self.file = file
        self.resolved = resolved  # A bench mapping with every default and path written out.
        self.arms = arms
        self.controls, self.meter_name = controls, meter
        self.meter: Meter = devices[meter]
        self.simulated = self.meter if isinstance(self.meter, Simulated) else None
        self.context_source = next((d for d in devices.values() if isinstance(d, ContextSource)), None)
        self.remote_name = next((name for name in devices if isinstance(devices[name], Remote)), None)
        self.remote: Remote | None = None if self.remote_name is None else devices[self.remote_name]
        if self.remote:
            self.remote.measures = self.remote_name == meter
        self.calibration: dict[str, Any] = {"state": "uncalibrated", "file": None, "sha256": None}
        self.code_sha256: dict[str, str] = {}  # Of the user's own drivers, by path.
        self.check_identities: Callable[[Mapping[str, Mapping[str, Any]]], None] | None = None
        self.reconnect_s = file.reconnect_s
        unused = {name for name in devices if isinstance(devices[name], Controllable)} - {*controls, meter}
        self._verified = [n for n in devices if isinstance(devices[n], Verifiable) and n not in unused]
        self._settle_s = 0.0
        self._faults_in_a_row = 0
        self._failing_since_s = 0.0

    @property
    def tti_ms(self) -> float | None:
        """The bench's own pace. None where real devices run as fast as they can."""
        return self.file.tti_ms or (VIRTUAL_TTI_MS if self.simulated else None)

    @contextlib.asynccontextmanager
    async def connected(self, partial: bool = False) -> AsyncIterator[None]:
        async with super().connected(partial):
            if self.check_identities:
                self.check_identities(self.identities)
            if not self.simulated:
                in_use = [self.devices[name] for name in self.controls if name not in self.left_out]
                self._settle_s = max((device.settle_s for device in in_use), default=0.0)
            yield

    def leave_out(self, name: str, cause: BaseException) -> None:
        super().leave_out(name, cause)
        self._verified = [other for other in self._verified if other != name]

    def sample_arms(self, count: int) -> list[Any]:
        """Up to `count` arms in a fixed random order; all of them if the bench has no more."""
        return self.arms.sample(count)

    async def apply(self, arm: Any) -> None:
        """Put a checked arm in force, and wait until it has settled."""
        if len(self.controls) > 1:
            await self._apply_pair(arm)
        elif (name := self.controls[0]) not in self.left_out:
            try:
                await self.devices[name].apply(arm)
            except Exception as error:
                raise bench_error({name: error}) from error
        if self._settle_s:
            await sleep_until(time.perf_counter() + self._settle_s)

    async def measure(self) -> Reading | PendingReading:
        """A reading, if every device that can tell says that it was taken under the last arm."""
        reading: Reading | PendingReading
        if self.remote and self.remote.measures:
            reading = await self.remote.measure(lambda: gather(self._verifications()))
        elif self._verified:
            began_s = time.perf_counter()
            reading, *_ = await gather([(self.meter_name, self.meter.measure()), *self._verifications()])
            if time.perf_counter() - began_s > _LONG_MEASUREMENT_S:
                await gather(self._verifications())
        else:
            try:
                reading = await self.meter.measure()
            except Exception as error:
                raise bench_error({self.meter_name: error}) from error
        self._faults_in_a_row = 0
        return reading

    async def recover(self, fault: BenchFault) -> None:
        """Reconnect what failed. Gives up on a device that stays away, or that connects and keeps failing."""
        limit_s, began_s = self.reconnect_s, time.monotonic()
        if not self._faults_in_a_row:
            self._failing_since_s = began_s
        self._faults_in_a_row += 1
        if self._faults_in_a_row > _FAULTS_BEFORE_GIVING_UP and began_s - self._failing_since_s > limit_s:
            raise BenchFailure(fault.faults, f"Every TTI has failed for {limit_s:g} s (reconnect_s).")
        pause_s = _FIRST_RETRY_S
        while True:
            self.health |= {name: cause.status for name, cause in fault.faults.items()}
            if not (errors := await self._connect(fault.faults)):
                return
            if not isinstance(again := bench_error(errors), BenchFault):
                raise again
            if time.monotonic() - began_s > limit_s:
                raise BenchFailure(errors, f"It did not come back within {limit_s:g} s (reconnect_s).")
            await asyncio.sleep(pause_s)
            fault, pause_s = again, min(2 * pause_s, _LONGEST_RETRY_S)

    async def retry(
        self,
        step: Callable[[], Awaitable[Result]],
        devices: Iterable[str] = (),
        on_fault: Callable[[BenchFault], object] | None = None,
    ) -> Result:
        """The result of `step`, which is called again after each fault has been recovered from.

        If `step` calls drivers directly, a fault is put down to `devices`, or by default to the meter.
        `on_fault` is called before each recovery, and may raise to give up sooner.
        """
        while True:
            try:
                result = await step()
            except DeviceFault as error:
                fault = BenchFault(dict.fromkeys(devices or [self.meter_name], error))
            except BenchFault as error:
                fault = error
            else:
                self._faults_in_a_row = 0
                return result
            if on_fault:
                on_fault(fault)
            await self.recover(fault)

    def _verifications(self) -> Calls:
        return [(name, self.devices[name].verify()) for name in self._verified]

    async def _apply_pair(self, arm: Any) -> None:
        parts = zip(self.controls, arm, strict=True)
        calls = [(name, self.devices[name].apply(part)) for name, part in parts if name not in self.left_out]
        if not self.simulated:
            await gather(calls)
            return
        errors = {}
        for name, call in calls:  # Simulated calls never wait, and tasks would cost more than they do.
            try:
                await call
            except Exception as error:
                errors[name] = error
        if errors:
            raise bench_error(errors)
