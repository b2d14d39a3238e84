"""What the doctor's checks share: the bench, the diagnosis so far, and a way to read that survives faults."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from hil.bench.arms import as_bench_arm, sample_arms
from hil.bench.bench import VIRTUAL_TTI_MS, Bench
from hil.bench.failures import BenchFailure, BenchFault, explain
from hil.calibration.power import finished_reading
from hil.calibration.procedure import CalibrationFailed
from hil.drivers import Arm, ArmSet, Reading
from hil.drivers.diagnostics import CannotCheck, Check, Diagnosis
from hil.engine.step_recorder import usable

Result = TypeVar("Result")
_ATTEMPTS = 4  # At one step, before the device that fails it is left out.
_RECONNECT_S = 5.0  # Shorter than a run's wait, since somebody is watching.
_SEED = 1


class DiagnosticSession:
    """A bench under test. A device that fails is left out, and the checks of the others carry on."""

    def __init__(self, bench: Bench) -> None:
        bench.reconnect_s = min(bench.reconnect_s, _RECONNECT_S)
        self.bench, self.devices, self.meter = bench, bench.devices, bench.meter_name
        self.diagnosis = Diagnosis(bench.file.name)
        self.controls: dict[str, ArmSet] = dict(zip(bench.controls, bench.arms.sets, strict=True))
        # Each control's arm, which stays in force while another control is varied.
        self.arms = {name: sample_arms(arms, 2)[0] for name, arms in self.controls.items()}
        self.ranked: dict[str, list[Arm]] = {}  # Its surveyed arms that gave a reward, strongest first.
        self.arms_tried: dict[str, int] = {}  # In that survey.
        self.has_signal = False
        self.passing_faults: list[BenchFault] = []
        # Allowances for faults already found, so that these do not spoil the checks that follow.
        self.extra_settle_s = 0.0
        self.stale_readings = 0
        self._applies_arms = False
        self._tti = 0

    def check(self, name: str, device: str | None = None) -> Check:
        """A check whose finding goes into this diagnosis."""
        return Check(self.diagnosis, name, device)

    @contextlib.contextmanager
    def checking(self, name: str, device: str | None = None) -> Iterator[Check]:
        """As `check`, but one that cannot be finished is reported as not made."""
        check = self.check(name, device)
        try:
            yield check
        except (CannotCheck, CalibrationFailed) as reason:
            check.skip(str(reason))

    def works(self, name: str) -> bool:
        """Whether the device is still in use."""
        return name not in self.bench.left_out

    def need(self, *names: str) -> None:
        """Raise `CannotCheck` unless all these devices work."""
        if absent := [name for name in dict.fromkeys(names) if not self.works(name)]:
            raise CannotCheck(f"needs {' and '.join(map(repr, map(str, absent)))}")

    def need_signal(self, *names: str) -> None:
        """Raise `CannotCheck` unless these devices work, and the meter reads a signal at once."""
        self.need(self.meter, *names)
        if self.meter == self.bench.remote_name:
            raise CannotCheck("with a UE, see 'lag'")
        if not self.has_signal:
            raise CannotCheck("needs a signal")

    def begin(self) -> None:
        """Start a simulated bench's trial. From now on, the arms are applied again after each reconnection."""
        self._applies_arms = True
        if self.bench.simulated:
            self.bench.simulated.begin_trial(_SEED, 0, VIRTUAL_TTI_MS / 1e3)

    def advance_clock(self) -> None:
        """Go to the next TTI. A virtual clock otherwise stands still, so that arms are compared in one channel."""
        if simulated := self.bench.simulated:
            self._tti += 1
            simulated.seek(self._tti % (simulated.available_ttis or self._tti + 1))

    async def retry(self, step: Callable[[], Awaitable[Result]], device: str | None = None) -> Result:
        """`Bench.retry` for a step that may also call `device`, by default the meter, directly.

        A device that keeps failing is left out. If the step needs it, this raises `CannotCheck`.
        """
        name, faults = device or self.meter, 0

        def count(fault: BenchFault) -> None:
            nonlocal faults
            faults += 1
            if faults % _ATTEMPTS == 0:
                raise BenchFailure(fault.faults)
            self.passing_faults.append(fault)

        async def attempt() -> Result:
            if faults and self._applies_arms:
                with contextlib.suppress(BenchFault):  # The step meets it again.
                    await self.bench.apply(as_bench_arm(self.arms.values()))
            return await step()

        while True:
            self.need(name)
            try:
                return await self.bench.retry(attempt, [name], count)
            except (CannotCheck, CalibrationFailed):
                raise
            except Exception as error:
                errors = error.errors if isinstance(error, BenchFailure) else {name: error}
            if not any(map(self.works, errors)):
                self.need(*errors)
            for failed in filter(self.works, errors):
                self.bench.leave_out(failed, errors[failed])
                message = f"it connects, but then fails: {explain(errors[failed])}"
                self.check("exchanges", failed).fail(message, "check its power, its cable and its settings")

    async def read(self, control: str | None = None, arm: Arm = 0) -> Reading:
        """One step as a run makes it, with `control` at `arm`, and with the allowances for faults."""
        arms = self.arms | ({control: arm} if control else {})

        async def exchange() -> Reading:
            await self.bench.apply(as_bench_arm(arms.values()))
            await asyncio.sleep(self.extra_settle_s)
            for _ in range(self.stale_readings):
                await self.bench.meter.measure()
            return await finished_reading(self.bench)

        reading = usable(await self.retry(exchange))
        if control:
            self.need(control)
        if reading.reward_db is None:
            self.advance_clock()
        return reading
