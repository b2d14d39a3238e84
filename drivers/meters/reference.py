"""RSRP, SINR and rate from the reference signal, found in time and frequency."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from hil.drivers.arms import Complexes, Floats
from hil.drivers.meters.spectrum import LEAST_NOISE, Samples, decibels
from hil.drivers.meters.waveform import BLOCK_SUBCARRIERS, SYMBOLS, ReferenceSignal

_LEAST_SINR = 10**-2.3  # The bottom of NR's reporting range, and about this estimator's own floor.
_SIGNIFICANT = 24.0  # A correlation peak over the mean, which noise reaches in under 1 search in 100,000.
_UNMISTAKABLE = 0.045  # Of the power at all delays. A wrong offset causes false peaks of about half this.
_CLEAR_SINR = 1.0  # Below it, the phase of one symbol shows more noise than phase noise.
_SEARCH_PARTS = 4  # The search uses this fraction of a slot, so its frequency steps can be as many bins.
_OSCILLATOR_BLOCK = 64  # Samples; about the square root of a capture's length.


@dataclass(frozen=True, slots=True)
class ReferenceEstimate:
    """As in TS 38.215: mean power of a resource element in dBFS, and that over its noise and interference."""

    rsrp_db: float
    sinr_db: float
    rate_bps: float  # Shannon's, summed over the subcarriers, less the time that the prefix takes.
    detected: bool
    offset_hz: float  # Of the carrier, when the signal was last detected.


class ReferenceMeter:
    """Measures captures of `signal.capture_samples` that start anywhere in the signal's period.

    The default `max_offset_hz` covers two crystals that are each 25 ppm off at 6 GHz.
    """

    def __init__(self, signal: ReferenceSignal, max_offset_hz: float = 300e3) -> None:
        self._signal = signal
        self._period = period = len(signal.waveform)
        self._bin_hz = signal.sample_rate_hz / period
        self._offset_hz = 0.0
        self._matched = scipy.fft.fft(signal.waveform).conj().astype(np.complex64)
        self._conjugate_twice = np.tile(signal.waveform.conj(), 2)
        self._descramblers = np.tile(signal.elements.conj().astype(np.complex64), (signal.slots + 1, 1))
        reach = int(np.ceil(max_offset_hz / self._bin_hz / _SEARCH_PARTS)) * _SEARCH_PARTS
        self._offset_bins = np.arange(-reach, reach + 1)
        self._search_bins = self._offset_bins[::_SEARCH_PARTS]
        self._search_filters = np.array([np.roll(self._matched, shift) for shift in self._search_bins])

        # What a path at each delay costs when the prefix is centred on each other delay: nothing while it
        # is inside, but for a slight pull towards the middle.
        prefix = signal.prefix_samples
        self._delays = np.arange(-prefix, prefix + 1)
        distances = np.abs(self._delays - np.arange(-prefix // 2, prefix // 2 + 1)[:, None])
        self._spill = np.maximum(distances - prefix // 2, 0) + 1e-3 * (distances / prefix) ** 2

    def measure(self, samples: Samples) -> ReferenceEstimate:
        signal = self._signal
        if len(samples) < signal.capture_samples:
            raise ValueError(f"a capture needs {signal.capture_samples} samples, not {len(samples)}")
        samples = samples[: signal.capture_samples]
        samples = samples - samples.mean()
        profile, detected = self._find(samples[: self._period])
        channel, noise = self._channel(samples, self._slot_start(profile))

        symbols = signal.slots * SYMBOLS
        noise = np.maximum(noise, LEAST_NOISE / signal.fft_size)
        powers = np.abs(channel) ** 2 - noise / symbols  # Less the noise that the average still holds.
        mean_noise = float(noise.mean())
        rsrp = max(float(powers.mean()), _LEAST_SINR * mean_noise)
        block_noise = noise.reshape(-1, BLOCK_SUBCARRIERS).mean(axis=1).repeat(BLOCK_SUBCARRIERS)
        sinrs = np.abs(channel) ** 2 / block_noise - 1 / symbols
        bits = max(np.log2(1 + sinrs).sum(), len(sinrs) * np.log2(1 + _LEAST_SINR))
        rate_bps = float(bits) * signal.sample_rate_hz / signal.symbol_samples
        return ReferenceEstimate(
            decibels(rsrp), decibels(rsrp / mean_noise), rate_bps, detected, self._offset_hz
        )

    def _find(self, slot: Samples) -> tuple[Floats, bool]:
        """Update the carrier offset. Returns the power at each delay, and whether the signal is there."""
        profile = self._delay_profile(slot, self._offset_hz)
        delay = int(profile.argmax())
        if profile[delay] < _UNMISTAKABLE * profile.sum():
            searched = self._delay_profile(slot, self._search(slot))
            if searched.max() > max(profile[delay], _SIGNIFICANT * searched.mean()):
                profile, delay = searched, int(searched.argmax())
        if profile[delay] <= _SIGNIFICANT * profile.mean():
            return profile, False
        self._offset_hz = self._offset_at(slot, delay)
        return profile, True

    def _delay_profile(self, slot: Samples, offset_hz: float) -> Floats:
        centred = slot * _oscillator(offset_hz / self._signal.sample_rate_hz, self._period)
        return np.asarray(np.abs(scipy.fft.ifft(scipy.fft.fft(centred) * self._matched)) ** 2)

    def _search(self, slot: Samples) -> float:
        """The likeliest carrier offset, over all delays."""
        part = scipy.fft.fft(slot[: self._period // _SEARCH_PARTS].astype(np.complex64), self._period)
        correlations = np.abs(scipy.fft.ifft(self._search_filters * part, overwrite_x=True))
        return self._offset_at(slot, int(correlations.argmax()) % self._period)

    def _offset_at(self, slot: Samples, delay: int) -> float:
        """With the modulation taken off, the carrier offset is left as a tone."""
        bins = scipy.fft.fft(slot * self._conjugate_twice[self._period - delay :][: self._period])
        at = self._offset_bins[np.abs(bins[self._offset_bins]).argmax()]
        below, centre, above = bins[at - 1], bins[at], bins[at + 1]
        curvature = 2 * centre - below - above
        fraction = ((below - above) / curvature).real if curvature else 0.0
        return float(at + min(max(fraction, -0.5), 0.5)) * self._bin_hz

    def _slot_start(self, profile: Floats) -> int:
        """The timing that keeps the most of the paths inside the prefix. The strongest need not come first."""
        strongest = int(profile.argmax())
        paths = profile.take(strongest + self._delays, mode="wrap")
        paths = np.where(paths >= min(_SIGNIFICANT / 3 * profile.mean(), profile[strongest]), paths, 0)
        return strongest + int((self._spill @ paths).argmin()) - self._signal.prefix_samples

    def _channel(self, samples: Samples, slot_start: int) -> tuple[Complexes, Floats]:
        """Each subcarrier's amplitude, and the power of what varies about it from symbol to symbol."""
        signal = self._signal
        symbols = signal.slots * SYMBOLS
        whole_symbols, start = divmod(slot_start, signal.symbol_samples)
        count = symbols * signal.symbol_samples
        oscillator = _oscillator(self._offset_hz / signal.sample_rate_hz, count)
        streams = np.empty((2, count), dtype=np.complex64)
        streams[0], streams[1] = samples[start : start + count] * oscillator, oscillator
        bodies = streams.reshape(2, symbols, -1)[..., signal.prefix_samples :]
        grids = scipy.fft.fft(bodies, norm="forward").take(signal.subcarriers, axis=-1)
        grids *= self._descramblers[-whole_symbols % SYMBOLS :][:symbols]
        grids *= self._unwinding(grids[0])
        grids *= _common_phase(grids[0]).conj()

        # The second grid is what the receiver's DC offset does; taking out the capture's mean left a little.
        means = grids.mean(axis=1)
        varying, from_dc = grids - means[:, None]
        dc = np.vdot(from_dc, varying) / (np.vdot(from_dc, from_dc).real + 1e-6)
        noise = (np.abs(varying - dc * from_dc) ** 2).sum(axis=0) / (symbols - 1)
        return (means[0] - dc * means[1]).astype(np.complex128), noise.astype(np.float64)

    def _unwinding(self, grid: Samples) -> Complexes:
        """Undoes the turning that is left: common from the carrier, and sloped from the sample clock."""
        half, subcarriers = len(grid) // 2, self._signal.subcarriers
        turns = grid[half:].sum(axis=0, dtype=np.complex128) * grid[:half].sum(axis=0).conj()
        common_rad = np.angle(turns.sum())
        weights = np.abs(turns) + LEAST_NOISE**2
        centred = subcarriers - weights @ subcarriers / weights.sum()
        slope_rad = (
            (turns * np.exp(-1j * common_rad)).imag @ centred / (weights @ centred**2 + LEAST_NOISE**2)
        )
        step = np.exp(-1j * (common_rad + slope_rad * centred) / half)
        return np.cumprod(np.broadcast_to(step, grid.shape), axis=0)


def _oscillator(cycles_per_sample: float, count: int) -> Complexes:
    """What brings a frequency down to zero, from far fewer exponentials than samples."""
    step = -2j * np.pi * cycles_per_sample
    blocks = np.exp(step * np.arange(0, count, _OSCILLATOR_BLOCK))
    return np.outer(blocks, np.exp(step * np.arange(_OSCILLATOR_BLOCK))).ravel()[:count]


def _common_phase(grid: Samples) -> Samples:
    """The phase noise that each symbol's subcarriers share, as phasors. Receivers track it out."""
    channel = grid.mean(axis=0)
    if np.vdot(channel, channel).real <= _CLEAR_SINR * grid.var(axis=0).sum():
        return np.ones(1, np.complex64)
    return np.asarray(np.exp(1j * np.angle((grid * channel.conj()).sum(axis=1, keepdims=True))))
