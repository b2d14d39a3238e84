"""Checks of an array's elements: which receiver each reaches, whether it responds, and how well they add up."""

import contextlib

import numpy as np

from hil.calibration.array import residuals, steering_deg
from hil.calibration.elements import ElementFit, ElementProbe, SilentReceiver, describe_cabling
from hil.calibration.file import Calibration
from hil.calibration.power import finished_reading, power_db
from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.doctor.receiver import ReceiverChecks
from hil.doctor.session import DiagnosticSession
from hil.drivers import Arm, Reading
from hil.drivers.diagnostics import CannotCheck, Check
from hil.drivers.instruments import Correction, PhasedArray, Surface

MOST_BATCHES = 5  # Of captures for one fit, where the signal is noisy.
MOST_ERROR_DEG = 8.0
# What the beam may lose. Away from where the source stood for the calibration, echoes alone cost more.
POOR_FIT_DB, BAD_FIT_DB, BAD_FIT_ELSEWHERE_DB = 0.3, 0.8, 2.0
SAME_PLACE_DEG = 5.0
AZIMUTHS_DEG = np.linspace(-90, 90, 721)
OTHER_PATTERNS = 3  # Of a surface, under which an element must stay weak to be called dead.
LEAST_DROP_DB = 3.0  # With every element off. A spur does not drop at all.
_TOO_WEAK = "needs a stronger or steadier signal"
_RECALIBRATE = "run 'hil calibrate', with the source in clear view"


class ArrayChecks(ReceiverChecks):
    """A receiver's checks, and then those of its elements, which the check of the cables measures."""

    radio: PhasedArray

    def __init__(
        self, session: DiagnosticSession, radio: PhasedArray, calibration: Calibration | None
    ) -> None:
        super().__init__(session, radio)
        self._calibration = calibration
        self._correction = calibration.array_correction(radio.layout) if calibration else Correction()
        self._fit: ElementFit | None = None
        self._unfitted = "needs a signal"
        self.checks["cables"] = self._check_cables
        self.checks["elements"] = self._check_elements
        self.checks["calibration fit"] = self._check_fit

    async def restore(self) -> None:
        await super().restore()
        codes = self._correction.gain_codes(self.radio.layout)
        await self.session.retry(lambda: self.radio.set_elements(self._correction.phase_deg, codes))

    async def detections(self) -> list[Reading]:
        """A spur ignores the elements, and does not count."""
        found = await super().detections()
        if not found or self.radio.signal.self_transmitted:
            return found  # A transmitter's own leak may outweigh the path.

        async def read_with_elements_off() -> Reading:
            await self.radio.set_elements(0.0, 0)
            return await finished_reading(self.radio)

        left_db = power_db(await self.session.retry(read_with_elements_off)) or 0.0
        await self.restore()
        strongest_db = max(power_db(reading) or 0.0 for reading in found)
        return found if left_db < strongest_db - LEAST_DROP_DB else []

    async def _check_cables(self, check: Check) -> None:
        """Whether each group of elements reaches its own receiver."""
        session = self.session
        session.need(session.meter)
        try:
            self._fit = await self._measure(Correction()) if session.has_signal else None
        except SilentReceiver as error:
            self._unfitted = "needs both receive cables"
            return check.fail(error.problem, error.remedy or "")
        except CalibrationFailed:
            self._unfitted = _TOO_WEAK
        verdicts = {"swapped" if self._fit.swapped else "straight"} if self._fit else set()
        if session.diagnosis.find("stale captures").status != "fault":
            # A driver's own test as it connects is coarser, but needs less signal.
            verdicts.add(session.bench.identities[session.meter].get("cables", "unknown"))
        verdicts.discard("unknown")
        if len(verdicts) > 1:
            self._fit, self._unfitted = None, _TOO_WEAK
        if verdicts == {"swapped"}:
            message = f"the receive cables are swapped: {describe_cabling(self.radio.layout, swapped=True)}"
            return check.fail(message, "exchange the two cables at the receiver")
        if verdicts == {"straight"}:
            return check.ok(describe_cabling(self.radio.layout))
        raise CannotCheck(self._unfitted)

    async def _check_elements(self, check: Check) -> None:
        """Name each dead element."""
        fit = self._fitted()
        levels_db = np.round(20 * np.log10(np.maximum(np.abs(fit.responses) / fit.strongest, 1e-3)), 1)
        figures = {"levels_db": levels_db.tolist(), "receivers": (fit.receivers + 1).tolist()}
        dead, alive = fit.surely_dead, fit.alive
        # A surface's wave and the direct one can cancel at an element, but not under every pattern.
        for name, ranked in self.session.ranked.items():
            for arm in ranked[1 : 1 + OTHER_PATTERNS] if name != self.session.meter else ():
                if not alive.all():
                    with contextlib.suppress(CalibrationFailed):
                        other = await self._measure(Correction(), name, arm)
                        dead, alive = dead & ~other.alive, alive | other.alive
        named = ", ".join(f"element {index + 1} is dead" for index in np.flatnonzero(dead))
        if (dead & np.not_equal(self._correction.gain, 0)).any():
            remedy = "move the source to rule out an echo, then look for damage; 'hil calibrate' turns it off"
            check.fail(named, remedy, **figures)
        elif dead.any():
            check.warn(f"{named}, as the calibration knows", "repair the board", **figures)
        elif not alive.all():
            raise CannotCheck("one is weak, and it takes a stronger signal to tell whether it works")
        else:
            check.ok(f"all {len(dead)} respond, within {-levels_db.min():.1f} dB", **figures)

    async def _check_fit(self, check: Check) -> None:
        """The source's direction is unknown, so only what no direction explains counts as error."""
        fit, calibration = self._fitted(), self._calibration
        if not (calibration and calibration.gain):
            raise CannotCheck("needs a calibration of the array in force")
        if fit.swapped:
            raise CannotCheck("needs the cables as they should be")
        try:
            left = await self._measure(self._correction)
        except CalibrationFailed:
            raise CannotCheck(_TOO_WEAK) from None
        used = fit.alive & (np.array(self._correction.gain) > 0)
        steered = left.responses * np.exp(1j * np.radians(steering_deg(self.radio.positions, AZIMUTHS_DEG)))
        best = int(np.abs(steered[:, used].sum(axis=1)).argmax())
        figures = residuals(steered[best, used]) | {"source_azimuth_deg": float(AZIMUTHS_DEG[best])}
        errors = (
            "{phase_rms_deg:.1f} degrees and {gain_rms_db:.1f} dB rms are left, and the beam loses "
            "{beam_loss_db:.2f} dB, if the source is at {source_azimuth_deg:g} degrees"
        ).format(**figures)
        calibrated_at_deg = calibration.array.source_azimuth_deg if calibration.array else 0
        moved = abs(AZIMUTHS_DEG[best] - calibrated_at_deg) > SAME_PLACE_DEG
        # A surface adds a second wave on purpose, so the array cannot be blamed for sure.
        has_surface = any(isinstance(device, Surface) for device in self.session.devices.values())
        if not has_surface and figures["beam_loss_db"] > (BAD_FIT_ELSEWHERE_DB if moved else BAD_FIT_DB):
            check.fail(f"the calibration does not fit the array: {errors}", _RECALIBRATE, **figures)
        elif figures["beam_loss_db"] > POOR_FIT_DB:
            remedy = f"clear away what may reflect, or {_RECALIBRATE}"
            check.warn(f"the calibration fits poorly: {errors}", remedy, **figures)
        else:
            check.ok(errors, **figures)

    def _fitted(self) -> ElementFit:
        self.session.need(self.session.meter)
        if self._fit is None:
            raise CannotCheck(self._unfitted)
        return self._fit

    async def _measure(self, correction: Correction, control: str | None = None, arm: Arm = 0) -> ElementFit:
        """With a surface or a stage where the signal is strongest, unless `control` is to be at `arm`."""
        await self.session.read(control, arm)
        probe = ElementProbe(self.radio, Procedure(self.session.retry))
        probe.rx_gain_db = self.gain_db
        try:
            fit = await probe.measure(correction, MOST_BATCHES)
        except CalibrationFailed:
            await self.restore()
            raise
        await self.restore()
        if fit.error_deg > MOST_ERROR_DEG:  # A leak or a spur alone can be fitted, to elements made of noise.
            raise CalibrationFailed(_TOO_WEAK)
        return fit
