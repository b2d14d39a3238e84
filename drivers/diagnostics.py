"""The findings of `hil doctor`, and how a driver brings checks of its own."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from hil.drivers.preparation import BenchAccess

Result = TypeVar("Result")
Status: TypeAlias = Literal["ok", "warning", "fault", "not-checked"]


@dataclass(frozen=True)
class Finding:
    """The outcome of one check, of one device or, if that is None, of the whole bench."""

    check: str
    device: str | None
    status: Status
    message: str
    remedy: str | None = None
    figures: dict[str, Any] = field(default_factory=dict)  # What was measured, with units in the keys.


@dataclass
class Diagnosis:
    """All the findings on one bench, in the order of the checks."""

    bench: str
    findings: list[Finding] = field(default_factory=list)

    @property
    def faults(self) -> list[Finding]:
        """The findings with which a run would fail, or give wrong numbers."""
        return self.having("fault")

    @property
    def healthy(self) -> bool:
        """Whether there is no fault. Warnings, and checks that were not made, do not count."""
        return not self.faults

    def having(self, status: Status) -> list[Finding]:
        """The findings with this status."""
        return [finding for finding in self.findings if finding.status == status]

    def find(self, check: str, device: str | None = None) -> Finding:
        """The finding of one check. Name the device if several have it."""
        for finding in self.findings:
            if finding.check == check and device in (None, finding.device):
                return finding
        raise KeyError(check)

    def as_dict(self) -> dict[str, Any]:
        """What `hil doctor --json` prints."""
        return {"format_version": 1, "healthy": self.healthy, **asdict(self)}


@dataclass(frozen=True)
class Check:
    """Files a check's finding. Keyword arguments become its `figures`."""

    diagnosis: Diagnosis
    name: str
    device: str | None = None

    def ok(self, message: str, **figures: Any) -> None:
        """The check passed."""
        self._file("ok", message, None, figures)

    def warn(self, message: str, remedy: str, **figures: Any) -> None:
        """Rewards are right, but something could be better."""
        self._file("warning", message, remedy, figures)

    def fail(self, message: str, remedy: str, **figures: Any) -> None:
        """A run would fail, or give wrong numbers."""
        self._file("fault", message, remedy, figures)

    def skip(self, reason: str) -> None:
        """The check could not be made."""
        self._file("not-checked", reason, None, {})

    def _file(self, status: Status, message: str, remedy: str | None, figures: dict[str, Any]) -> None:
        self.diagnosis.findings.append(Finding(self.name, self.device, status, message, remedy, figures))


class CannotCheck(Exception):
    """A check cannot be made. The message says why."""


class DeviceChecks(Protocol):
    """What the doctor gives a driver's own checks. Each finding is filed under that device's name."""

    identity: Mapping[str, Any]  # What its `connect` returned; empty if that failed.
    bench: BenchAccess  # For use within `retry`, in a check that is deferred.

    @property
    def failure(self) -> BaseException | None:
        """What its `connect` raised, or a `CannotCheck` if it was not tried. None while it works."""

    def checking(self, name: str) -> contextlib.AbstractContextManager[Check]:
        """One check. If the block raises `CannotCheck` it is reported as not made; any other error is a fault."""

    async def retry(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """Run a step on the device, again after each passing fault. Raises `CannotCheck` if it is out of use."""

    def leave_out(self, reason: str) -> None:
        """Take the device out of use, so that later checks which need it are not made."""

    def defer(self, name: str, run: Callable[[Check], Awaitable[None]]) -> None:
        """Make a check later, with the calibration in force, if this device, the meter and every control work."""


@runtime_checkable
class SelfChecking(Protocol):
    """A driver that brings checks of its own to `hil doctor`."""

    async def run_checks(self, checks: DeviceChecks) -> None:
        """Called once the bench has tried to connect, whether or not this device did.

        If it files no finding named `connection`, the doctor files a general one.
        """


@runtime_checkable
class LibraryUser(Protocol):
    """A driver that needs a library which pip does not install."""

    def load_libraries(self) -> str:
        """Load them, and return their names and versions. Raises `DeviceUnusable`, with a `remedy`."""
