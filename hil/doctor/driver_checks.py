"""Runs the checks that drivers bring: of their libraries, their connections, and whatever else they know."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from hil.bench.failures import explain
from hil.doctor.session import DiagnosticSession
from hil.drivers import DeviceUnusable
from hil.drivers.diagnostics import CannotCheck, Check, LibraryUser, SelfChecking

Result = TypeVar("Result")
_SHOWN_IDENTITY = ("model", "serial", "firmware")


class DriverChecks:
    """The doctor's side of `hil.drivers.diagnostics.DeviceChecks`, for one device."""

    def __init__(self, session: DiagnosticSession, name: str) -> None:
        self.bench, self.identity = session.bench, session.bench.identities[name]
        self._session, self._name = session, name
        self._deferred: list[tuple[str, Callable[[Check], Awaitable[None]]]] = []

    @property
    def failure(self) -> BaseException | None:
        """Why the device is out of use; None while it works."""
        return self.bench.left_out.get(self._name)

    @contextlib.contextmanager
    def checking(self, name: str) -> Iterator[Check]:
        """One check of this device. Whatever the driver raises in it becomes a finding."""
        try:
            with self._session.checking(name, self._name) as check:
                yield check
        except Exception as error:
            problem, remedy = _problem_and_remedy(
                error, "check the device, and then its driver's 'run_checks'"
            )
            check.fail(f"the driver's check failed: {problem}", remedy)

    async def retry(self, step: Callable[[], Awaitable[Result]]) -> Result:
        """Run a step on this device, again after each passing fault."""
        return await self._session.retry(step, self._name)

    def leave_out(self, reason: str) -> None:
        """Take this device out of use."""
        self.bench.leave_out(self._name, CannotCheck(reason))

    def defer(self, name: str, run: Callable[[Check], Awaitable[None]]) -> None:
        """Keep a check for `run_deferred`."""
        self._deferred.append((name, run))

    async def run(self) -> None:
        """Make the driver's own checks, and the general one of its connection if it has none."""
        device, failure, findings = (
            self.bench.devices[self._name],
            self.failure,
            self._session.diagnosis.findings,
        )
        if isinstance(device, SelfChecking):
            with self.checking("driver checks"):
                await device.run_checks(self)
        else:
            from hil.doctor.connections import check_connection

            await check_connection(self._session, self._name)
        if any((finding.check, finding.device) == ("connection", self._name) for finding in findings):
            return
        check = self._session.check("connection", self._name)
        if failure is None:
            shown = [f"{key} {self.identity[key]}" for key in _SHOWN_IDENTITY if self.identity.get(key)]
            check.ok(", ".join(["it answers", *shown]))
        elif isinstance(failure, CannotCheck):
            check.skip(str(failure))
        elif isinstance(failure, ImportError):
            check.fail(f"its driver lacks a library: {failure}", "install it")
        else:
            check.fail(
                *_problem_and_remedy(failure, "check its power, its cable and its settings in the bench file")
            )

    async def run_deferred(self) -> None:
        """Make the checks that need the whole bench."""
        for name, run in self._deferred:
            with self.checking(name) as check:
                self._session.need(self._session.meter, *self._session.controls, self._name)
                await run(check)


async def check_devices(session: DiagnosticSession) -> list[DriverChecks]:
    """Check all devices at once, and list the findings device by device, each one's connection first."""
    names, findings = list(session.devices), session.diagnosis.findings
    drivers, first = [DriverChecks(session, name) for name in names], len(findings)
    await asyncio.gather(*(driver.run() for driver in drivers))
    findings[first:] = sorted(
        findings[first:], key=lambda f: (names.index(f.device or ""), f.check != "connection")
    )
    return drivers


def check_libraries(session: DiagnosticSession) -> None:
    """Load the libraries that pip does not install. A device whose libraries fail is not connected."""
    loaded, problems = [], []
    for name, device in session.devices.items():
        try:
            if isinstance(device, LibraryUser):
                loaded.append(str(device.load_libraries()))
        except Exception as error:
            problems.append(_problem_and_remedy(error, "install what its driver needs"))
            session.bench.leave_out(name, CannotCheck("needs the libraries"))
    for problem, remedy in dict.fromkeys(problems):
        session.check("libraries").fail(problem, remedy)
    if not problems:
        session.check("libraries").ok(", ".join(dict.fromkeys(loaded)) or "every driver loads")


def _problem_and_remedy(error: BaseException, general_remedy: str) -> tuple[str, str]:
    if isinstance(error, DeviceUnusable):
        return error.problem, error.remedy or general_remedy
    return explain(error), general_remedy
