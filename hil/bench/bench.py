"""A bench's devices, driven as one."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from typing import Any

from hil.bench.arms import Arms
from hil.clock import sleep_until
from hil.config.bench_file import BenchFile
from hil.drivers import (
    ContextSource,
    Controllable,
    DeviceFault,
    DeviceUnusable,
    Meter,
    Parking,
    PendingReading,
    Reading,
    Simulated,
    Verifiable,
)
from hil.drivers.identity import other_unit
from hil.drivers.remote import Remote
from hil.errors import DeviceFailed, describe

_VIRTUAL_TTI_MS = 1.0
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2.0
_LONG_MEASUREMENT_S = 0.05
_FAULTS_BEFORE_GIVING_UP = 5


class BenchFault(Exception):
    """The faults of one TTI, by device."""

    def __init__(self, faults: Mapping[str, DeviceFault]) -> None:
        super().__init__("\n".join(f"{name}: {fault}" for name, fault in faults.items()))
        self.faults = faults
        self.status = next(iter(faults.values())).status


class Bench:
    def __init__(
        self,
        file: BenchFile,
        resolved: dict[str, Any],
        devices: dict[str, Any],
        controls: list[str],
        meter: str,
        arms: Arms,
    ) -> None:
        self.file = file
        self.resolved = resolved  # A bench mapping with every default and path written out.
        self.devices = devices
        self.arms = arms
        self.meter: Meter = devices[meter]
        self.simulated = self.meter if isinstance(self.meter, Simulated) else None
        self.context_source = next((d for d in devices.values() if isinstance(d, ContextSource)), None)
        self.remote = next((d for d in devices.values() if isinstance(d, Remote)), None)
        if self.remote:
            self.remote.measures = self.remote is devices[meter]
        self.calibration: dict[str, Any] = {"state": "uncalibrated", "file": None, "sha256": None}
        self.code_sha256: dict[str, str] = {}  # Of the user's own drivers, by path.
        self.identities: dict[str, Mapping[str, Any]] = {}
        self.check_identities: Callable[[Mapping[str, Mapping[str, Any]]], None] | None = None
        self.health = dict.fromkeys(devices, "not connected")
        self.controls = controls
        self.meter_name = meter
        unused = {name for name in devices if isinstance(devices[name], Controllable)} - {*controls, meter}
        self._verified = [n for n in devices if isinstance(devices[n], Verifiable) and n not in unused]
        self._settle_s = 0.0
        self._faults_in_a_row = 0
        self._failing_since_s = 0.0

    @property
    def tti_ms(self) -> float | None:
        """The bench's own pace. None where real devices run as fast as they can."""
        return self.file.tti_ms or (_VIRTUAL_TTI_MS if self.simulated else None)

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Connect all devices together, and leave each one safe however the block ends."""
        try:
            try:
                await self._connect(self.devices)
            except BenchFault as fault:
                raise DeviceFailed(str(fault)) from None
            self._refuse_one_radio_twice()
            if self.check_identities:
                self.check_identities(self.identities)
            if not self.simulated:
                self._settle_s = max(self.devices[name].settle_s for name in self.controls)
            yield
            try:
                await _gather([(n, d.park()) for n, d in self.devices.items() if isinstance(d, Parking)])
            except BenchFault as fault:
                raise DeviceFailed(str(fault)) from None
        except BaseException as error:
            try:
                await self._close()
            except DeviceFailed as unsafe:
                if isinstance(error, DeviceFailed):
                    raise DeviceFailed(f"{error}\n{unsafe}") from None
                raise
            raise
        await self._close()

    def sample_arms(self, count: int) -> list[Any]:
        """Up to `count` arms in a fixed random order; all of them if the bench has no more."""
        return self.arms.sample(count)

    async def apply(self, arm: Any) -> None:
        """Put a checked arm in force, and wait until it has settled."""
        if len(self.controls) == 1:
            name = self.controls[0]
            try:
                await self.devices[name].apply(arm)
            except Exception as error:
                raise _failure({name: error}) from error
        else:
            parts = zip(self.controls, arm, strict=True)
            await self._together({name: self.devices[name].apply(part) for name, part in parts})
        if self._settle_s:
            await sleep_until(time.perf_counter() + self._settle_s)

    async def measure(self) -> Reading | PendingReading:
        """A reading, if every device that can tell says that it was taken under the last arm."""
        reading: Reading | PendingReading
        if self.remote and self.remote.measures:
            reading = await self.remote.measure(lambda: _gather(self._checks()))
        elif self._verified:
            began_s = time.perf_counter()
            reading, *_ = await _gather([(self.meter_name, self.meter.measure()), *self._checks()])
            if time.perf_counter() - began_s > _LONG_MEASUREMENT_S:  # A board may have reset since its check.
                await _gather(self._checks())
        else:
            try:
                reading = await self.meter.measure()
            except Exception as error:
                raise _failure({self.meter_name: error}) from error
        self._faults_in_a_row = 0
        return reading

    async def recover(self, fault: BenchFault) -> None:
        """Reconnect what failed. Gives up on a device that stays away, or that connects and keeps failing."""
        limit_s, began_s = self.file.reconnect_s, time.monotonic()
        if not self._faults_in_a_row:
            self._failing_since_s = began_s
        self._faults_in_a_row += 1
        if self._faults_in_a_row > _FAULTS_BEFORE_GIVING_UP and began_s - self._failing_since_s > limit_s:
            raise DeviceFailed(f"{fault}\nEvery TTI has failed for {limit_s:g} s (reconnect_s).")
        pause_s = _FIRST_RETRY_S
        while True:
            self.health |= {name: cause.status for name, cause in fault.faults.items()}
            try:
                return await self._connect(fault.faults)
            except BenchFault as again:
                fault = again
            if time.monotonic() - began_s > limit_s:
                raise DeviceFailed(f"{fault}\nIt did not come back within {limit_s:g} s (reconnect_s).")
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_RETRY_S)

    def _refuse_one_radio_twice(self) -> None:
        """A Pluto has both a network and a USB address, and locks go by address."""
        radios = [name for name, device in self.devices.items() if hasattr(device, "make_safe")]
        for first, second in itertools.combinations(radios, 2):
            serial = self.identities[first].get("serial")
            if serial and serial == self.identities[second].get("serial"):
                raise DeviceFailed(f"'{first}' and '{second}' are the same unit (serial {serial})")

    def _checks(self) -> list[tuple[str, Awaitable[None]]]:
        return [(name, self.devices[name].verify()) for name in self._verified]

    async def persist(self, names: Iterable[str], step: Callable[[], Awaitable[Any]]) -> Any:
        """The result of a step that uses these devices directly, tried again after each passing fault."""
        while True:
            try:
                result = await step()
            except DeviceFault as fault:
                await self.recover(BenchFault(dict.fromkeys(names, fault)))
            else:
                self._faults_in_a_row = 0
                return result

    async def _connect(self, names: Iterable[str]) -> None:
        async def connect(name: str) -> None:
            identity = await self.devices[name].connect() or {}
            if change := other_unit(self.identities.get(name, {}), identity):
                raise DeviceUnusable(f"it came back as {change}")
            self.identities[name] = identity
            self.health[name] = "ok"

        await self._together({name: connect(name) for name in names})

    async def _close(self) -> None:
        closing = asyncio.ensure_future(_gather([(name, d.close()) for name, d in self.devices.items()]))
        try:
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:  # A stop must not cut the muting short.
                await closing
                raise
        except (BenchFault, DeviceFailed) as error:
            raise DeviceFailed(
                f"{error}\nIt may not have been left safe: check it, or run 'hil safe'."
            ) from None

    async def _together(self, calls: Mapping[str, Awaitable[Any]]) -> None:
        if not self.simulated:
            await _gather(list(calls.items()))
            return
        # Simulated calls never wait, and tasks would cost more than they do.
        errors = {}
        for name, call in calls.items():
            try:
                await call
            except Exception as error:
                errors[name] = error
        if errors:
            raise _failure(errors)


async def _gather(calls: list[tuple[str, Awaitable[Any]]]) -> list[Any]:
    """Every call runs to its end, so that one failure neither hides another nor leaves a call in flight."""
    results = await asyncio.gather(*(call for _, call in calls), return_exceptions=True)
    named = zip(calls, results, strict=True)
    if errors := {name: result for (name, _), result in named if isinstance(result, BaseException)}:
        raise _failure(errors)
    return results


def _failure(errors: Mapping[str, BaseException]) -> Exception:
    faults = {name: error for name, error in errors.items() if isinstance(error, DeviceFault)}
    if len(faults) == len(errors):
        return BenchFault(faults)
    return DeviceFailed(
        "\n".join(
            f"{name}: {error if isinstance(error, DeviceFault | DeviceUnusable) else describe(error)}"
            for name, error in errors.items()
        )
    )
