"""The lines of one capture, however wide they are, and the noise between them."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from hil.drivers.arms import Complexes, Floats, Integers

Samples: TypeAlias = NDArray[np.complexfloating[Any, Any]]
Reals: TypeAlias = NDArray[np.floating[Any]]

MIN_SAMPLES = 64
LEAST_NOISE = 1e-15  # Far below any converter's noise. It keeps the decibels of silence finite.
_SIGNIFICANT = 20.0  # Times the local floor, which noise alone reaches in fewer than one bin in ten million.
_FLOOR_BLOCKS = 32
_FLOOR_REACH_BLOCKS = 4  # Either way. A line must be narrower than this, and the receiver's passband wider.
_NOISE_BANDWIDTH_BINS = 1.5  # Of the Hann window.
_DC_BINS = 1
# A line is summed over at least 1/170 of the sample rate either way, within these limits. At 30 MS/s that
# holds 99% of a line 5 kHz wide, and adds no more scatter than the faintest detectable line has anyway.
_LEAST_REACH, _LEAST_REACH_BINS = 1 / 170, (4, 24)
_SKIRT_SHARE = 0.02  # Of a line's power. The sum widens to take in any octave of its skirts that holds more.
_SKIRT_SIGMAS = 3.0  # Over the noise, on both sides at once.
_SPUR_SIGNIFICANT = 7.0  # Times the floor in two captures: as rare in noise as 14 times in one.
_SPUR_MARGIN = 10.0  # The floor that a spur is compared with falls when the array's elements are turned down.
_ENVELOPE_SNR = 3.0  # From here up, the envelope shows the noise as well as the spectrum does.


@dataclass(frozen=True, slots=True)
class Peak:
    """A spectral line: its whole power in dBFS, and how far either side of its frequency that was summed."""

    frequency_hz: float
    power_db: float
    reach_hz: float


def decibels(power: float) -> float:
    """Of a power, not of an amplitude."""
    return 10 * math.log10(power)


@functools.lru_cache(maxsize=8)
def _hann(count: int) -> Reals:
    return np.hanning(count + 1)[:-1].astype(np.float32) * (2 / count)


@functools.lru_cache(maxsize=8)
def _tukey(count: int) -> Reals:
    """Flat but for an eighth at each end, so that it wastes few samples. The bins add up to the mean power."""
    from_end = np.minimum(np.arange(count), np.arange(count, 0, -1)) / count
    window = np.sin(np.pi / 2 * np.minimum(8 * from_end, 1)) ** 2
    return np.asarray(window / np.sqrt(count * window @ window), np.float32)


class Spectrum:
    """The mean power spectrum of simultaneous streams, without DC. A line's bins add up to its power.

    `spurs`, from `find_spurs`, are bridged over.
    """

    def __init__(self, samples: Samples, sample_rate_hz: float, spurs: Floats | None = None) -> None:
        streams = np.atleast_2d(samples)
        count = streams.shape[1]
        if count < MIN_SAMPLES:
            raise ValueError(f"a capture needs at least {MIN_SAMPLES} samples, not {count}")
        self._bin_hz: float = sample_rate_hz / count
        streams = streams.astype(np.complex64)  # Twice as fast, and far finer than a converter.
        streams -= streams[:, :1].copy()  # So that pure DC leaves no rounding error.
        self._streams = streams - (streams * _hann(count)).sum(axis=1, keepdims=True)
        self._bins = scipy.fft.fft(self._streams * _hann(count), overwrite_x=True)
        self.power: Reals = _squared(self._bins).sum(axis=0) / (len(streams) * _NOISE_BANDWIDTH_BINS)
        self.floor = _local_floor(self.power)
        self._spurs: Integers = np.zeros(0, np.int64)
        if spurs is not None:
            is_spur = self.power < _SPUR_MARGIN * spurs * self.floor
            self._spurs = np.flatnonzero(is_spur)
            if self._spurs.size:
                beside = np.flatnonzero(~is_spur)
                self.power[self._spurs] = np.interp(self._spurs, beside, self.power[beside])

    def peaks(self) -> Iterator[Peak]:
        """Strongest first. What the skirts of a stronger line can explain is not a line."""
        count = len(self.power)
        least = min(max(round(_LEAST_REACH * count), _LEAST_REACH_BINS[0]), _LEAST_REACH_BINS[1])
        at = np.flatnonzero(self.power > _SIGNIFICANT * self.floor)
        at = at[(at > _DC_BINS) & (at < count - _DC_BINS)]
        heights, floors = self.power[at], self.floor[at]
        while at.size:
            # By the power nearby, since a wide line's top may be lower than a faint narrow one's.
            running = np.append(0, heights.cumsum(dtype=float))
            first, last = at.searchsorted(at - least), at.searchsorted(at + least, "right")
            best = int((running[last] - running[first]).argmax())
            top = int(at[first[best] + heights[first[best] : last[best]].argmax()])
            power, reach, skirt = self._line(top, least)
            yield Peak(self._frequency_hz(top), decibels(power), reach * self._bin_hz)
            away = np.abs((at - top + count // 2) % count - count // 2)
            floors = floors + 2 * skirt / np.maximum(away, 1) ** 2  # Twice, for the estimate is rough.
            left = (away > reach) & (heights > _SIGNIFICANT * floors)
            at, heights, floors = at[left], heights[left], floors[left]

    def faint_power(self, frequency_hz: float) -> float:
        """The power at a frequency where no line stands out, and no less than noise alone gives there."""
        at = round(frequency_hz / self._bin_hz) % len(self.power)
        return _NOISE_BANDWIDTH_BINS * float(max(self.power[at], self.floor[at]))

    def amplitudes(self, line: Peak) -> Complexes:
        """Each stream's amplitude of a line, up to a phase that they share."""
        at = np.setdiff1d(self._band(line), self._spurs)
        inside = self._bins[:, at]
        noise = np.median(_squared(self._bins[:, -at]), axis=1) * len(at) / math.log(2)
        _, vectors = np.linalg.eigh(inside @ inside.conj().T - np.diag(noise))
        return np.asarray(vectors[:, -1] * math.sqrt(len(inside) * 10 ** (line.power_db / 10)))

    def noise(self, line: Peak) -> float:
        """The noise power in the whole sampled band, whatever its shape, without `line` or any other."""
        if line.power_db > decibels(_ENVELOPE_SNR * float(self.floor.sum())):
            return max(self._envelope_noise(), LEAST_NOISE)
        between, band = self.power.copy(), self._band(line)
        between[band] = np.minimum(self.floor[band], self.floor[-band])
        return max(_sum_between_lines(between, self.floor), LEAST_NOISE)

    def _envelope_noise(self) -> float:
        """A strong line's skirts bury the noise, but they are phase noise, which leaves the envelope flat.

        With a total power T, noise of power N gives the squared envelope a variance of 2 T N - N^2. Other
        lines only add beats, which are left out.
        """
        count = len(self.power)
        envelopes = _squared(self._streams)
        totals = envelopes.sum(axis=1, keepdims=True) / count
        beats = _squared(scipy.fft.rfft((envelopes - totals) * _tukey(count))).sum(axis=0) / len(totals)
        variance = 2 * _sum_between_lines(beats, _local_floor(beats))
        total = float(totals.sum()) / len(totals)
        return total - math.sqrt(max(total**2 - variance, 0))

    def _line(self, top: int, least: int) -> tuple[float, int, float]:
        """A line's power, the bins either way that were summed, and k of its skirts' density k / bins^2.

        The skirts are taken octave by octave, each by its weaker side, since a neighbour is on one side only.
        Those of phase noise fall as 1 / f^2, so all that lies beyond the sum is twice the next octave.
        """
        count = len(self.power)
        reaches = [least << octave for octave in range(max((count // 4 // least).bit_length(), 2))]
        # A quarter of the rate beyond DC is far from the skirts, and still within the receiver's passband.
        floor = float(min(self.floor[top], self.floor[count // 4 * (-1 if top < count / 2 else 1)]))
        around = self.power.take(np.arange(top - reaches[-1], top + reaches[-1] + 1), mode="wrap") - floor
        running = np.append(0, around.cumsum(dtype=float))
        edges = [
            (running.item(reaches[-1] - reach), running.item(reaches[-1] + reach + 1)) for reach in reaches
        ]
        sums = [upper - lower for lower, upper in edges]
        octaves = [2 * min(inner[0] - outer[0], outer[1] - inner[1]) for inner, outer in pairwise(edges)]
        taken = 0
        for index, octave in enumerate(octaves[:-1]):
            scatter = 2 * floor * math.sqrt(2 * reaches[index])
            if octave > max(_SKIRT_SHARE * sums[index], _SKIRT_SIGMAS * scatter):
                taken = index + 1
        beyond = max(octaves[taken], 0.0)
        power = sums[taken] + 2 * min(beyond, _SKIRT_SHARE * sums[taken])
        return max(power, float(self.power[top])), reaches[taken], beyond * reaches[taken]

    def _frequency_hz(self, top: int) -> float:
        count = len(self.power)
        below, centre, above = (math.sqrt(self.power[(top + step) % count]) for step in (-1, 0, 1))
        offset = 2 * (above - below) / (below + 2 * centre + above)  # Exact for a Hann window.
        return ((top + offset + count / 2) % count - count / 2) * self._bin_hz

    def _band(self, line: Peak) -> Integers:
        centre, reach = round(line.frequency_hz / self._bin_hz), round(line.reach_hz / self._bin_hz)
        return np.arange(centre - reach, centre + reach + 1) % len(self.power)


def _squared(values: Samples) -> Reals:
    return np.asarray(np.abs(values) ** 2)


def _local_floor(power: Reals) -> Reals:
    """Mean noise in each bin, from medians nearby: a receiver's filter leaves the band far from flat."""
    count = len(power)
    width = max(count // _FLOOR_BLOCKS, 8)
    blocks = count // width
    medians = np.sort(power[: blocks * width].reshape(blocks, width))[:, width // 2] / math.log(2)
    nearby, adjacent, block_of_bin = _floor_layout(count, width)
    # A second median removes a wide line and keeps the passband's edge.
    levels = np.sort(medians[nearby])[:, _FLOOR_REACH_BLOCKS]
    # The highest neighbour, or the edge of the passband would pass for a row of peaks.
    return np.asarray(levels[adjacent].max(axis=1, initial=LEAST_NOISE / count).take(block_of_bin))


@functools.lru_cache(maxsize=8)
def _floor_layout(count: int, width: int) -> tuple[Integers, Integers, Integers]:
    """For each block of bins, those within reach and those next to it; and each bin's block."""
    blocks = count // width
    nearby, adjacent = (
        (np.arange(blocks)[:, None] + np.arange(-reach, reach + 1)) % blocks
        for reach in (_FLOOR_REACH_BLOCKS, 1)
    )
    return nearby, adjacent, np.minimum(np.arange(count) // width, blocks - 1)


def _sum_between_lines(power: Reals, floor: Reals) -> float:
    lines = np.flatnonzero(power > _SIGNIFICANT / 2 * floor)
    covered = (lines[:, None] + np.arange(-2, 3)) % len(power)
    between = power.copy()
    between[covered] = floor[covered]
    return float(between.sum())


def find_tones(samples: Samples, sample_rate_hz: float) -> list[Peak]:
    """The lines that noise cannot explain, strongest first. DC is left out; images and spurs are not."""
    return list(Spectrum(samples, sample_rate_hz).peaks())


def find_spurs(captures: Sequence[Samples]) -> Floats:
    """The height over the floor, by bin, of the lines that captures at different tunings share; else 0."""
    spectra = [Spectrum(samples, 1.0) for samples in captures]
    heights = np.min([spectrum.power / spectrum.floor for spectrum in spectra], axis=0)
    heights[heights < _SPUR_SIGNIFICANT] = 0
    return np.asarray(np.max([np.roll(heights, shift) for shift in range(-2, 3)], axis=0))
