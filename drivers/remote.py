"""Capabilities of a device that reports through the run's broker, such as a UE."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from hil.drivers.capabilities import PendingReading


class ReportChannel(Protocol):
    """A remote device's link to the MQTT broker and to the run's record."""

    def ping(self, ue: str, payload: bytes) -> None:
        """Send a ping now or not at all, since a delayed one would spoil the round trip."""

    def record(self, kind: str, fields: Mapping[str, Any]) -> None:
        """Write an event to the run's record."""

    def recorded(self) -> Iterable[Mapping[str, Any]]:
        """The run's events so far, from before a resume too."""


@runtime_checkable
class Remote(Protocol):
    """A device whose measurements arrive as messages, late and in any order.

    A run calls `connect`, enters `listening`, and then for each TTI calls `begin_tti`, applies the arm and calls
    `measure`. `receive` may come at any time in between, and `end_trial` follows a trial's last TTI.
    """

    measures: bool  # Whether it is the bench's meter. If False, it gives only its position.
    report_channel: ReportChannel | None  # Set by the run, before `connect`.

    @property
    def ue_ids(self) -> Sequence[str]:
        """The ids in the topics that it listens to."""

    def listening(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Inside, `receive` may be called. By its end all that was received is on record."""

    def receive(self, ue: str, kind: str, payload: bytes, retained: bool) -> None:
        """Take a message of the `kind` `report` or `pong`. Never raises."""

    def begin_tti(self, keys: Mapping[str, Any], slot_left_s: float | None) -> None:
        """Name the TTI that the next measurement belongs to. `keys` has no `policy` in a guard or a sweep."""

    async def measure(self, verify: Callable[[], Awaitable[object]] | None = None) -> PendingReading:
        """`verify` is awaited once the arm has been held long enough, and raises unless it is still in force."""

    def end_trial(self) -> None:
        """Stop attributing reports to the steps so far."""

    def position(self) -> Mapping[str, float]:
        """`lat` and `lon`, or nothing without a fresh fix."""

    def health(self) -> Mapping[str, Mapping[str, Any]]:
        """By id, each with a `state`. Called from another thread."""
