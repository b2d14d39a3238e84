"""Capabilities of a device that is heard through the run's broker, such as a UE."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from hil.drivers.capabilities import PendingReading, Reading


@dataclass(slots=True)
class PartialReading(PendingReading):
    """A pending reading that can say, when its wait ends, what did arrive and why that is no reward."""

    so_far: Callable[[], Reading]


class ReportChannel(Protocol):
    """A remote device's way to the broker and to the run's record."""

    def ping(self, sender: str, payload: bytes) -> None:
        """Send it now or not at all."""

    def record(self, kind: str, fields: Mapping[str, Any]) -> None: ...

    def recorded(self) -> Iterable[Mapping[str, Any]]:
        """The run's events so far, from before a resume too."""


@runtime_checkable
class Remote(Protocol):
    measures: bool  # Set by the bench. If not, it only tells where it is.
    post: ReportChannel | None  # Set by the run, before `connect`.

    @property
    def senders(self) -> Sequence[str]:
        """The ids in the topics that it listens to."""

    def listening(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Inside, `receive` may be called. By its end all that was received is on record."""

    def receive(self, sender: str, leaf: str, payload: bytes, retained: bool) -> None: ...

    def begin_tti(self, keys: Mapping[str, Any], slot_left_s: float | None) -> None:
        """Name the TTI that the next measurement belongs to. With no `policy` in `keys`, it is a probe."""

    async def measure(self, vouch: Callable[[], Awaitable[object]] | None = None) -> PendingReading:
        """`vouch` is awaited once the arm has been held long enough, and raises unless it is still in force."""

    def end_trial(self) -> None:
        """Nobody waits any more for the readings that are pending."""

    def position(self) -> Mapping[str, float]:
        """`lat` and `lon`, or nothing without a fresh fix."""

    def health(self) -> Mapping[str, Mapping[str, Any]]:
        """By sender, each with a `state`. Called from another thread."""
