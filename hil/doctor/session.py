"""A bench under examination. A device that fails is left out, and the others carry on."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

from hil.bench.arms import sample_arms
from hil.bench.bench import Bench, BenchFault
from hil.bench.timing import as_bench_arm
from hil.calibration.power import finished_reading
from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers import Arm, ArmSet, DeviceFault, DeviceUnusable, Metric, Parking, PendingReading, Reading
from hil.drivers.diagnostics import CannotCheck, Check, Diagnosis
from hil.drivers.settings import choose
from hil.engine.step_recorder import usable
from hil.errors import DeviceFailed, HilError, describe

Result = TypeVar("Result")
_ATTEMPTS = 4
_RECONNECT_S = 5.0
_SEED = 1
_VIRTUAL_TTI_S = 1e-3


def in_words(error: Exception) -> str:
    is_ours = isinstance(error, CannotCheck | DeviceFault | DeviceUnusable | HilError)
    return str(error) if is_ours else describe(error)


class Patient:
    """Takes a device's place on the bench. Once it has a `failure`, it is only ever closed.

    The failure is `CannotCheck` if the device is not to be tried at all.
    """

    def __init__(self, device: Any) -> None:
        self.device = device
        self.failure: Exception | None = None
        self.settle_s: float = getattr(device, "settle_s", 0.0)
        self._has_connected = False

    async def connect(self) -> Mapping[str, Any]:
        if self.failure:
            return {}
        try:
            identity: Mapping[str, Any] = await self.device.connect()
        except Exception as error:
            if self._has_connected:
                raise
            self.failure = error
            return {}
        self._has_connected, self.settle_s = True, getattr(self.device, "settle_s", 0.0)
        return identity

    async def close(self) -> None:
        try:
            await self.device.close()
        except Exception as error:
            # A driver that stumbles over a link it never had is no second fault.
            if self._has_connected or isinstance(error, DeviceFault):
                raise

    async def park(self) -> None:
        if not self.failure and isinstance(self.device, Parking):
            await self.device.park()

    async def apply(self, arm: Arm) -> None:
        if not self.failure:
            await self.device.apply(arm)

    async def verify(self) -> None:
        if not self.failure:
            await self.device.verify()


class DiagnosticSession:
    """`arms` holds each control's arm, which stays in force while another control is varied."""

    def __init__(self, bench: Bench, diagnosis: Diagnosis) -> None:
        self.bench, self.diagnosis = bench, diagnosis
        self.devices = bench.devices
        self.patients = {name: Patient(device) for name, device in self.devices.items()}
        bench.devices = dict(self.patients)
        bench.file = bench.file.model_copy(update={"reconnect_s": min(bench.file.reconnect_s, _RECONNECT_S)})
        self.meter = next(name for name, device in self.devices.items() if device is bench.meter)
        names = [n if n in self.devices else choose(n, self.devices, "device") for n in bench.file.control]
        self.controls: dict[str, ArmSet] = dict(zip(names, bench.arms.sets, strict=True))
        self.arms = {name: sample_arms(arms, 2)[0] for name, arms in self.controls.items()}
        self.passing_faults: list[BenchFault] = []
        # Allowances for faults already found, so that these do not spoil the checks that follow.
        self.extra_settle_s = 0.0
        self.stale_readings = 0
        self._tti = 0

    def check(self, name: str, device: str | None = None) -> Check:
        return Check(self.diagnosis, name, device)

    @contextlib.contextmanager
    def checking(self, name: str, device: str | None = None) -> Iterator[Check]:
        """A check that cannot be finished is reported as not made."""
        check = self.check(name, device)
        try:
            yield check
        except (CannotCheck, CalibrationFailed) as reason:
            check.skip(str(reason))

    def works(self, name: str) -> bool:
        return self.patients[name].failure is None

    def need(self, *names: str) -> None:
        if absent := [name for name in dict.fromkeys(names) if not self.works(name)]:
            raise CannotCheck(f"needs {' and '.join(map(repr, map(str, absent)))}")

    @property
    def procedure(self) -> Procedure:
        return Procedure(self.persist)

    def begin(self) -> None:
        if self.bench.simulated:
            self.bench.simulated.begin_trial(_SEED, 0, _VIRTUAL_TTI_S)

    def tick(self) -> None:
        """A virtual clock otherwise stands still, so that arms are compared in one channel."""
        if simulated := self.bench.simulated:
            self._tti += 1
            simulated.seek(self._tti % (simulated.available_ttis or self._tti + 1))

    async def persist(self, step: Callable[[], Awaitable[Result]], device: str | None = None) -> Result:
        """Try again after a passing fault. `step` may use the bench, and the meter or `device` directly."""
        name, attempts = device or self.meter, 0
        while True:
            self.need(self.meter, name)
            attempts += 1
            try:
                try:
                    return await step()
                except (DeviceFault, BenchFault) as raised:
                    fault = raised if isinstance(raised, BenchFault) else BenchFault({name: raised})
                    if attempts % _ATTEMPTS == 0:
                        raise DeviceFailed(str(fault)) from None
                    self.passing_faults.append(fault)
                    await self.bench.recover(fault)
                    await self._restore_arms()
            except Exception as error:
                self.give_up(error, name)

    def give_up(self, error: Exception, name: str) -> None:
        """Leave out the devices that a bench's error names, or else this one."""
        lines = str(error).splitlines() if isinstance(error, DeviceFailed) else []
        causes = {
            one: line.removeprefix(f"{one}: ")
            for line in lines
            for one in self.devices
            if line.startswith(f"{one}: ") and self.works(one)
        }
        for one, cause in (causes or {name: in_words(error)}).items():
            self.patients[one].failure = error
            self.check("exchanges", one).fail(
                f"it connects, but then fails: {cause}", "check its power, its cable and its settings"
            )

    @property
    def metric(self) -> Metric:
        return self.bench.meter.metric

    async def measure(self) -> Reading | PendingReading:
        """As the bench does, with the allowances made."""
        await asyncio.sleep(self.extra_settle_s)
        for _ in range(self.stale_readings):
            await self.bench.meter.measure()
        return await self.bench.measure()

    async def read(self, control: str | None = None, arm: Arm = 0) -> Reading:
        """One step as a run makes it, with `control` at `arm`."""
        arms = self.arms | ({control: arm} if control else {})

        async def exchange() -> Reading:
            await self.bench.apply(as_bench_arm(list(arms.values())))
            return await finished_reading(self)

        reading = usable(await self.persist(exchange))
        if control:
            self.need(control)
        if reading.reward_db is None:
            self.tick()
        return reading

    async def _restore_arms(self) -> None:
        with contextlib.suppress(BenchFault):  # The next attempt meets it again.
            await self.bench.apply(as_bench_arm(list(self.arms.values())))
