"""Calibrates a Phaser: its receivers' balance, then each element's gain, gain curve and phase."""

import numpy as np
from numpy.typing import ArrayLike

from hil.calibration.elements import ElementFit, ElementProbe
from hil.calibration.file import FORMAT_VERSION, ArrayPart, Calibration, Pattern, receiver_gains, rounded
from hil.calibration.procedure import CalibrationFailed
from hil.drivers.arms import Complexes, Floats, Integers
from hil.drivers.geometry import direction, plane_wave
from hil.drivers.radio.board import PHASE_STEP_DEG
from hil.drivers.radio.correction import ELEMENTS, FULL_GAIN_CODE, Correction
from hil.drivers.radio.phaser import SWAPPED_CABLES

Curves = tuple[tuple[tuple[int, float], ...], ...]

CURVE_CODES = (8, 35, 59, 79, 95, 111)
# With the 16 of the balance and the 48 of the curves, these come to 192.
MOST_CAPTURES = {"gains": 48, "phases": 56, "verification": 24}
MOST_ERROR_DEG = 3.0
MOST_RESIDUALS = {"phase_rms_deg": 6.0, "gain_rms_db": 1.0}
PATTERN_DEG = np.linspace(-60, 60, 25)
_NEAR_CODES = 6
_WEAK_GAIN = 0.35


async def calibrate_array(probe: ElementProbe, source_azimuth_deg: float = 0.0) -> Calibration:
    """The Phaser must be tuned to the source, and carry no correction. It is left with the receivers balanced."""
    procedure = probe.procedure
    receiver_db = await _balance(probe)

    procedure.stage = "gains"
    full = await probe.measure(most=MOST_CAPTURES["gains"])
    alive, amplitudes = full.alive, np.abs(full.responses)
    by_elements = np.where(alive, amplitudes[alive].min() / np.maximum(amplitudes, 1e-12), 0.0)
    correction = Correction(gain=tuple(by_elements), gain_curves=await _gain_curves(probe, full))

    # Gain and phase interact, so both are measured again at the codes that runs will use.
    procedure.stage = "phases"
    working = await probe.measure(correction.gain_codes(), most=MOST_CAPTURES["phases"])
    if working.error_deg > MOST_ERROR_DEG:
        raise CalibrationFailed(
            f"noise leaves the phases uncertain by {working.error_deg:.1f} degrees: "
            "bring the source closer, or raise 'samples'"
        )
    towards_deg = steering_deg(probe.phaser.positions, source_azimuth_deg)
    errors = working.responses * np.exp(1j * np.radians(towards_deg))
    gain = by_elements * receiver_gains(receiver_db)
    array = ArrayPart(
        source_azimuth_deg=source_azimuth_deg,
        receiver_db=receiver_db,
        gain_curves=_through_working_points(correction, np.abs(working.responses) / amplitudes),
        dead_elements=tuple((np.flatnonzero(~alive) + 1).tolist()),
    )
    calibration = Calibration(
        format_version=FORMAT_VERSION,
        phase_deg=rounded(np.angle(errors[alive][0] * errors.conj(), deg=True) * alive, 2),
        gain=rounded(gain / gain.max(), 4),
        array=array,
    )
    return calibration.model_copy(
        update={"array": await _verified(probe, calibration.array_correction(), array)}
    )


def steering_deg(positions: Floats, azimuth_deg: ArrayLike) -> Floats:
    """(..., 8) phases that point a faultless array."""
    return np.asarray(-np.angle(plane_wave(positions - positions[0], direction(azimuth_deg)), deg=True))


def beam_pattern_db(responses: Complexes, positions: Floats, azimuth_deg: Floats) -> Floats:
    """Power as the beam is swept, over what the elements would give all in phase."""
    sums = np.exp(1j * np.radians(steering_deg(positions, azimuth_deg))) @ responses
    return np.asarray(20 * np.log10(np.maximum(np.abs(sums) / np.abs(responses).sum(), 1e-5)))


def residuals(responses: Complexes) -> dict[str, float]:
    """How far responses that should be equal are from it. The beam's loss is in SNR."""
    coherence = abs(responses.sum()) ** 2 / (len(responses) * np.sum(np.abs(responses) ** 2))
    return {
        "phase_rms_deg": round(float(np.angle(responses * responses.sum().conj(), deg=True).std()), 2),
        "gain_rms_db": round(float(np.std(20 * np.log10(np.abs(responses)))), 3),
        "beam_loss_db": round(float(-10 * np.log10(coherence)), 3),
    }


async def _balance(probe: ElementProbe) -> tuple[float, float]:
    """In the whole decibels that the receivers can be set to. The elements make up the rest."""
    probe.procedure.stage = "balance"
    fit = await probe.measure()
    if fit.swapped:
        raise CalibrationFailed(SWAPPED_CABLES)
    first_db, second_db = (
        20 * np.log10(np.abs(fit.responses[fit.alive & (fit.receivers == receiver)])).mean()
        for receiver in (0, 1)
    )
    gap_db = round(second_db - first_db)
    receiver_db = float(max(gap_db, 0)), float(max(-gap_db, 0))
    await probe.correct(Correction(receiver_db=receiver_db))
    return receiver_db


async def _gain_curves(probe: ElementProbe, full: ElementFit) -> Curves:
    """One half steps through the codes, its elements told apart by phase. The other is the reference."""
    probe.procedure.stage = "gain curves"
    in_phase_deg = _settable(-np.angle(full.responses, deg=True))
    turning_deg = 90.0 * np.outer(np.arange(4), np.arange(ELEMENTS))
    curves = np.ones((ELEMENTS, len(CURVE_CODES) + 1))
    for receiver in (0, 1):
        stepped = full.receivers == receiver
        phase_deg = np.where(stepped, turning_deg, in_phase_deg)
        for index, code in enumerate(CURVE_CODES):
            read = np.array(
                [await probe.read(row, np.where(stepped, code, FULL_GAIN_CODE)) for row in phase_deg]
            )
            ratios = read[:, receiver] / read[:, 1 - receiver]
            sums = (ratios.conj() if full.conjugated else ratios) * full.predicted(phase_deg, 1 - receiver)
            found = np.linalg.solve(
                np.exp(1j * np.radians(phase_deg[:, stepped])), sums - full.leakage[receiver]
            )
            curves[stepped, index] = np.minimum(np.abs(found / full.responses[stepped]), 1)
    codes = (*CURVE_CODES, FULL_GAIN_CODE)
    curves[~full.alive] = np.array(codes) / FULL_GAIN_CODE
    if (stuck := np.flatnonzero(curves[:, 0] > 0.9)).size:
        raise CalibrationFailed(
            f"the gain code of element {stuck[0] + 1} has no effect: power-cycle the board"
        )
    return tuple(tuple(zip(codes, rounded(curve, 4), strict=True)) for curve in curves)


def _through_working_points(correction: Correction, amplitudes: Floats) -> Curves:
    """The curves, each with the better measured point at its element's own code. `amplitudes` are to one scale."""
    codes: Integers = correction.gain_codes()
    amplitudes = np.minimum(amplitudes / amplitudes[np.argmax(correction.gain)], 1)
    curves = []
    for curve, working, amplitude in zip(
        correction.gain_curves or (), codes.tolist(), rounded(amplitudes, 4), strict=True
    ):
        if curve[0][0] < working < FULL_GAIN_CODE:
            between = [point for point in curve[1:-1] if abs(point[0] - working) > _NEAR_CODES]
            curve = tuple(sorted([curve[0], *between, (working, amplitude), curve[-1]]))
        curves.append(curve)
    return tuple(curves)


async def _verified(probe: ElementProbe, correction: Correction, array: ArrayPart) -> ArrayPart:
    """Fresh captures with the correction as a run would apply it."""
    procedure, phaser, codes = probe.procedure, probe.phaser, correction.gain_codes()
    alive = np.array(correction.gain) > 0

    def beams_deg(azimuth_deg: ArrayLike) -> Floats:
        return _settable(steering_deg(phaser.positions, azimuth_deg) + correction.phase_deg)

    procedure.stage = "verification"
    left = await probe.measure(codes, beams_deg(array.source_azimuth_deg), MOST_CAPTURES["verification"])
    found = residuals(left.responses[alive])
    relative = np.where(alive, left.responses / left.responses[alive].mean(), 1)
    if any(found[key] > most for key, most in MOST_RESIDUALS.items()):
        raise CalibrationFailed(
            f"a check of the result is off by {found['phase_rms_deg']:.1f} degrees and {found['gain_rms_db']:.1f} "
            "dB rms: keep the source, the array and what is near them still, or bring the source closer"
        )

    procedure.stage = "pattern"
    sums = np.array([(await probe.read(beam, codes)).sum() for beam in beams_deg(PATTERN_DEG)])
    peak = np.abs(left.responses[alive]).mean() * ELEMENTS
    arriving = np.exp(-1j * np.radians(steering_deg(phaser.positions, array.source_azimuth_deg)))
    pattern = Pattern(
        azimuth_deg=rounded(PATTERN_DEG, 1),
        measured_db=rounded(20 * np.log10(np.maximum(np.abs(sums) / peak, 1e-5)), 2),
        theory_db=rounded(beam_pattern_db(arriving, phaser.positions, PATTERN_DEG), 2),
    )
    return array.model_copy(
        update={
            "temperature_c": await procedure.persist(phaser.temperature_c),
            "residuals": found,
            "left_phase_deg": rounded(np.angle(relative, deg=True), 2),
            "left_gain_db": rounded(20 * np.log10(np.abs(relative)), 3),
            "pattern": pattern,
            "remarks": _remarks(probe, correction),
        }
    )


def _remarks(probe: ElementProbe, correction: Correction) -> tuple[str, ...]:
    gain = np.array(correction.gain)
    remarks = [f"Element {index + 1} is dead, and stays off." for index in np.flatnonzero(gain == 0)]
    if (least := gain[gain > 0].min()) < _WEAK_GAIN:
        remarks.append(
            f"Element {gain.argmax() + 1} is weak: matching it takes up to {-20 * np.log10(least):.0f} dB "
            "from the others."
        )
    if probe.phaser.gain_is_fixed and probe.rx_gain_db < probe.phaser.nominal_gain_db:
        remarks.append(f"This source clips the receivers. Set rx_gain_db to {probe.rx_gain_db} or less.")
    return tuple(remarks)


def _settable(phase_deg: Floats) -> Floats:
    return np.asarray(np.round(phase_deg / PHASE_STEP_DEG) * PHASE_STEP_DEG)
