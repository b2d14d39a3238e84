"""Measures all elements of an array at once, by fitting the sinusoids that their phases trace.

Each of its two receivers gets `g * (sum of c[k] * exp(j * phase[k]) over its elements + leakage)`. The source's
amplitude and phase `g` change from capture to capture but are the same in both, so their ratio fixes every `c`.
All elements stay on, so it does not matter that none can be turned fully off.
"""

import asyncio
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hil.calibration.procedure import CalibrationFailed, Procedure
from hil.drivers.arms import Complexes, Floats, Integers
from hil.drivers.instruments import ArrayLayout, Capture, Correction, PhasedArray

DEAD_AMPLITUDE = 0.2  # Of the strongest element on the same receiver.
_LEAST_BATCH = 8  # Captures come in batches of one for each element, and at least this many.
_FEWEST_BATCHES = 2  # One leaves fewer captures than the fit has unknowns.
_GOOD_ERROR_DEG = 0.35  # Well below a phase shifter's step, so more captures would gain nothing.
_BACK_OFF_DB = 6  # After a capture has clipped.
_MOST_IMBALANCE_DB = 20.0  # Between the receivers. More is taken for a missing cable.
_MOST_MISFIT = 0.35  # Of the readings' rms. Beyond it the model does not describe them.
_REWEIGHTINGS = 3


class SilentReceiver(CalibrationFailed):
    """One of an array's two receivers gets next to no signal."""


@dataclass(frozen=True)
class ElementFit:
    """`responses` are the elements' amplitudes over full scale, in the sense of the phase shifters."""

    responses: Complexes  # Up to a common phase.
    errors: Floats  # The standard error of each, in either part.
    leakage: Complexes  # Into each receiver, past the elements.
    receivers: Integers  # Which one each element reaches.
    misfit: float  # The rms of what the fit leaves, over that of the readings.
    conjugated: bool = False  # Whether a phase of +x shows as -x in the samples.
    swapped: bool = False  # Whether each group of elements reaches the other's receiver.

    @property
    def strongest(self) -> Floats:
        """For each element, the greatest amplitude on its receiver."""
        return np.array([np.abs(self.responses[self.receivers == own]).max() for own in self.receivers])

    @property
    def alive(self) -> NDArray[np.bool_]:
        """Whether each element responds."""
        return np.asarray(np.abs(self.responses) > DEAD_AMPLITUDE * self.strongest)

    @property
    def surely_dead(self) -> NDArray[np.bool_]:
        """Whether each element is too weak by more than twice its standard error."""
        return np.asarray(np.abs(self.responses) + 2 * self.errors < DEAD_AMPLITUDE * self.strongest)

    @property
    def error_deg(self) -> float:
        """The rms standard error of the live elements' phases."""
        relative = self.errors[self.alive] / np.abs(self.responses[self.alive])
        return float(np.degrees(np.sqrt(np.mean(relative**2))))

    def predicted(self, phase_deg: Floats, receiver: int) -> Complexes:
        """The (T,) amplitudes in one receiver under (T, elements) phases."""
        own = self.responses * (self.receivers == receiver)
        return np.asarray(np.exp(1j * np.radians(phase_deg)) @ own + self.leakage[receiver])


def describe_cabling(layout: ArrayLayout, swapped: bool = False) -> str:
    """Such as `elements 1 to 4 reach RX2, and 5 to 8 reach RX1`."""
    groups = []
    for receiver in dict.fromkeys(layout.receivers):
        own = np.flatnonzero(np.equal(layout.receivers, receiver)) + 1
        is_run = own[-1] - own[0] == len(own) - 1 > 0
        named = f"{own[0]} to {own[-1]}" if is_run else ", ".join(map(str, own))
        groups.append(f"{named} reach RX{(receiver ^ swapped) + 1}")
    return f"elements {', and '.join(groups)}"


def fit_elements(phase_deg: Floats, amplitudes: Complexes, receivers: Integers) -> ElementFit:
    """From (T, elements) phases and (T, 2) amplitudes. The data decide the phase's sign, and any swap."""
    strengths = np.linalg.norm(amplitudes, axis=0)
    if strengths.min() <= strengths.max() * 10 ** (-_MOST_IMBALANCE_DB / 20):
        silent = int(strengths.argmin()) + 1
        raise SilentReceiver(f"RX{silent} receives next to nothing", "check its cable to the array")
    fits = [
        replace(_fit(phase_deg, read, receivers ^ swapped), conjugated=conjugated, swapped=swapped)
        for conjugated, read in ((False, amplitudes), (True, amplitudes.conj()))
        for swapped in (False, True)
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
    return ElementFit(found[:-2], scale * errors[:-2], found[-2:], receivers, float(misfit))


class ElementProbe:
    """Reads a connected array that is tuned to its source. Where it clips, it lowers `rx_gain_db`."""

    def __init__(self, array: PhasedArray, procedure: Procedure | None = None) -> None:
        self.array, self.procedure = array, procedure or Procedure()
        self.rx_gain_db = array.rx_gain.nominal_db
        self.source_hz = array.frequency_hz  # Follows the drift.
        self._meter = array.signal.tone_meter()
        self._random = np.random.default_rng(0)

    async def correct(self, correction: Correction) -> None:
        """Put a correction in force. Only its balance of the receivers changes what `read` gives."""
        self.array.calibrate(correction)
        await self.procedure.retry(lambda: self.array.set_rx_gain(self.rx_gain_db))

    async def read(self, phase_deg: ArrayLike, gain_codes: ArrayLike) -> Complexes:
        """The signal's (2,) amplitudes in the receivers, as they would be at the nominal gain."""
        array, signal = self.array, self.array.signal
        amplitudes = await self._read_once(phase_deg, gain_codes)
        if self._meter.unconfirmed:
            amplitudes = await self._read_once(phase_deg, gain_codes)
        if not signal.self_transmitted and (away_hz := signal.retuning_hz(self._meter.frequency_hz)):
            tuning_hz = array.frequency_hz + away_hz
            await self.procedure.retry(lambda: array.retune(tuning_hz))
            self._meter = array.signal.tone_meter()
        return amplitudes

    async def _read_once(self, phase_deg: ArrayLike, gain_codes: ArrayLike) -> Complexes:
        array = self.array

        async def capture() -> Capture:
            await array.set_rx_gain(self.rx_gain_db)
            await array.set_elements(phase_deg, gain_codes)
            await asyncio.sleep(array.settle_s)
            return await array.capture()

        while (taken := await self.procedure.take(capture)).clipped:
            if self.rx_gain_db == array.rx_gain.lowest_db:
                raise CalibrationFailed(
                    "the receivers clip even at their lowest gain", "move the source away"
                )
            self.rx_gain_db = max(self.rx_gain_db - _BACK_OFF_DB, array.rx_gain.lowest_db)
        to_nominal = 10 ** ((array.rx_gain.nominal_db - self.rx_gain_db) / 20)
        return np.asarray(to_nominal * self._amplitudes(taken.streams))

    async def measure(self, correction: Correction, batches: int = _FEWEST_BATCHES) -> ElementFit:
        """Each element's response under these gains and phases, from up to so many batches where it is noisy."""
        layout = self.array.layout
        batch, codes = max(layout.elements, _LEAST_BATCH), correction.gain_codes(layout)
        steps = self._random.integers(layout.phase_steps, size=(batches * batch, layout.elements))
        phase_deg = np.asarray(360 / layout.phase_steps * steps, float)
        amplitudes: list[Complexes] = []
        for count in range(_FEWEST_BATCHES * batch, len(steps) + 1, batch):
            rows = phase_deg[len(amplitudes) : count]
            amplitudes += [await self.read(row + correction.phase_deg, codes) for row in rows]
            fit = fit_elements(phase_deg[:count], np.array(amplitudes), np.array(layout.receivers))
            if fit.error_deg <= _GOOD_ERROR_DEG:
                break
        if fit.misfit > _MOST_MISFIT:
            raise CalibrationFailed(
                "the signal does not follow the elements' phases: the source is too weak or has gone, "
                "or something moves in front of the array"
            )
        return fit

    def _amplitudes(self, streams: Complexes) -> Complexes:
        signal = self.array.signal
        if not signal.is_tone:  # No single line to read, so take what the receivers have in common.
            powers, vectors = np.linalg.eigh(np.cov(streams))
            return np.asarray(np.sqrt(powers[1] - powers[0]) * vectors[:, 1])
        amplitudes = self._meter.amplitudes(streams)
        if not signal.self_transmitted and not self._meter.unconfirmed:
            self.source_hz = self.array.frequency_hz - signal.offset_hz + self._meter.frequency_hz
        return amplitudes
