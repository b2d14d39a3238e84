"""Lets a meter adapt before a run: a radio finds a gain that does not clip, and a UE its reports' delay."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from hil.drivers.capabilities import PendingReading, Reading


class BenchAccess(Protocol):
    """What a meter may do with its connected bench. With two controlled devices, an arm is a pair."""

    def sample_arms(self, count: int) -> list[Any]:
        """Up to `count` arms in a fixed random order; all of them if the bench has no more."""

    async def apply(self, arm: Any) -> None:
        """Put the arm in force, and wait until it has settled."""

    async def measure(self) -> Reading | PendingReading:
        """Read the bench's meter under the arm in force."""


@runtime_checkable
class Preparing(Protocol):
    """A meter that adapts to its bench before a run."""

    async def prepare(self, bench: BenchAccess, earlier: Mapping[str, Any] | None) -> Mapping[str, Any]:
        """Measure and adopt what the run needs, and return it as JSON fields of the event `prepared`.

        `earlier` is what this condition's last call returned, on a resume. After a fault the call is made again.
        """
