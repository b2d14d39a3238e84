"""The peaks of one capture, and the noise between them."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.fft

from hil.drivers.arms import Complexes, Floats
from hil.drivers.meters.samples import LEAST_NOISE, Samples, decibels, mixer

MIN_SAMPLES = 64
_SIGNIFICANT = 20.0  # Times the local floor, which noise alone reaches in fewer than one bin in ten million.
_FLOOR_BINS = 64
_NOISE_BANDWIDTH_BINS = 1.5  # Of the Hann window.
_DC_BINS = 1.5


@dataclass(frozen=True, slots=True)
class Peak:
    """A spectral line: its power in dBFS, and its height over the noise in the bins around it."""

    frequency_hz: float
    power_db: float
    prominence_db: float


@functools.lru_cache(maxsize=8)
def _hann(count: int) -> Floats:
    return np.hanning(count + 1)[:-1].astype(np.float64) * (2 / count)


class Spectrum:
    """The mean power spectrum of simultaneous streams, without DC. A tone on a bin reads its own power."""

    def __init__(self, samples: Samples, sample_rate_hz: float) -> None:
        streams = np.atleast_2d(samples)
        count = streams.shape[1]
        if count < MIN_SAMPLES:
            raise ValueError(f"a capture needs at least {MIN_SAMPLES} samples, not {count}")
        self._sample_rate_hz = sample_rate_hz
        self.bin_hz = sample_rate_hz / count
        windowed = streams * _hann(count)
        self._windowed = windowed - windowed.sum(axis=1, keepdims=True) * _hann(count)
        bins = scipy.fft.fft(self._windowed)
        self._power: Floats = (bins.real**2 + bins.imag**2).sum(axis=0) / len(streams)
        self._floor = _local_floor(self._power)

    def peaks(self) -> list[Peak]:
        """Strongest first."""
        power, count = self._power, len(self._power)
        at = np.flatnonzero(power > _SIGNIFICANT * self._floor)
        # Two bins each way, so that noise on a strong tone's skirt makes no peak of its own.
        around = power.take(at[:, None] + np.arange(-2, 3), mode="wrap")
        highest = around.argmax(axis=1) == 2
        at, (below, centre, above) = at[highest], np.sqrt(around[highest, 1:4].T)
        offsets = 2 * (above - below) / (below + 2 * centre + above)  # Exact for a Hann window.
        powers = (centre * (1 - offsets**2) / np.sinc(offsets)) ** 2
        positions = (at + offsets + count / 2) % count - count / 2
        found = sorted(zip(powers.tolist(), positions.tolist(), self._floor[at].tolist(), strict=True))
        return [
            Peak(position * self.bin_hz, decibels(level), decibels(level / floor))
            for level, position, floor in reversed(found)
            if abs(position) > _DC_BINS
        ]

    def amplitudes(self, frequency_hz: float) -> Complexes:
        """Each stream's amplitude at a frequency, with the phase of its first sample."""
        return np.asarray(self._windowed @ mixer(frequency_hz / self._sample_rate_hz, len(self._power)))

    def floor(self, frequency_hz: float) -> float:
        """The power that noise alone gives at a frequency."""
        return float(self._floor[round(frequency_hz / self.bin_hz) % len(self._floor)])

    def noise(self) -> float:
        """The noise power in the whole sampled band, whatever its shape, without the spectral lines."""
        lines = np.flatnonzero(self._power > _SIGNIFICANT / 2 * self._floor)
        between = self._power.copy()
        covered = (np.append(lines, 0)[:, None] + np.arange(-1, 2)) % len(between)
        between[covered] = self._floor[covered]
        return max(float(between.sum()) / _NOISE_BANDWIDTH_BINS, LEAST_NOISE)


def _local_floor(power: Floats) -> Floats:
    """Mean noise in each bin, from medians nearby: a receiver's filter leaves the band far from flat."""
    count = len(power)
    blocks = count // _FLOOR_BINS
    width = count // blocks
    medians = np.sort(power[: blocks * width].reshape(blocks, width))[:, width // 2] / np.log(2)
    # The highest neighbour, or the edge of the passband would pass for a row of peaks.
    highest = medians.take(np.arange(blocks)[:, None] + np.arange(-1, 2), mode="wrap").max(axis=1)
    floors = np.maximum(highest, LEAST_NOISE * _NOISE_BANDWIDTH_BINS / count)
    return np.asarray(floors.take(np.arange(count) // width, mode="clip"))


def find_tones(samples: Samples, sample_rate_hz: float) -> list[Peak]:
    """The lines that noise cannot explain, strongest first. DC is left out; images and spurs are not."""
    return Spectrum(samples, sample_rate_hz).peaks()
