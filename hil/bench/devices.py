"""Connects, closes and mutes a bench's devices together, and keeps track of those that fail."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping
from typing import Any

from hil.bench.failures import BenchFailure, bench_error
from hil.drivers import DeviceFault, DeviceUnusable, Parking, Transmitter
from hil.drivers.identity import other_unit
from hil.errors import DeviceFailed

MAY_BE_UNSAFE = "It may not have been left safe: check it, or run 'hil safe'."
Calls = list[tuple[str, Awaitable[Any]]]  # Each with the name of its device.


class DeviceSet:
    """The part of a `Bench` that needs no controls and no meter, so that a broken bench can still be muted."""

    def __init__(self, devices: dict[str, Any]) -> None:
        self.devices = devices
        self.identities: dict[str, Mapping[str, Any]] = {}  # What each `connect` returned.
        self.health = dict.fromkeys(devices, "not connected")
        self.left_out: dict[str, BaseException] = {}  # Why each of these is out of use.

    def leave_out(self, name: str, cause: BaseException) -> None:
        """Go on without this device. From now on it is only closed."""
        self.left_out[name] = cause
        self.identities.setdefault(name, {})

    @contextlib.asynccontextmanager
    async def connected(self, partial: bool = False) -> AsyncIterator[None]:
        """Connect all devices together, and leave each one safe however the block ends.

        If any does not connect, this raises `BenchFailure`, or with `partial` leaves that device out.
        """
        try:
            errors = await self._connect(self.devices)
            if partial or not errors:
                errors |= self._duplicate_radios()
            if errors and not partial:
                raise BenchFailure(errors)
            for name, error in errors.items():
                self.leave_out(name, error)
            yield
            if errors := await _errors([(name, device.park()) for name, device in self._in_use(Parking)]):
                raise BenchFailure(errors)
        except BaseException as error:
            try:
                await self._close()
            except DeviceFailed as unsafe:
                if isinstance(error, DeviceFailed):
                    raise DeviceFailed(f"{error}\n{unsafe}") from None
                raise
            raise
        await self._close()

    async def make_safe(self) -> dict[str, BaseException]:
        """Mute every transmitter, with no need to connect first. Returns the error of each that failed."""
        transmitters = [name for name, device in self.devices.items() if isinstance(device, Transmitter)]

        async def mute(name: str) -> None:  # So that a wrong signature fails this device alone.
            await self.devices[name].make_safe()

        return await _errors([(name, mute(name)) for name in transmitters])

    def _in_use(self, capability: type) -> list[tuple[str, Any]]:
        return [
            (n, d) for n, d in self.devices.items() if isinstance(d, capability) and n not in self.left_out
        ]

    def _duplicate_radios(self) -> dict[str, BaseException]:
        """A Pluto has both a network and a USB address, and locks go by address."""
        serials = [
            (name, self.identities.get(name, {}).get("serial")) for name, _ in self._in_use(Transmitter)
        ]
        return {
            second: DeviceUnusable(f"'{first}' and '{second}' are the same unit (serial {serial})")
            for (first, serial), (second, other) in itertools.combinations(serials, 2)
            if serial and serial == other
        }

    async def _connect(self, names: Iterable[str]) -> dict[str, BaseException]:
        """Returns the error of each device that failed."""

        async def connect(name: str) -> None:
            identity = await self.devices[name].connect() or {}
            if change := other_unit(self.identities.get(name, {}), identity):
                raise DeviceUnusable(f"it came back as {change}")
            self.identities[name] = identity
            self.health[name] = "ok"

        return await _errors([(name, connect(name)) for name in names if name not in self.left_out])

    async def _close(self) -> None:
        async def close(name: str) -> None:
            try:
                await self.devices[name].close()
            except Exception as error:
                # A driver that stumbles over a link it never had is no second fault.
                never_had = name in self.left_out and self.health[name] == "not connected"
                if isinstance(error, DeviceFault) or not never_had:
                    raise

        closing = asyncio.ensure_future(_errors([(name, close(name)) for name in self.devices]))
        try:
            await asyncio.shield(closing)
        finally:  # A stop must not cut the muting short.
            if errors := await closing:
                raise BenchFailure(errors, MAY_BE_UNSAFE) from None


async def gather(calls: Calls) -> list[Any]:
    """The calls' results. Each runs to its end, so that no failure hides another or leaves a call in flight."""
    results = await asyncio.gather(*(call for _, call in calls), return_exceptions=True)
    if errors := _errors_among(calls, results):
        raise bench_error(errors)
    return results


async def _errors(calls: Calls) -> dict[str, BaseException]:
    """As `gather`, but returns what the calls raised."""
    return _errors_among(calls, await asyncio.gather(*(call for _, call in calls), return_exceptions=True))


def _errors_among(calls: Calls, results: list[Any]) -> dict[str, BaseException]:
    named = zip(calls, results, strict=True)
    return {name: result for (name, _), result in named if isinstance(result, BaseException)}
