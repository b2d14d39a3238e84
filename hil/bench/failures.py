"""Calls on several devices at once, and the errors that say by name which of them failed and why."""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any

from hil.drivers import DeviceFault, DeviceUnusable
from hil.drivers.diagnostics import CannotCheck
from hil.errors import DeviceFailed, HilError, describe

MAY_BE_UNSAFE = "It may not have been left safe: check it, or run 'hil safe'."
Calls = list[tuple[str, Awaitable[Any]]]  # Each with the name of its device.


class BenchFault(Exception):
    """The faults of one exchange, by device. Reconnecting may mend them."""

    def __init__(self, faults: Mapping[str, DeviceFault]) -> None:
        super().__init__(_by_device(faults))
        self.faults = faults
        self.status = next(iter(faults.values())).status


class BenchFailure(DeviceFailed):
    """Devices that have failed for good. `note` is a last line of the message, such as what to do."""

    def __init__(self, errors: Mapping[str, BaseException], note: str | None = None) -> None:
        self.errors, self.problem = errors, _by_device(errors)
        super().__init__(f"{self.problem}\n{note}" if note else self.problem)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeviceFailed, self.args  # A driver's own error may not survive the trip from a worker.


def bench_error(errors: Mapping[str, BaseException]) -> BenchFault | BenchFailure:
    """A fault if reconnecting may mend every one of these errors, and otherwise a failure."""
    faults = {name: error for name, error in errors.items() if isinstance(error, DeviceFault)}
    return BenchFault(faults) if len(faults) == len(errors) else BenchFailure(errors)


async def gather(calls: Calls) -> list[Any]:
    """The calls' results. Each runs to its end, so that no failure hides another or leaves a call in flight."""
    results = await asyncio.gather(*(call for _, call in calls), return_exceptions=True)
    named = zip(calls, results, strict=True)
    if errors := {name: result for (name, _), result in named if isinstance(result, BaseException)}:
        raise bench_error(errors)
    return results


async def errors_of(calls: Calls) -> dict[str, BaseException]:
    """As `gather`, but returns what the calls raised."""
    try:
        await gather(calls)
    except (BenchFault, BenchFailure) as failed:
        return dict(failed.faults if isinstance(failed, BenchFault) else failed.errors)
    return {}


def explain(error: BaseException) -> str:
    """The error's message, with its type and place as well if it was not written for the user."""
    is_ours = isinstance(error, CannotCheck | DeviceFault | DeviceUnusable | HilError)
    return str(error) if is_ours else describe(error)


def _by_device(errors: Mapping[str, BaseException]) -> str:
    return "\n".join(f"{name}: {explain(error)}" for name, error in errors.items())
