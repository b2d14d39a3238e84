"""Power and SNR of a carrier that drifts, and that vanishes whenever the beam has a null on it."""

from dataclasses import dataclass

import numpy as np

from hil.drivers.arms import Complexes
from hil.drivers.meters.samples import Samples, decibels
from hil.drivers.meters.spectrum import Peak, Spectrum

_CHANGE_DB = 6.0  # A spur keeps its level within this. The tone does not, because it follows the beam.
_FAINT_DB = 20.0  # An image, or a stray line far away, is at least this much weaker than the tone.
_SURE_PROMINENCE_DB = 17.0
_SAME_LINE_BINS = 1.5
_SKIRT_BINS = 12


@dataclass(frozen=True, slots=True)
class ToneEstimate:
    """Powers in dBFS. Where the tone is not `detected`, they are read at the frequency it last had."""

    power_db: float
    snr_db: float  # Over the noise in the whole sampled band.
    noise_db: float
    frequency_hz: float
    detected: bool


class ToneMeter:
    """Follows one tone from capture to capture, within `search_hz` of where it is expected or last was.

    It remembers the other lines that it has seen, so that none of them stands in for the tone in a null.
    A tone within two bins of DC cannot be told from the receiver's offset, and reads low.
    Noise scatters the SNR by 0.2 dB in 1,024 samples, and by 0.1 dB in 4,096.
    """

    def __init__(self, sample_rate_hz: float, expected_hz: float, search_hz: float) -> None:
        self._sample_rate_hz = sample_rate_hz
        self._expected_hz = expected_hz
        self._search_hz = search_hz
        self._frequency_hz = expected_hz
        self._strongest_db = -np.inf  # Of the line being followed.
        self._weakest_db = np.inf
        self._misses = 0
        self._spurs: list[Peak] = []

    def measure(self, samples: Samples) -> ToneEstimate:
        spectrum = Spectrum(samples, self._sample_rate_hz)
        detected = self._follow(spectrum)
        power = float(np.mean(np.abs(spectrum.amplitudes(self._frequency_hz)) ** 2))
        power_db = decibels(max(power, spectrum.floor(self._frequency_hz)))
        noise_db = decibels(spectrum.noise())
        return ToneEstimate(power_db, power_db - noise_db, noise_db, self._frequency_hz, detected)

    def amplitudes(self, streams: Samples) -> Complexes:
        """The tone's (C,) amplitudes in (C, n) simultaneous streams, all at one frequency."""
        spectrum = Spectrum(streams, self._sample_rate_hz)
        self._follow(spectrum)
        return spectrum.amplitudes(self._frequency_hz)

    def _follow(self, spectrum: Spectrum) -> bool:
        same_hz = _SAME_LINE_BINS * spectrum.bin_hz
        step_hz = max(2 * same_hz, self._search_hz / 20)  # How far the tone may drift between captures.
        peaks = [peak for peak in spectrum.peaks() if self._in_reach(peak, same_hz)]
        ranked = [(rank, peak) for peak in peaks if (rank := self._rank(peak, same_hz, step_hz))]
        tone = max(ranked, key=lambda pair: pair[0])[1] if ranked else None

        if tone is None:
            self._misses += 1
        else:
            if abs(tone.frequency_hz - self._frequency_hz) > step_hz and not self._follows_the_beam():
                self._strongest_db, self._weakest_db = -np.inf, np.inf  # Those were another line's.
            self._strongest_db = max(self._strongest_db, tone.power_db)
            self._weakest_db = min(self._weakest_db, tone.power_db)
            self._frequency_hz, self._misses = tone.frequency_hz, 0

        self._remember([peak for peak in peaks if peak is not tone], spectrum, same_hz)
        return tone is not None

    def _remember(self, others: list[Peak], spectrum: Spectrum, same_hz: float) -> None:
        """A spur that is not seen is kept while the tone or the noise may be covering it."""
        self._spurs = others + [
            spur
            for spur in self._spurs
            if not _line_at(others, spur.frequency_hz, same_hz)
            and (
                abs(spur.frequency_hz - self._frequency_hz) < _SKIRT_BINS * spectrum.bin_hz
                or spur.power_db < decibels(spectrum.floor(spur.frequency_hz)) + _SURE_PROMINENCE_DB
            )
        ]

    def _in_reach(self, peak: Peak, same_hz: float) -> bool:
        centres_hz = (self._expected_hz, self._frequency_hz)
        return any(
            abs(peak.frequency_hz - centre_hz) <= self._search_hz + same_hz for centre_hz in centres_hz
        )

    def _follows_the_beam(self) -> bool:
        return self._strongest_db - self._weakest_db > _CHANGE_DB

    def _rank(self, peak: Peak, same_hz: float, step_hz: float) -> tuple[bool, bool, float] | None:
        """How good a claim a line has to be the tone, or None if it has none."""
        moved_hz = abs(peak.frequency_hz - self._frequency_hz)
        near = moved_hz <= step_hz
        faint = peak.power_db < self._strongest_db - _FAINT_DB
        if faint and abs(peak.frequency_hz + self._frequency_hz) < min(
            moved_hz, step_hz * (1 + self._misses)
        ):
            return None  # Each receive chain has its own image, so the sum's need not share the tone's null.
        acquired = self._strongest_db > -np.inf
        if spur := _line_at(self._spurs, peak.frequency_hz, same_hz):
            changed = abs(peak.power_db - spur.power_db) > _CHANGE_DB
            if not changed:
                return None
        elif near or not acquired:
            levels_db = (peak.power_db - self._weakest_db, self._strongest_db - peak.power_db)
            changed = self._follows_the_beam() or max(levels_db) > _CHANGE_DB
        elif peak.prominence_db < _SURE_PROMINENCE_DB or (faint and moved_hz > step_hz * (1 + self._misses)):
            return None
        else:
            changed = False
        as_expected = abs(peak.frequency_hz - self._expected_hz) <= 2 * same_hz
        return near and changed, changed, peak.power_db + _FAINT_DB * as_expected


def _line_at(lines: list[Peak], frequency_hz: float, within_hz: float) -> Peak | None:
    return next((line for line in lines if abs(line.frequency_hz - frequency_hz) <= within_hz), None)
