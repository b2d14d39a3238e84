"""Measures all eight elements of a Phaser at once, by fitting the sinusoids that their phases trace.

Each receiver hears `g * (sum of c[k] * exp(j * phase[k]) over its elements + leakage)`. The source's amplitude
and phase `g` change from capture to capture but are the same in both, so the receivers' ratio fixes every `c`.
All elements stay on, so it does not matter that none can be turned fully off.
"""

import asyncio
import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hil.calibration.file import RECEIVER_OF_ELEMENT
from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers.arms import Complexes, Floats, Integers
from hil.drivers.radio.board import PHASE_STEP_DEG, PHASE_STEPS
from hil.drivers.radio.correction import ELEMENTS, FULL_GAIN_CODE, Correction
from hil.drivers.radio.phaser import Phaser
from hil.drivers.radio.sdr import Capture

FEWEST_CAPTURES = 16
DEAD_AMPLITUDE = 0.2  # Of the strongest element on the same receiver.
_BATCH = 8
_GOOD_ERROR_DEG = 0.35
_BACK_OFF_DB = 6
_MOST_IMBALANCE_DB = 20.0
_MOST_MISFIT = 0.35
_REWEIGHTINGS = 3


@dataclass(frozen=True)
class ElementFit:
    """`responses` are the elements' amplitudes over full scale, in the sense of the phase shifters."""

    responses: Complexes  # Up to a common phase.
    errors: Floats  # The standard error of each, in either part.
    leakage: Complexes  # Into each receiver, past the elements.
    receivers: Integers  # Which one each element reaches.
    misfit: float  # The rms of what the fit leaves, over that of the readings.
    conjugated: bool = False  # Whether a phase of +x shows as -x in the samples.

    @property
    def swapped(self) -> bool:
        return bool(self.receivers[0] != RECEIVER_OF_ELEMENT[0])

    @property
    def strongest(self) -> Floats:
        """For each element, the greatest amplitude on its receiver."""
        return np.array([np.abs(self.responses[self.receivers == own]).max() for own in self.receivers])

    @property
    def alive(self) -> NDArray[np.bool_]:
        return np.asarray(np.abs(self.responses) > DEAD_AMPLITUDE * self.strongest)

    @property
    def error_deg(self) -> float:
        """The rms standard error of the live elements' phases."""
        relative = self.errors[self.alive] / np.abs(self.responses[self.alive])
        return float(np.degrees(np.sqrt(np.mean(relative**2))))

    def predicted(self, phase_deg: Floats, receiver: int) -> Complexes:
        own = self.responses * (self.receivers == receiver)
        return np.asarray(np.exp(1j * np.radians(phase_deg)) @ own + self.leakage[receiver])


def fit_elements(phase_deg: Floats, amplitudes: Complexes) -> ElementFit:
    """From (T, 8) phases and the (T, 2) amplitudes read. The data decide the cabling and the phase's sign."""
    strengths = np.linalg.norm(amplitudes, axis=0)
    if strengths.min() <= strengths.max() * 10 ** (-_MOST_IMBALANCE_DB / 20):
        silent = int(strengths.argmin()) + 1
        raise CalibrationFailed(f"the Pluto's RX{silent} hears next to nothing: check its cable to the board")
    fits = [
        replace(_fit(phase_deg, amplitudes.conj() if turned else amplitudes, receivers), conjugated=turned)
        for turned, receivers in itertools.product(
            (False, True), (RECEIVER_OF_ELEMENT, 1 - RECEIVER_OF_ELEMENT)
        )
    ]
    return min(fits, key=lambda fit: fit.misfit)


def _fit(phase_deg: Floats, amplitudes: Complexes, receivers: Integers) -> ElementFit:
    """Total least squares of `first * predicted second - second * predicted first = 0`."""
    phasors = np.pad(np.exp(1j * np.radians(phase_deg)), ((0, 0), (0, 2)), constant_values=1)
    feeds = np.stack([phasors * (np.append(receivers, [0, 1]) == receiver) for receiver in (0, 1)])
    equations = amplitudes[:, :1] * feeds[1] - amplitudes[:, 1:] * feeds[0]
    lengths = np.ones((len(phasors), 1))  # Of each predicted pair, which scales its equation's noise.
    for _ in range(_REWEIGHTINGS):
        whitening = np.linalg.inv(np.linalg.qr(np.vstack(list(feeds / lengths)), "r"))
        _, singular, right = np.linalg.svd(equations / lengths @ whitening, full_matrices=False)
        directions = whitening @ right.conj().T
        lengths = np.linalg.norm(feeds @ directions[:, -1], axis=0)[:, None]
        lengths = np.maximum(lengths, lengths.mean() / 10)
    # Whitened, the least singular value is the noise of one reading.
    spare = len(phasors) - len(singular) + 1
    errors = singular[-1] / np.sqrt(2 * spare) * np.linalg.norm(directions[:, :-1] / singular[:-1], axis=1)
    scale = np.linalg.norm(amplitudes) / np.linalg.norm(lengths)
    found = scale * directions[:, -1]
    misfit = singular[-1] * np.sqrt(len(phasors) / spare / np.mean(np.abs(amplitudes) ** 2))
    return ElementFit(found[:ELEMENTS], scale * errors[:ELEMENTS], found[ELEMENTS:], receivers, float(misfit))


class ElementProbe:
    """Reads a connected Phaser that is tuned to its source. Where it clips, it lowers `rx_gain_db`."""

    def __init__(self, phaser: Phaser, procedure: Procedure | None = None) -> None:
        self.phaser, self.procedure = phaser, procedure or Procedure()
        self.rx_gain_db = phaser.nominal_gain_db
        self.source_hz = phaser.frequency_hz  # Follows the drift.
        self._meter = phaser.signal.tone_meter()
        self._random = np.random.default_rng(0)

    async def correct(self, correction: Correction) -> None:
        """Of a correction, `read` feels the receivers' balance alone."""
        self.phaser.calibrate(correction)
        await self.procedure.persist(lambda: self.phaser.set_rx_gain(self.rx_gain_db))

    async def read(self, phase_deg: ArrayLike, gain_codes: ArrayLike) -> Complexes:
        """The signal's amplitude in each receiver, as it would be at the nominal gain."""
        phaser = self.phaser
        amplitudes = await self._read_once(phase_deg, gain_codes)
        if self._meter.unconfirmed:
            amplitudes = await self._read_once(phase_deg, gain_codes)
        if not phaser.settings.transmit and (away_hz := phaser.signal.retuning_hz(self._meter.frequency_hz)):
            tuning_hz = phaser.frequency_hz + away_hz
            await self.procedure.persist(lambda: phaser.retune(tuning_hz))
            self._meter = phaser.signal.tone_meter()
        return amplitudes

    async def _read_once(self, phase_deg: ArrayLike, gain_codes: ArrayLike) -> Complexes:
        phaser = self.phaser

        async def capture() -> Capture:
            await phaser.set_rx_gain(self.rx_gain_db)
            await phaser.set_elements(phase_deg, gain_codes)
            await asyncio.sleep(phaser.settle_s)
            return await phaser.capture()

        while (taken := await self.procedure.take(capture)).clipped:
            if self.rx_gain_db == phaser.lowest_gain_db:
                raise CalibrationFailed("the receivers clip even at their lowest gain: move the source away")
            self.rx_gain_db = max(self.rx_gain_db - _BACK_OFF_DB, phaser.lowest_gain_db)
        restoring = 10 ** ((phaser.nominal_gain_db - self.rx_gain_db) / 20)
        return np.asarray(restoring * self._amplitudes(taken.streams))

    async def measure(
        self, gain_codes: ArrayLike = FULL_GAIN_CODE, base_deg: ArrayLike = 0.0, most: int = FEWEST_CAPTURES
    ) -> ElementFit:
        """Each element's response at these codes and phases, from up to `most` captures where it is noisy."""
        phase_deg = np.asarray(
            PHASE_STEP_DEG * self._random.integers(PHASE_STEPS, size=(most, ELEMENTS)), float
        )
        amplitudes: list[Complexes] = []
        for count in range(FEWEST_CAPTURES, most + 1, _BATCH):
            amplitudes += [
                await self.read(row + base_deg, gain_codes) for row in phase_deg[len(amplitudes) : count]
            ]
            fit = fit_elements(phase_deg[:count], np.array(amplitudes))
            if fit.error_deg <= _GOOD_ERROR_DEG:
                break
        if fit.misfit > _MOST_MISFIT:
            raise CalibrationFailed(
                "the signal does not follow the elements' phases: the source is too weak or has gone, "
                "or something moves in front of the array"
            )
        return fit

    def _amplitudes(self, streams: Complexes) -> Complexes:
        if self.phaser.signal.reference:  # No single line to read, so take what the receivers have in common.
            powers, vectors = np.linalg.eigh(np.cov(streams))
            return np.asarray(np.sqrt(powers[1] - powers[0]) * vectors[:, 1])
        amplitudes = self._meter.amplitudes(streams)
        if not self.phaser.settings.transmit and not self._meter.unconfirmed:
            self.source_hz = self.phaser.centre_hz + self._meter.frequency_hz
        return amplitudes
